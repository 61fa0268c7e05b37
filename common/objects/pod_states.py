"""Read from a pod's status how its job stands, and why it has not started."""

from datetime import datetime
from typing import NamedTuple

from ..files.documents import Json
from .pods import ADVICE_ON_PREEMPTION
from .raw import part_of


class JobContainer(NamedTuple):
    """A JobContainer says how a pod's first container stands."""

    name: str
    command: list[str]
    variables: dict[str, str]  # those that the pod gives as text
    started_at: datetime | None
    finished_at: datetime | None
    exit_code: int | None
    failure: str | None
    image_digest: str  # empty until the image has been pulled


def job_container(pod: Json) -> JobContainer:
    """Return the first container of a pod as the API server has it. An empty pod has one that never ran."""
    container: Json = next(iter(part_of(pod, "spec").get("containers") or ()), {})
    name = container.get("name", "")
    statuses = part_of(pod, "status").get("containerStatuses") or ()
    status: Json = next((each for each in statuses if each.get("name") == name), {})
    state = part_of(status, "state")
    ended = part_of(state, "terminated")
    started = (ended or part_of(state, "running")).get("startedAt")
    failure = part_of(pod, "status").get("message")
    if ended.get("exitCode"):
        detail = ended.get("message") or ended.get("reason")
        failure = f"exited with status {ended['exitCode']}" + (
            f" ({detail})" if detail != "Error" and detail else ""
        )
    return JobContainer(
        name,
        container.get("command") or [],
        {each["name"]: each["value"] for each in container.get("env") or () if "value" in each},
        datetime.fromisoformat(started) if started and not started.startswith("1970") else None,
        datetime.fromisoformat(ended["finishedAt"]) if ended.get("finishedAt") else None,
        ended.get("exitCode"),
        failure,
        (status.get("imageID") or "").rpartition(":")[2],  # Runtimes differ in what they put before it.
    )


def ended_by_eviction(pod: Json) -> bool:
    """Return whether a pod's job ended only after the pod had been told to go."""
    finished_at = job_container(pod).finished_at
    return any(
        finished_at and datetime.fromisoformat(condition["lastTransitionTime"]) <= finished_at
        for condition in part_of(pod, "status").get("conditions") or ()
        if condition.get("type") == "DisruptionTarget"
        and condition.get("status") == "True"
        and condition.get("lastTransitionTime")
    )


def why_waiting(pod: Json) -> str:
    """Return why a pod has no node, or why its containers have not started."""
    status = part_of(pod, "status")
    for condition in status.get("conditions") or ():
        if condition.get("type") == "PodScheduled" and condition.get("status") == "False":
            return ADVICE_ON_PREEMPTION.sub("", str(condition.get("message") or condition.get("reason")))
    for container in (*(status.get("initContainerStatuses") or ()), *(status.get("containerStatuses") or ())):
        if waiting := part_of(part_of(container, "state"), "waiting"):
            return ": ".join(filter(None, (waiting.get("reason"), waiting.get("message"))))
    if part_of(pod, "spec").get("nodeName"):
        return "its node has yet to start it"
    return "no scheduler has tried it yet. If that lasts, `rlsched status -A` says whether rlsched runs"
