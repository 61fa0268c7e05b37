"""Keep the ledger current by list and watch."""

import logging
import threading
import time
from collections.abc import Iterator
from typing import Any

from rlsched.profiler.errors import InputError
from rlsched.profiler.files import Json

from ..intake import Intake, Profiles, intakes
from ..ledger import Ledger
from .api import Api, ApiError

WATCH_S = 30
_LONGEST_BACKOFF_S = 5.0

_log = logging.getLogger(__name__)


class Watcher:
    """Follows one kind of object."""

    def __init__(self, api: Api, intake: Intake[Any], watch_s: int = WATCH_S) -> None:
        self.kind = intake.kind
        self._api = api
        self._intake = intake
        self._watch_s = watch_s
        self._version: str | None = None
        self._heard_at: float | None = None
        self._reported_missing = False

    @property
    def fresh(self) -> bool:
        """A sound watch ends every `watch_s`, and so is heard from. One lost watch is put up with."""
        return self._heard_at is not None and time.monotonic() - self._heard_at < 3 * self._watch_s

    def list(self) -> None:
        versions: list[str] = []

        def bodies() -> Iterator[Json]:
            for page in self._api.pages(self._intake.path, self._intake.selector):
                versions.append(page["metadata"].get("resourceVersion", ""))
                yield from page["items"] or ()

        self._version = None
        try:
            self._intake.replace_all(bodies())
            self._version, self._reported_missing = versions[0], False
        except ApiError as error:
            if error.status != 404 or not isinstance(self._intake, Profiles):
                raise
            self._intake.replace_all(())
            if not self._reported_missing:
                _log.warning("the JobProfile CRD is not installed, so the cluster has no profiles")
                self._reported_missing = True
        self._heard_at = time.monotonic()

    def run(self, stop: threading.Event) -> None:
        backoff_s = 0.0
        while not stop.wait(backoff_s):
            try:
                if self._version is None:
                    self.list()
                if self._version is None:  # the CRD is not there yet
                    backoff_s = 1.0
                else:
                    self._follow(self._version, stop)
                    backoff_s = 0.05
            except ApiError as error:
                _log.warning("watching %ss: %s", self.kind, error)
                if error.status is not None:  # such as 410: the history that we need has been dropped
                    self._version = None
                backoff_s = min(_LONGEST_BACKOFF_S, 2 * backoff_s + 0.1)
            except Exception:
                _log.exception("watching %ss", self.kind)
                self._version, backoff_s = None, _LONGEST_BACKOFF_S

    def _follow(self, version: str, stop: threading.Event) -> None:
        intake = self._intake
        for event in self._api.watch(intake.path, intake.selector, version, self._watch_s):
            if stop.is_set():
                return
            body = event["object"]
            if event["type"] == "ERROR":  # it arrives inside a stream that began with 200
                raise ApiError(str(body.get("message")), body.get("code", 500))
            if event["type"] == "DELETED":
                intake.remove(intake.key(body))
            elif event["type"] != "BOOKMARK":
                intake.put_or_log(body)
            self._version = body["metadata"]["resourceVersion"]
            self._heard_at = time.monotonic()
        self._heard_at = time.monotonic()


def list_once(api: Api, ledger: Ledger) -> list[Watcher]:
    """Fill the ledger, and return watchers that can go on from there."""
    watchers = [Watcher(api, intake) for intake in intakes(ledger)]
    try:
        for watcher in watchers:
            watcher.list()
    except ApiError as error:
        raise InputError(str(error)) from None
    return watchers
