"""Keep a cache current by list and watch."""

import logging
import threading
import time
from collections.abc import Iterator

from ..files.documents import Json
from .client import ApiError, KubeClient
from .handler import EventHandler

WATCH_S = 30  # the server is asked to end each watch after this long
_MAX_BACKOFF_S = 5.0
_CRD_POLL_S = 2.0

_log = logging.getLogger(__name__)


class Watcher:
    """A Watcher lists and watches one kind of object, and gives each change to an EventHandler."""

    def __init__(self, api: KubeClient, handler: EventHandler) -> None:
        self.kind = handler.kind
        self._api = api
        self._handler = handler
        self._version: str | None = None  # the resource version to watch from, or None if a list is needed
        self._last_contact_at: float | None = None
        self._absent_status: int | None = None  # of the last list, if it said that the kind is absent
        self._list_count = 0  # lets a running watch see that a newer list has superseded it
        self._lock = threading.Lock()

    @property
    def fresh(self) -> bool:
        """Return whether the server has answered recently enough for the handler's objects to be trusted.

        A healthy watch ends every `WATCH_S`, which counts as an answer. One lost watch is tolerated.
        """
        return self._last_contact_at is not None and time.monotonic() - self._last_contact_at < 3 * WATCH_S

    def list(self) -> None:
        """Give the handler all current objects.

        This is safe while `run` follows a watch in another thread, which then starts again from this list.
        """
        handler = self._handler
        page_versions: list[str] = []

        def bodies() -> Iterator[Json]:
            for page in self._api.pages(handler.path, handler.selector):
                page_versions.append(page["metadata"].get("resourceVersion", ""))
                yield from page["items"] or ()

        with self._lock:
            self._version = None
            self._list_count += 1
            try:
                handler.replace_all(bodies())
                self._version = page_versions[0]
                self._absent_status = None
            except ApiError as error:
                if error.status not in handler.absent_on:
                    raise
                handler.replace_all(())
                self._report_absence(error)
            self._last_contact_at = time.monotonic()

    def _report_absence(self, error: ApiError) -> None:
        """Warn once that the kind cannot be read, unless it is an optional one whose CRD is not installed."""
        if error.status == self._absent_status:
            return
        self._absent_status = error.status
        if error.status != 404:
            _log.warning("no %s is read: %s", self.kind, error)
        elif self._handler.is_expected:
            _log.warning("no %s is read: its CRD is not installed", self.kind)

    def run(self, stop: threading.Event) -> None:
        """List and watch until `stop` is set, and retry with backoff after any failure."""
        backoff_s = 0.0
        while not stop.wait(backoff_s):
            try:
                if self._version is None:
                    self.list()
                if self._version is None:  # the CRD is not there yet
                    backoff_s = _CRD_POLL_S
                else:
                    self._follow(stop)
                    backoff_s = 0.05
            except ApiError as error:
                _log.warning("watching the kind %s: %s", self.kind, error)
                if error.status not in (None, 429):  # such as 410: the history that we need has been dropped
                    self._version = None
                backoff_s = min(_MAX_BACKOFF_S, 2 * backoff_s + 0.1)
            except Exception:
                _log.exception("watching the kind %s", self.kind)
                self._version = None
                backoff_s = _MAX_BACKOFF_S

    def _follow(self, stop: threading.Event) -> None:
        """Deliver the events of one watch, until it ends, `stop` is set or a newer list supersedes it."""
        handler = self._handler
        with self._lock:
            version = self._version
            list_count = self._list_count
        if version:
            for event in self._api.watch(handler.path, handler.selector, version, WATCH_S):
                body = event["object"]
                if event["type"] == "ERROR":  # it arrives inside a stream that began with 200
                    raise ApiError(str(body.get("message")), body.get("code", 500))
                with self._lock:
                    if stop.is_set() or list_count != self._list_count:
                        return
                    if event["type"] == "DELETED":
                        handler.delete(body)
                    elif event["type"] != "BOOKMARK":
                        handler.put_or_log(body)
                    self._version = body["metadata"]["resourceVersion"]
                    self._last_contact_at = time.monotonic()
        self._last_contact_at = time.monotonic()
