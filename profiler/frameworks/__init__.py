"""What each RL framework prints, logs and is configured with. A module here that has a FRAMEWORK adds one."""

import pkgutil
from functools import cache
from importlib import import_module

from .framework import Framework


@cache
def frameworks() -> tuple[Framework, ...]:
    modules = (import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__))
    return tuple(module.FRAMEWORK for module in modules if hasattr(module, "FRAMEWORK"))
