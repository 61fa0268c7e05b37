"""The NodeLoad: what a node's agent last saw. Its CRD in `manifests/` states the same schema."""

from datetime import datetime

from rlsched.profiler.files.schema import Schema
from rlsched.profiler.job_profile import Bytes, Cores

from ..placement.values import Reading, Use
from .shapes import seconds_of

MAX_PODS = 1000
_CORES_STEP = 0.05  # finer readings would only keep alike nodes from sharing their predictions


class PodLoad(Schema):
    uid: str
    cpu_cores: Cores | None = None
    gpu_memory_bytes: Bytes = 0


class NodeLoadSpec(Schema):
    observed_at: datetime
    cpu_cores: Cores
    pods: tuple[PodLoad, ...] = ()
    other_gpu_memory_bytes: Bytes = 0


class NodeLoad(Schema):
    spec: NodeLoadSpec


def parse_reading(body: object, where: str) -> Reading:
    spec = NodeLoad.parse(body, where).spec
    by_uid = {
        pod.uid: Use(None if pod.cpu_cores is None else _coarse(pod.cpu_cores), pod.gpu_memory_bytes)
        for pod in spec.pods
    }
    other_cores = max(0.0, spec.cpu_cores - sum(pod.cpu_cores or 0 for pod in spec.pods))
    return Reading(seconds_of(spec.observed_at), by_uid, _coarse(other_cores), spec.other_gpu_memory_bytes)


def _coarse(cores: float) -> float:
    return round(cores / _CORES_STEP) * _CORES_STEP
