"""Where the service's cluster lives: on an API server, or only in memory."""

import logging
import math
import queue
import secrets
import threading
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Protocol
from urllib.parse import quote

from rlsched.profiler.files import Json

from ..kube.api import Api, ApiError
from ..kube.config import SCHEDULER_NAME
from ..kube.watch import list_once
from ..ledger import CONFIRMATION_S, Ledger
from ..objects.annotations import WOKEN
from ..placement.values import Identity

_WAKE_UPS_PER_S = 50
_log = logging.getLogger(__name__)


class Backend(Protocol):
    confirmation_s: float  # how long a bound pod's hold must last

    def why_not_ready(self) -> str | None: ...

    def fetch_pod(self, identity: Identity) -> Json | None: ...

    def bind(self, identity: Identity, node: str, annotations: Mapping[str, str]) -> None:
        """Raises ApiError."""

    def warn(self, identity: Identity, reason: str, message: str) -> None:
        """Tell the pod's owner. It returns at once."""


class MemoryBackend:
    """For a cluster from a file. A bind is remembered for as long as the service runs."""

    confirmation_s = math.inf

    def why_not_ready(self) -> str | None:
        return None

    def fetch_pod(self, identity: Identity) -> Json | None:
        return None

    def bind(self, identity: Identity, node: str, annotations: Mapping[str, str]) -> None:
        _log.info("%s/%s is booked on %s, in memory only", *identity[:2], node)

    def warn(self, identity: Identity, reason: str, message: str) -> None:
        _log.warning("%s/%s: %s", *identity[:2], message)


class KubeBackend:
    confirmation_s = CONFIRMATION_S

    def __init__(self, api: Api, ledger: Ledger) -> None:
        """Lists the cluster, and raises InputError if it cannot."""
        self._api = api
        self._ledger = ledger
        self._watchers = list_once(api, ledger)
        self._events: queue.Queue[Json] = queue.Queue(maxsize=10_000)
        self._stop = threading.Event()

    def start(self) -> None:
        for work in (*(watcher.run for watcher in self._watchers), self._send_events, self._wake_waiters):
            threading.Thread(target=work, args=(self._stop,), daemon=True).start()

    def stop(self) -> None:
        self._stop.set()

    def why_not_ready(self) -> str | None:
        stale = [watcher.kind for watcher in self._watchers if not watcher.fresh]
        return f"the cache is stale: no word of {', '.join(stale)} from the API server" if stale else None

    def fetch_pod(self, identity: Identity) -> Json | None:
        return self._api.call("GET", _pod_path(identity))

    def bind(self, identity: Identity, node: str, annotations: Mapping[str, str]) -> None:
        # The annotations reach the pod in the same write as its node. The UID keeps a namesake unbound.
        _, name, uid = identity
        binding = {
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": {"name": name, "uid": uid, "annotations": dict(annotations)},
            "target": {"apiVersion": "v1", "kind": "Node", "name": node},
        }
        self._api.call("POST", f"{_pod_path(identity)}/binding", binding)

    def warn(self, identity: Identity, reason: str, message: str) -> None:
        namespace, name, uid = identity
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        event = {
            "metadata": {"name": f"{name[:200].rstrip('.-')}.{secrets.token_hex(8)}", "namespace": namespace},
            "involvedObject": {
                "apiVersion": "v1",
                "kind": "Pod",
                "namespace": namespace,
                "name": name,
                "uid": uid,
            },
            "type": "Warning",
            "reason": reason,
            "message": message[:1024],
            "source": {"component": SCHEDULER_NAME},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        try:
            self._events.put_nowait(event)
        except queue.Full:
            _log.warning("an event for %s/%s was dropped: %s", namespace, name, message)

    def _send_events(self, stop: threading.Event) -> None:
        while not stop.is_set():
            event = self._events.get()
            self._try(
                "POST", f"/api/v1/namespaces/{quote(event['metadata']['namespace'], safe='')}/events", event
            )

    def _wake_waiters(self, stop: threading.Event) -> None:
        """kube-scheduler cannot see a hold expire or a profile change, and may see a deletion before we do.

        It would then leave a rejected pod parked for five minutes. A change to the pod wakes it at once.
        """
        while not stop.wait(1.0):
            self._ledger.expire()
            for identity in self._ledger.take_overlooked_waiters(_WAKE_UPS_PER_S):
                metadata = {"uid": identity[2], "annotations": {WOKEN: datetime.now(UTC).isoformat()}}
                self._try("PATCH", _pod_path(identity), {"metadata": metadata})

    def _try(self, method: str, path: str, body: Json) -> None:
        try:
            self._api.call(method, path, body)
        except ApiError as error:
            if error.status not in (404, 409, 422):  # the pod or its namespace has gone
                _log.warning("%s %s: %s", method, path, error)
        except Exception:
            _log.exception("%s %s", method, path)


def _pod_path(identity: Identity) -> str:
    return f"/api/v1/namespaces/{quote(identity[0], safe='')}/pods/{quote(identity[1], safe='')}"
