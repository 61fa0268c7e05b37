"""The `rlsched.io/` keys on a pod."""

import difflib
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from rlsched.profiler.files.schema import check_name

from .quantity import parse_quantity

PROFILE = "rlsched.io/profile"
MIN_RETENTION = "rlsched.io/min-retention"
GANG_SIZE = "rlsched.io/gang-size"
GPU_MEMORY = "rlsched.io/gpu-memory"
STEPS_REGEX = "rlsched.io/steps-regex"
# Labels.
GANG = "rlsched.io/gang"
ROLE = "rlsched.io/role"
# Written with the Binding.
RETENTION = "rlsched.io/predicted-retention"
DECISION = "rlsched.io/decision"
# Changed on a waiting pod, to make kube-scheduler try it again.
WOKEN = "rlsched.io/woken-at"


def _floor(text: str) -> float:
    if not re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)([eE]-?\d+)?\s*", text, re.ASCII) or not 0 <= float(text) <= 1:
        raise ValueError(f"expected a number from 0 to 1, such as 0.7, found {text[:40]!r}")
    return float(text)


_PARSERS: dict[str, Callable[[str], Any]] = {
    PROFILE: check_name,
    MIN_RETENTION: _floor,
    GPU_MEMORY: parse_quantity,
}
_KNOWN = (*_PARSERS, GANG_SIZE, GANG, ROLE, STEPS_REGEX, RETENTION, DECISION, WOKEN)


def parse_annotations(annotations: Mapping[str, str]) -> tuple[dict[str, Any], str | None]:
    """The sound values, and what is wrong with the first broken one."""
    values, problem = {}, None
    for key, parse in _PARSERS.items():
        if key in annotations:
            try:
                values[key] = parse(annotations[key])
            except ValueError as error:
                problem = problem or f"metadata.annotations.{key}: {error}"
    return values, problem


def unheeded_keys(annotations: Mapping[str, str], labels: Mapping[str, str]) -> Iterator[str]:
    """A note for each key that will have no effect."""
    for kind, keys in (("annotation", annotations), ("label", labels)):
        for key in keys:
            if key.startswith("rlsched.io/") and key not in _KNOWN:
                nearest = difflib.get_close_matches(key, _KNOWN, n=1, cutoff=0)[0]
                yield f"the {kind} {key} is unknown and has no effect: did you mean {nearest}?"
    for key in sorted(annotations.keys() & {"gpu-fraction", "gpu-memory"}):  # the KAI scheduler's
        yield f"the annotation {key} has no effect: request nvidia.com/gpu, and give {GPU_MEMORY}"
    for key in _PARSERS:
        if key in labels and key not in annotations:
            yield f"the label {key} has no effect: it must be an annotation"
