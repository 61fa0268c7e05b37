"""The work between kube-scheduler's calls: expiry, wake-ups, reservations and events."""

import logging
import threading
from collections.abc import Callable

from ..booking.ledger import Ledger
from .backend import Backend

_log = logging.getLogger(__name__)


def start_upkeep(ledger: Ledger, backend: Backend, stop: threading.Event, *, only_events: bool) -> None:
    """Each has a thread, so that a slow API call of one holds up no other."""

    def send_events() -> None:
        while ledger.notices.unsent:
            notice = ledger.notices.unsent.popleft()
            if backend.why_not_active() is None:  # a standby sees what the leader sees, and keeps quiet
                backend.tell(notice)

    def wake() -> None:
        for identity in ledger.take_wake_ups() if backend.why_not_active() is None else ():
            backend.wake(identity)

    def watch_over() -> None:
        ledger.expire()
        if not only_events and backend.why_not_active() is None:
            ledger.watch_over_waiters()

    def repeat(work: Callable[[], None], every_s: float) -> None:
        while not stop.wait(every_s):
            try:
                work()
            except Exception:
                _log.exception("upkeep")

    for job in ((send_events, 0.2), (watch_over, 1.0), *([] if only_events else [(wake, 0.2)])):
        threading.Thread(target=repeat, args=job, daemon=True).start()
