"""Run the scheduler's upkeep and its controllers between kube-scheduler's calls."""

import logging
import threading
from collections.abc import Callable

from rlsched.common.kube.client import ApiError, KubeClient

from ..controllers.moving import move_once
from ..controllers.placeholders import Placeholders
from ..controllers.preempting import preempt_once
from ..controllers.profile_writing import write_profiles
from ..core.scheduler import Scheduler
from .backend import Backend, KubeBackend
from .metrics import Metrics

_AFTER_FAILURE_S = 10.0
_STORE_INTERVAL_S = 30.0  # What is not stored yet, a restart finds in the agents' ObservationLogs.
_log = logging.getLogger(__name__)


def start_timers(scheduler: Scheduler, backend: Backend, stop: threading.Event, *, only_events: bool) -> None:
    """Give each recurring task a thread, so that one's slow API call holds up no other.

    With `only_events`, as in shadow mode, no pod is changed and no node is reserved.
    """
    upkeep = scheduler.upkeep
    gangs = scheduler.gang_upkeep

    def is_active() -> bool:
        return backend.why_not_active() is None

    def send_events() -> None:
        while scheduler.events.unsent:
            event = scheduler.events.unsent.popleft()
            if is_active():  # A standby sees what the leader sees, and keeps quiet.
                backend.send_event(event)

    def expire_and_reserve() -> None:
        upkeep.expire()
        scheduler.slow_pods.expire()
        if not only_events and is_active():
            upkeep.reserve_nodes()

    def wake_pods() -> None:
        if is_active():
            for key in upkeep.take_pods_to_wake():
                backend.wake(key)

    def mark_and_evict() -> None:
        if not is_active():
            return
        for key in gangs.take_members_to_mark():
            backend.mark_gang_whole(key)
        for members in gangs.take_members_to_evict():
            for event in backend.evict(members):
                scheduler.events.record(event)

    def release_devices() -> None:
        try:
            while is_active():
                with gangs.releasing_devices() as members:
                    if not members:
                        return
                    backend.release_devices(members)
        except ApiError as error:
            _log.warning("a gang's devices cannot be released yet: %s", error)
            stop.wait(_AFTER_FAILURE_S if error.status != 409 else 0)

    def store_corrections() -> None:
        if not is_active():
            return
        for node_type, body in scheduler.corrections.take_logs_to_store().items():
            try:
                backend.store_correction_log(body)
            except ApiError as error:
                scheduler.corrections.note_not_stored(node_type)
                advice = ". Is the CorrectionLog CRD installed?" if error.status == 404 else ""
                _log.warning("what was learnt of %s cannot be stored yet: %s%s", node_type, error, advice)

    _start_repeating(scheduler.corrections.apply_if_due, 2.0, stop)
    _start_repeating(gangs.review_attempts, 0.2, stop)
    _start_repeating(send_events, 0.2, stop)
    _start_repeating(expire_and_reserve, 1.0, stop)
    if not only_events:
        _start_repeating(wake_pods, 0.2, stop)
        _start_repeating(mark_and_evict, 0.5, stop)
        _start_repeating(release_devices, 0.2, stop)
        _start_repeating(store_corrections, _STORE_INTERVAL_S, stop)


def start_controllers(
    scheduler: Scheduler,
    api: KubeClient,
    backend: KubeBackend,
    metrics: Metrics,
    stop: threading.Event,
    *,
    shadow: bool,
) -> None:
    """Run each controller in a thread, while this replica is the active one. In shadow mode none writes."""

    def start(task: Callable[[], None], every_s: float) -> None:
        def run_if_active() -> None:
            try:
                if backend.why_not_active() is None:
                    task()
            except ApiError as error:
                _log.warning("%s: %s", task.__name__, error)
                stop.wait(_AFTER_FAILURE_S)

        _start_repeating(run_if_active, every_s, stop)

    def move() -> None:
        for key in scheduler.mover.take_replacements_to_mark():
            backend.mark_moved(key)
        move_once(api, scheduler.mover, metrics.evictions, only_report=shadow)

    def preempt() -> None:
        preempt_once(api, scheduler.preemptor, metrics.evictions)

    def store_profiles() -> None:
        if shadow or backend.why_not_active():
            scheduler.profiles.forget_unwritten()
        else:
            write_profiles(api, scheduler.profiles, metrics.profile_writes)

    settings = scheduler.settings
    placeholders = Placeholders(api, scheduler.demand, scheduler.events, settings.scale_up_namespace)

    def ask_for_nodes() -> None:
        placeholders.update()
        metrics.placeholders.set(placeholders.count)

    start(move, 1.0)
    _start_repeating(store_profiles, 1.0, stop)
    if not shadow:
        start(preempt, 1.0)
        start(scheduler.profiles.review_use, min(60.0, settings.profile_expiry_s / 4))
        if settings.scale_up_to_nodes:
            start(ask_for_nodes, min(5.0, settings.scale_up_after_s))


def _start_repeating(task: Callable[[], None], every_s: float, stop: threading.Event) -> None:
    def repeat() -> None:
        while not stop.wait(every_s):
            try:
                task()
            except Exception:
                _log.exception("upkeep")

    threading.Thread(target=repeat, daemon=True).start()
