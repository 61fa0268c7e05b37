"""Connect the service to its cluster, which is on an API server or only in memory."""

import logging
import math
import secrets
import threading
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Protocol
from urllib.parse import quote

from rlsched.common.api.correction_log import CorrectionLog
from rlsched.common.errors import InputError
from rlsched.common.files.documents import Json
from rlsched.common.formatting import timestamp
from rlsched.common.kube.client import ApiError, KubeClient
from rlsched.common.kube.paths import pod_path
from rlsched.common.kube.watch import Watcher
from rlsched.common.objects.annotations import GANG_WHOLE, MOVED, WOKEN
from rlsched.common.objects.values import SCHEDULER_NAME, ObjectKey, Pod

from ..controllers.eviction import evict_members
from ..core.events import PodEvent
from ..core.handlers import list_once
from ..core.scheduler import Scheduler
from .claims import release_devices
from .lease import Lease, Term

# A new leader waits this long for the last binds of the old one, which may have released the Lease at once.
_HANDOVER_S = 1.0
_log = logging.getLogger(__name__)


class Backend(Protocol):
    """A Backend makes all of the service's calls to the cluster, and says whether this replica may act."""

    confirmation_s: float  # how long a bound pod's hold lasts if the watch does not show the bind

    def why_not_ready(self) -> str | None:
        """Return why the cache cannot be trusted, or None if it is in step with the cluster."""

    def why_not_active(self) -> str | None:
        """Return why this replica may not place pods, or None if it is ready and is the leader."""

    def fetch_pod(self, key: ObjectKey) -> Json | None:
        """Read the pod from the API server, bypassing the cache. Return None if there is no API server."""

    def bind(self, key: ObjectKey, node: str, annotations: Mapping[str, str]) -> None:
        """Bind the pod to the node and annotate it. Raise ApiError if that fails."""

    def send_event(self, event: PodEvent) -> None:
        """Record a Kubernetes Event on a pod."""

    def wake(self, key: ObjectKey) -> None:
        """Make kube-scheduler try the pod again."""

    def mark_gang_whole(self, key: ObjectKey) -> None:
        """Record on a pod that its gang has been whole."""

    def evict(self, members: Sequence[Pod]) -> Iterable[PodEvent]:
        """Evict those of a gang's members that will be made again, and return an event for each member."""

    def release_devices(self, members: Sequence[Pod]) -> None:
        """Give back the devices that these unbound pods' claims hold. Raise ApiError if that fails."""

    def store_correction_log(self, body: Json) -> None:
        """Create or replace a CorrectionLog. Raise ApiError if that fails."""


class MemoryBackend:
    """A MemoryBackend serves a cluster that was read from a file, and only logs what it would write.

    No watch ever confirms a bind, so a bound pod's hold lasts for as long as the service runs.
    """

    confirmation_s = math.inf

    def why_not_ready(self) -> str | None:
        return None

    def why_not_active(self) -> str | None:
        return self.why_not_ready()

    def fetch_pod(self, key: ObjectKey) -> Json | None:
        return None

    def bind(self, key: ObjectKey, node: str, annotations: Mapping[str, str]) -> None:
        _log.info("%s/%s is bound to %s, in memory only", key.namespace, key.name, node)

    def send_event(self, event: PodEvent) -> None:
        _log.warning("%s/%s: %s", event.pod.namespace, event.pod.name, event.message)

    def wake(self, key: ObjectKey) -> None:
        _log.info("%s/%s would pass now", key.namespace, key.name)

    def mark_gang_whole(self, key: ObjectKey) -> None:
        """Do nothing, since no restart will read the mark."""

    def evict(self, members: Sequence[Pod]) -> Iterable[PodEvent]:
        return ()

    def release_devices(self, members: Sequence[Pod]) -> None:
        """Do nothing, since no kube-scheduler has allocated any."""

    def store_correction_log(self, body: Json) -> None:
        """Do nothing, since the file is all that a restart reads."""


class KubeBackend:
    """A KubeBackend serves a live cluster. It keeps the cache current, and writes Bindings and Events."""

    confirmation_s = 300.0  # filtering stops long before a watch is this late

    def __init__(self, api: KubeClient, scheduler: Scheduler, lease: Lease | None = None) -> None:
        """List the cluster into the cache. Raise InputError if that fails."""
        self._api = api
        self._scheduler = scheduler
        self._lease = lease
        self._watchers = list_once(api, scheduler)
        self._active_term: Term | None = None  # the term for which this replica has taken over
        if lease is None:
            scheduler.gang_upkeep.resume()
            return
        lease_watcher = Watcher(api, lease)
        self._watchers.append(lease_watcher)
        try:
            lease_watcher.list()
        except ApiError as error:
            raise InputError(str(error)) from None

    def start(self, stop: threading.Event) -> None:
        """Watch the cluster and follow the Lease in background threads, until `stop` is set."""
        for watcher in self._watchers:
            threading.Thread(target=watcher.run, args=(stop,), daemon=True).start()
        if self._lease:
            threading.Thread(target=self._follow_lease, args=(self._lease, stop), daemon=True).start()

    def why_not_ready(self) -> str | None:
        stale = [watcher.kind for watcher in self._watchers if not watcher.fresh]
        return f"the cache is stale: no word of {', '.join(stale)} from the API server" if stale else None

    def why_not_active(self) -> str | None:
        if self._lease:
            term = self._lease.term
            if term is None:
                return "this replica's kube-scheduler does not lead"
            if term != self._active_term:
                return "this replica is taking over"
        return self.why_not_ready()

    def fetch_pod(self, key: ObjectKey) -> Json | None:
        return self._api.call("GET", pod_path(key))

    def bind(self, key: ObjectKey, node: str, annotations: Mapping[str, str]) -> None:
        # The annotations reach the pod in the same write as its node. With the UID, the API server refuses
        # the Binding if the pod has been replaced by another of the same name.
        binding = {
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": {"name": key.name, "uid": key.uid, "annotations": dict(annotations)},
            "target": {"apiVersion": "v1", "kind": "Node", "name": node},
        }
        self._api.call("POST", f"{pod_path(key)}/binding", binding)

    def send_event(self, event: PodEvent) -> None:
        namespace, name, uid = event.pod
        now = timestamp()
        body = {
            "metadata": {"name": f"{name[:200].rstrip('.-')}.{secrets.token_hex(8)}", "namespace": namespace},
            "involvedObject": {
                "apiVersion": "v1",
                "kind": "Pod",
                "namespace": namespace,
                "name": name,
                "uid": uid,
            },
            "type": "Warning" if event.is_warning else "Normal",
            "reason": event.reason,
            "message": event.message[:1024],
            "source": {"component": SCHEDULER_NAME},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        self._call_best_effort("POST", f"/api/v1/namespaces/{quote(namespace, safe='')}/events", body)

    def wake(self, key: ObjectKey) -> None:
        """Change an annotation on the pod, since any change makes kube-scheduler try it again at once."""
        self._annotate(key, WOKEN, datetime.now(UTC).isoformat())

    def mark_gang_whole(self, key: ObjectKey) -> None:
        self._annotate(key, GANG_WHOLE, "true")

    def mark_moved(self, key: ObjectKey) -> None:
        """Record on a pod that it replaces one which was moved, so that it is not moved itself."""
        self._annotate(key, MOVED, timestamp())

    def evict(self, members: Sequence[Pod]) -> Iterable[PodEvent]:
        return evict_members(self._api, members)

    def release_devices(self, members: Sequence[Pod]) -> None:
        release_devices(self._api, members)

    def store_correction_log(self, body: Json) -> None:
        def changed(stored: Json | None) -> Json:
            return (stored or body) | {"spec": body["spec"]}

        self._api.change(CorrectionLog.resource.path, body["metadata"]["name"], changed)

    def _annotate(self, key: ObjectKey, annotation: str, value: str) -> None:
        """Set an annotation through the status subresource, which takes annotations too.

        Permission to patch the pod itself would also let the service change its image.
        """
        metadata = {"uid": key.uid, "annotations": {annotation: value}}
        self._call_best_effort("PATCH", f"{pod_path(key)}/status", {"metadata": metadata})

    def _follow_lease(self, lease: Lease, stop: threading.Event) -> None:
        """Take over whenever our kube-scheduler becomes the leader."""
        while not stop.is_set():
            lease.changed.wait(1.0)
            lease.changed.clear()
            term = lease.term
            if term is None or term == self._active_term:
                continue
            if stop.wait(_HANDOVER_S):
                return
            self._take_over(term)

    def _take_over(self, term: Term) -> None:
        """List the pods again before acting, since the watch may not have shown the last leader's binds."""
        try:
            pod_watcher = next(watcher for watcher in self._watchers if watcher.kind == "Pod")
            pod_watcher.list()
            self._scheduler.gang_upkeep.resume()
        except Exception as error:
            _log.warning("cannot take over yet: %s", error)
        else:
            self._active_term = term
            _log.info("this replica is now the active one")

    def _call_best_effort(self, method: str, path: str, body: Json) -> None:
        try:
            self._api.call(method, path, body)
        except ApiError as error:
            if error.status not in (404, 409, 422):  # the pod or its namespace has gone
                _log.warning("%s %s: %s", method, path, error)
