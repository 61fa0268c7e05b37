"""Print how a cluster's pods fare, with those that need attention first."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict

from rlsched.common.formatting import show_bytes, show_rate
from rlsched.scheduler.health import Health
from rlsched.scheduler.pod_status import ClusterStatus, PodStatus

from .terminal import explain_waits, print_json, print_line, print_table

_MOST_ROWS = 40
_MOST_CAUSES = 10
_HEADINGS = ("pod", "node", "steps/s", "of speed alone", "predicted", "cores used", "requested", "slowed by")


def print_cluster_status(status: ClusterStatus, as_json: bool) -> None:
    """Print the running pods, those that ask for too much, why others wait, and the model's error."""
    if as_json:
        print_json(asdict(status))
        return
    if health := " ".join(_health_sentences(status.health)):
        print_line(health)
        print_line()
    if not status.pods:
        print_line("None of rlsched's pods is running or waiting there.")
        return
    running = [pod for pod in status.pods if pod.waits_for is None]
    running.sort(key=lambda pod: (pod.slowed_by is None, 1.0 if pod.retention is None else pod.retention))
    _print_rows(_HEADINGS, list(map(_row, running)))
    oversized = [row for pod in running for row in _oversized_rows(pod)]
    _print_rows(("asks for far more than it uses", "resource", "requested", "used"), oversized)
    waiting = [pod for pod in status.pods if pod.waits_for is not None]
    example = {pod.waits_for: _name(pod) for pod in reversed(waiting)}
    causes = Counter(pod.waits_for for pod in waiting).most_common(_MOST_CAUSES)
    rows = [
        [example[cause] + (f" and {count - 1:,} more" if count > 1 else ""), cause or ""]
        for cause, count in causes
    ]
    _print_rows(("waits", "why"), rows)
    explain_waits(cause or "" for cause, _ in causes)

    slowed = sum(pod.slowed_by is not None for pod in running)
    print_line(f"{len(running):,} running, {slowed:,} of them slowed, {len(waiting):,} waiting.")
    if status.prediction_error is None:
        print_line("Too little has been observed to say how right the predictions are.")
    else:
        print_line(
            f"Before correction, predictions have been off by {status.prediction_error:.2f} of a job's"
            f" speed alone, on average over {status.observations:,} observations."
        )


def _health_sentences(health: Health) -> Iterator[str]:
    if health.service_is_unreachable:
        yield "KUBE-SCHEDULER CANNOT REACH RLSCHED'S SERVICE, so pods wait."
    elif health.scheduler_runs is not None:
        yield (
            "The scheduler is running." if health.scheduler_runs else "NO SCHEDULER IS RUNNING, so pods wait."
        )
    if health.webhook_answers:
        yield "The webhook answers."
    elif health.webhook_is_installed is False:
        yield "No webhook is installed, which only managed namespaces need."
    elif health.webhook_answers is not None:
        yield "THE WEBHOOK DOES NOT ANSWER, so managed namespaces' new pods are left as they are."
    if health.nodes:
        yield f"Agents report on {health.reporting_agents:,} of {health.nodes:,} nodes."


def _name(pod: PodStatus) -> str:
    return f"{pod.namespace}/{pod.pod}"


def _row(pod: PodStatus) -> list[str]:
    def figure(value: float | None) -> str:
        return "" if value is None else f"{value:.2f}"

    return [
        _name(pod),
        pod.node or "",
        "" if pod.steps_per_s is None else show_rate(pod.steps_per_s),
        ("about " if pod.is_estimate else "") + figure(pod.retention),
        figure(pod.predicted_retention),
        figure(pod.cpu_cores),
        f"{pod.cpu_request_cores:g}",
        pod.slowed_by or "",
    ]


def _oversized_rows(pod: PodStatus) -> list[list[str]]:
    figures = {
        "cpu": [f"{pod.cpu_request_cores:g}", f"{pod.cpu_cores or 0:.2f}"],
        "memory": [show_bytes(pod.memory_request_bytes), show_bytes(pod.memory_bytes or 0)],
    }
    return [[_name(pod), resource, *figures[resource]] for resource in pod.oversized]


def _print_rows(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    if not rows:
        return
    print_table(headings, rows[:_MOST_ROWS])
    if len(rows) > _MOST_ROWS:
        print_line(f"and {len(rows) - _MOST_ROWS:,} more, which --json lists")
    print_line()
