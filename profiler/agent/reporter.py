"""Write a node's NodeLoad and ObservationLog to the API server."""

import logging
from collections import deque
from collections.abc import Callable
from urllib.parse import quote

import orjson
from prometheus_client import Counter

from rlsched.common.api.node_load import NodeLoad, NodeLoadSpec, Topology
from rlsched.common.api.observation_log import MAX_LOG_BYTES, MAX_OBSERVATIONS, Observation, ObservationLog
from rlsched.common.api.resource import API_VERSION, ApiResource
from rlsched.common.files.documents import Json
from rlsched.common.kube.client import ApiError, KubeClient
from rlsched.common.objects.nodes import parse_node

from .node_load import is_due

_log = logging.getLogger(__name__)


class Reporter:
    """A Reporter writes the agent's two objects. A write that fails is tried again at the next reading.

    Both are named for the node and owned by it, so they are deleted with it.
    """

    def __init__(
        self, api: KubeClient, node: str, writes: Counter, topology: Topology, cgroup_version: int
    ) -> None:
        """Fetch the node, and raise ApiError if there is none. `writes` is the metric that counts writes."""
        self._api = api
        self._writes = writes
        self._topology = topology
        self._cgroup_version = cgroup_version
        self._gpu_model: str | None = None
        self._node_path = f"/api/v1/nodes/{quote(node, safe='')}"
        self._node = api.call("GET", self._node_path)
        self._written_load: NodeLoadSpec | None = None
        self._unwritten_observations: deque[Json] = deque(maxlen=MAX_OBSERVATIONS)
        self._last_errors: dict[str, str] = {}  # by kind, so that an error that repeats is logged once

    def report(self, load: NodeLoadSpec | None, observation: Observation | None, interval_s: float) -> None:
        """Write the load if it is due, and every observation that has not been written yet."""
        if observation:
            self._unwritten_observations.append(observation.to_dict())
        if load and is_due(load, self._written_load, interval_s):
            self._gpu_model = load.gpus[0].model if load.gpus else None
            hardware = {"topology": self._topology.to_dict(), "cgroupVersion": self._cgroup_version}
            succeeded = self._write(NodeLoad.resource, lambda _: load.to_dict() | hardware)
            if succeeded:
                self._written_load = load
        if self._unwritten_observations:
            succeeded = self._write(ObservationLog.resource, self._with_new_observations)
            if succeeded:
                self._unwritten_observations.clear()

    def _with_new_observations(self, spec: Json) -> Json:
        """Return an ObservationLog's spec with the new observations added. The oldest make room for them."""
        hardware = {"cpus": parse_node(self._node, "the node").cpus, "cpuModel": self._topology.cpu_model}
        # Observations are dropped if they are of other hardware that had this node's name.
        is_same_hardware = all(spec.get(key) == value for key, value in hardware.items())
        stored = spec.get("observations", []) if is_same_hardware else []
        new = [each for each in self._unwritten_observations if each not in stored]
        observations = [*stored, *new][-MAX_OBSERVATIONS:]
        while len(observations) > 1 and len(orjson.dumps(observations)) > MAX_LOG_BYTES:
            del observations[0]
        details = {
            "threadsPerCore": self._topology.threads_per_core,
            "cgroupVersion": self._cgroup_version,
            "gpuModel": self._gpu_model,
        }
        return (
            hardware
            | {key: value for key, value in details.items() if value}
            | {"observations": observations}
        )

    def _write(self, resource: ApiResource, update_spec: Callable[[Json], Json]) -> bool:
        """Create or update the node's object of this kind, and return whether that succeeded."""
        kind = resource.kind

        def update(stored: Json | None) -> Json:
            if stored is None:  # the node may have been made again, with a new UID, and its objects deleted
                self._node = self._api.call("GET", self._node_path)
            name = self._node["metadata"]["name"]
            owner = {"apiVersion": "v1", "kind": "Node", "name": name, "uid": self._node["metadata"]["uid"]}
            body = stored or {"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": name}}
            body["metadata"].setdefault("ownerReferences", [owner])
            return body | {"spec": update_spec(body.get("spec", {}))}

        try:
            self._api.change(resource.path, self._node["metadata"]["name"], update)
        except ApiError as error:
            if self._last_errors.get(kind) != str(error):
                _log.warning("the %s cannot be written: %s", kind, error)
            self._last_errors[kind] = str(error)
            self._writes.labels(kind, "error").inc()
            return False
        self._last_errors.pop(kind, None)
        self._writes.labels(kind, "written").inc()
        return True
