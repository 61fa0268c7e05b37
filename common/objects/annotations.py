"""Name the `rlsched.io/` annotations and labels, parse their values, and notice misspelt ones."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from ..files.schema import check_name
from .processors import unreadable_processor_labels
from .quantity import parse_quantity
from .spelling import nearest
from .values import CPU_MANAGER_POLICY, NODE_TYPE, RACK, TOPOLOGY_MANAGER_POLICY

# Users set these annotations on a pod.
PROFILE = "rlsched.io/profile"
MIN_RETENTION = "rlsched.io/min-retention"
GANG_SIZE = "rlsched.io/gang-size"
GPU_MEMORY = "rlsched.io/gpu-memory"
STEPS_REGEX = "rlsched.io/steps-regex"
MOVABLE = "rlsched.io/movable"
TUNE = "rlsched.io/tune"
# Users set this label on a namespace, or on a pod that is to differ from its namespace.
MANAGED = "rlsched.io/managed"
# Users set these labels on a pod.
GANG = "rlsched.io/gang"
ROLE = "rlsched.io/role"
# rlsched writes these annotations when it binds a pod.
RETENTION = "rlsched.io/predicted-retention"
DECISION = "rlsched.io/decision"
# rlsched writes this annotation on a gang's members once enough of them are bound.
GANG_WHOLE = "rlsched.io/gang-whole"
# rlsched writes this annotation on a new pod, to say which thread variables it has set.
TUNED = "rlsched.io/tuned"
# rlsched writes this annotation on a pod that replaces one which it has moved.
MOVED = "rlsched.io/moved-at"
# `rlsched submit` puts this label on its Jobs and their pods.
SWEEP = "rlsched.io/sweep"
# These annotations keep the Cluster Autoscaler and Karpenter from removing a pod's node.
KEEP_NODE = {
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
    "karpenter.sh/do-not-disrupt": "true",
}
# rlsched changes this annotation on a waiting pod, to make kube-scheduler try it again.
WOKEN = "rlsched.io/woken-at"

_MAX_KEY_LENGTH = 317  # Kubernetes' own limit
_MAX_NOTES = 10
_MIN_SIMILARITY = 0.85  # from which a key with another prefix counts as a misspelling of ours
_NUMBER = re.compile(r"(\d+(\.\d*)?|\.\d+)([eE]-?\d+)?", re.ASCII)


def _parse_floor(text: str) -> float:
    if not _NUMBER.fullmatch(text.strip()) or not 0 <= float(text) <= 1:
        raise ValueError(f"expected a number from 0 to 1, such as 0.7, found {text[:40]!r}")
    return float(text)


def _parse_switch(text: str) -> bool:
    if text not in ("true", "false"):
        raise ValueError(f'expected "true" or "false", found {text[:40]!r}')
    return text == "true"


_PARSERS: dict[str, Callable[[str], Any]] = {
    PROFILE: check_name,
    MIN_RETENTION: _parse_floor,
    GPU_MEMORY: parse_quantity,
    MOVABLE: _parse_switch,
    TUNE: _parse_switch,
}
_WRITTEN = (RETENTION, DECISION, GANG_WHOLE, WOKEN, TUNED, MOVED, SWEEP)
_KNOWN = (*_PARSERS, GANG_SIZE, GANG, ROLE, STEPS_REGEX, MANAGED, *_WRITTEN)


def parse_annotations(annotations: Mapping[str, str]) -> tuple[dict[str, Any], str | None]:
    """Return the valid values by key, and a message about the first invalid one, if any."""
    values = {}
    problem = None
    for key, parse in _PARSERS.items():
        if key in annotations:
            try:
                values[key] = parse(annotations[key])
            except ValueError as error:
                if problem is None:
                    problem = f"metadata.annotations.{key}: {error}"
    return values, problem


def ineffective_key_notes(annotations: Mapping[str, str], labels: Mapping[str, str]) -> Iterator[str]:
    """Yield a note for each of a pod's keys that seems meant for rlsched but has no effect."""
    yield from _misspelt("annotation", annotations, _KNOWN)
    yield from _misspelt("label", labels, _KNOWN)
    for key in sorted(annotations.keys() & {"gpu-fraction", "gpu-memory"}):  # the KAI scheduler's
        yield f"the annotation {key} has no effect: request nvidia.com/gpu, and give {GPU_MEMORY}"
    for key in (*_PARSERS, STEPS_REGEX):
        if key in labels and key not in annotations:
            yield f"the label {key} has no effect: it must be an annotation"
    if MANAGED in annotations and MANAGED not in labels:
        yield f"the annotation {MANAGED} has no effect: it must be a label"


def misspelt_node_labels(labels: Mapping[str, str]) -> Iterator[str]:
    """Yield a note for each of a node's labels that seems meant for rlsched but has no effect."""
    yield from _misspelt("label", labels, (RACK, TOPOLOGY_MANAGER_POLICY, CPU_MANAGER_POLICY, NODE_TYPE))
    yield from unreadable_processor_labels(labels)


def _misspelt(kind: str, keys: Iterable[str], known: tuple[str, ...]) -> Iterator[str]:
    """Yield a note for each unknown key that has our prefix or is nearly one of ours."""
    count = 0
    for key in keys:
        if key in known:
            continue
        shown = key[:_MAX_KEY_LENGTH]
        min_similarity = 0 if shown.lower().startswith("rlsched.io/") else _MIN_SIMILARITY
        if meant := nearest(shown, known, min_similarity):
            yield f"the {kind} {shown} is unknown and has no effect: did you mean {meant}?"
            count += 1
            if count == _MAX_NOTES:
                return
