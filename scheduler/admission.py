"""Decide what a new pod of a managed namespace gets: our scheduler, and thread settings where it has none."""

import math
import re
from collections.abc import Callable, Iterator

from rlsched.common.api.job_profile import threads_set_by
from rlsched.common.command_lines import sets_threads
from rlsched.common.files.documents import Json
from rlsched.common.objects.annotations import MANAGED, TUNE, TUNED
from rlsched.common.objects.membership import RAY_CLUSTER
from rlsched.common.objects.pods import to_pod
from rlsched.common.objects.resources import declared_requests
from rlsched.common.objects.schemas import Container, PodObject
from rlsched.common.objects.values import SCHEDULER_NAME
from rlsched.predictor.sharing.profile_summary import ProfileSummary
from rlsched.profiler.measuring.thread_variables import PASSIVE, thread_count_variables

_DEFAULT_SCHEDULERS = ("", "default-scheduler")
# These give each of their processes one thread or a few, but only if the variable is not set.
_LAUNCHER = re.compile(r"\b(?:torchrun|torch\.distributed\.(?:run|launch)|accelerate launch|ray start)\b")


def patch_for(body: Json, namespace: str, find_profile: Callable[[str], ProfileSummary | None]) -> list[Json]:
    """Return the JSON patch for a new pod. Raise InputError if the pod cannot be read."""
    parsed = PodObject.parse(body, "the pod")
    pod = to_pod(parsed)
    if not pod.is_workload or pod.labels.get(MANAGED) == "false":
        return []
    patch = []
    if pod.scheduler_name in _DEFAULT_SCHEDULERS:
        patch.append(_add("/spec/schedulerName", SCHEDULER_NAME))
    elif pod.scheduler_name != SCHEDULER_NAME:
        return []

    annotations = parsed.metadata.annotations
    if cause := _why_left_alone(parsed):
        if TUNED in annotations and _has_own_threads(parsed):  # It is a copy of a pod that was tuned.
            return patch
        said = f"nothing: {cause}"
    else:
        profile = find_profile(f"{namespace}/{pod.profile_name}") if pod.profile_name else None
        variables = [_variables(container, parsed, profile) for container in parsed.spec.containers]
        for index, container in enumerate(parsed.spec.containers):
            patch += _with_variables(f"/spec/containers/{index}/env", container, variables[index])
        said = _describe(variables)
    if annotations:
        return [*patch, _add(f"/metadata/annotations/{TUNED.replace('/', '~1')}", said)]
    return [*patch, _add("/metadata/annotations", {TUNED: said})]


def tune_template(template: Json) -> None:
    """Give a pod template the thread settings that its pods would get, so that they need no webhook.

    One that names a profile is left to the webhook, which can look that up.
    """
    parsed = PodObject.parse(template, "the pod template")
    pod = to_pod(parsed)
    if pod.labels.get(MANAGED) == "false" or pod.profile_name or _why_left_alone(parsed):
        return
    variables = [_variables(container, parsed, None) for container in parsed.spec.containers]
    for container, own in zip(template["spec"]["containers"], variables, strict=True):
        container["env"] = [*(container.get("env") or ()), *_as_entries(own)]
    template["metadata"]["annotations"][TUNED] = _describe(variables)


def _describe(variables: list[dict[str, str]]) -> str:
    return "; ".join(dict.fromkeys(" ".join(map("=".join, each.items())) for each in variables))


def _as_entries(variables: dict[str, str]) -> list[Json]:
    return [{"name": name, "value": value} for name, value in variables.items()]


def _has_own_threads(pod: PodObject) -> bool:
    return any(
        sets_threads([each.name for each in container.env], [*container.command, *container.args])
        for container in pod.spec.containers
    )


def _why_left_alone(pod: PodObject) -> str | None:
    containers = pod.spec.containers
    if pod.metadata.annotations.get(TUNE) == "false":
        return f'{TUNE} is "false"'
    if _has_own_threads(pod):
        return "the pod sets its own threads"
    commands = " ".join(word for each in containers for word in (*each.command, *each.args))
    if RAY_CLUSTER in pod.metadata.labels or _LAUNCHER.search(commands):
        return "its launcher sets the threads of each process"
    if any(
        "configMapRef" in source and not source.get("prefix")
        for each in containers
        for source in each.env_from
    ):
        return "it takes variables from a ConfigMap, which may set its threads"
    return None


def _variables(container: Container, pod: PodObject, profile: ProfileSummary | None) -> dict[str, str]:
    """Return the settings that the job was profiled with, or else a thread for each whole CPU requested.

    An automatic profile has no say, so that all seeds of a setting get the same count.
    """
    if profile and (profiled := threads_set_by(profile.thread_environment)):
        return thread_count_variables(profiled) | dict(profile.thread_environment)
    requests = declared_requests(container.resources) or declared_requests(pod.spec.resources)
    threads = requests.get("cpu", 0) / (profile.pool_count if profile else 1)
    return thread_count_variables(max(1, math.floor(threads))) | PASSIVE


def _with_variables(path: str, container: Container, variables: dict[str, str]) -> Iterator[Json]:
    entries = _as_entries(variables)
    if container.env:
        yield from (_add(f"{path}/-", entry) for entry in entries)
    else:
        yield _add(path, entries)


def _add(path: str, value: object) -> Json:
    return {"op": "add", "path": path, "value": value}
