"""Run a queue of pods on one stand-in node, which has this machine's cores."""

import time
from collections.abc import Sequence
from contextlib import ExitStack

from benchmarks.scheduling import rig
from rlsched.common.files.documents import Json
from tests.support.control_plane import ControlPlane
from tests.support.stand_in_node import StandInNode

from .mix import reward_in
from .trials import Outcome


def run_pods(
    plane: ControlPlane,
    pods: list[Json],
    settings: Json | None,
    limit_s: float,
    *,
    flags: Sequence[object] = (),
    has_agent: bool = False,
) -> Json:
    """Create the pods in order, and return the trial's result. No `settings` means the stock scheduler."""
    names = [pod["metadata"]["name"] for pod in pods]
    with ExitStack() as stack:
        for kind in ("Node", "Pod", "JobProfile", "NodeLoad", "ObservationLog", "CorrectionLog"):
            stack.callback(plane.delete, kind)
        node = StandInNode(plane, "only", stack, memory="20Gi")
        stack.enter_context(rig.scheduler(plane, settings, flags))
        if has_agent:
            stack.enter_context(node.agent())
        began_s = time.monotonic()
        plane.create(*pods)
        while not node.runs.keys() >= set(names):
            if time.monotonic() > began_s + limit_s:
                return {"took_s": limit_s + 1, "gave_up": True}
            time.sleep(0.5)
        profiles = len(plane.get("JobProfile")["items"])
    done = []
    for name in names:
        run = node.runs[name]
        assert run.status == 0, run.output
        done.append(
            Outcome(name, run.started_s - began_s, run.finished_s - began_s, reward_in(run.output), run.cpu_s)
        )
    return {"took_s": max(each.finished_s for each in done), "jobs": done, "profiles": profiles}
