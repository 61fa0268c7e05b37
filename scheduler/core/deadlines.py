"""Forget the deadlines that have passed, so that what a controller remembers stays bounded."""

from collections.abc import Mapping
from typing import TypeVar

Key = TypeVar("Key")


def unexpired(deadlines: Mapping[Key, float], now: float) -> dict[Key, float]:
    """Return the deadlines that are still to come."""
    return {key: deadline for key, deadline in deadlines.items() if deadline > now}
