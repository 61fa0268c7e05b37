"""Ask the model what happens if a pod joins each of many nodes, in one batch and with a cache."""

from collections.abc import Sequence
from typing import NamedTuple

from cachetools import LRUCache

from rlsched.common.objects.values import Pod
from rlsched.predictor.sharing.batch import ColocatedJob, JobMix
from rlsched.predictor.sharing.fallback import FallbackPredictor
from rlsched.predictor.sharing.prediction import Prediction

from .cluster import Cluster
from .gpu_sharing import GpuSharing
from .node_info import NodeInfo
from .node_prediction import NodePrediction
from .pod_info import PodInfo

_MIN_CACHED = 1_000
_MAX_CACHED = 30_000
_CACHED_KINDS_OF_POD = 64


class _CacheKey(NamedTuple):
    node_state: float
    pod: bytes


class _Case(NamedTuple):
    node: NodeInfo
    incoming: PodInfo


class NodePredictor:
    """A NodePredictor predicts each distinct pair of a node's state and a kind of pod only once.

    Its cache changes no answer. It is not safe to share between threads.
    """

    def __init__(self, predictor: FallbackPredictor) -> None:
        self._predictor = predictor
        self.clear()

    def clear(self) -> None:
        """Forget every prediction, as is needed when the model has been replaced."""
        self._make_caches(_MIN_CACHED)
        self._beside_busiest: dict[_CacheKey, float] = {}
        self._gpu_sharing = GpuSharing(self._predictor)

    def predict(self, pod: Pod, cluster: Cluster, rows: Sequence[int]) -> dict[int, NodePrediction]:
        """Predict the pod on the node of each of these rows of the cluster's table."""
        self._fit_caches_to(len(cluster.nodes))
        infos = cluster.table.infos
        hardware = cluster.table.hardware.group_of_row[list(rows)].tolist()
        incoming_by_hardware: dict[int, PodInfo] = {}
        keys = []
        found: dict[_CacheKey, NodePrediction] = {}
        missing: dict[_CacheKey, _Case] = {}
        for row, group in zip(rows, hardware, strict=True):
            info = infos[row]
            incoming = incoming_by_hardware.get(group)
            if incoming is None:
                incoming = cluster.pod_info(pod, info.node)
                incoming_by_hardware[group] = incoming
            key = _CacheKey(info.totals.state, incoming.cache_key)
            keys.append(key)
            if key in found or key in missing:
                continue
            if key in self._predictions:
                found[key] = self._predictions[key]
            else:
                missing[key] = _Case(info, incoming)

        if missing:
            for key, prediction in zip(missing, self._ask_model(list(missing.values())), strict=True):
                found[key] = prediction
                if prediction.fallback_cause is None:
                    self._predictions[key] = prediction
        return {row: found[key] for row, key in zip(rows, keys, strict=True)}

    def retentions_beside_busiest(self, pod: Pod, cluster: Cluster, rows: Sequence[int]) -> list[float]:
        """Predict the pod's retention on each node if the busiest pod there were its only neighbour."""
        table = cluster.table
        on_hardware = [cluster.pod_info(pod, node) for node in table.hardware.examples]
        groups = table.hardware.group_of_row[list(rows)].tolist()
        cases = [_Case(table.infos[row], on_hardware[group]) for row, group in zip(rows, groups, strict=True)]
        keys = [_CacheKey(info.totals.busiest_state, incoming.cache_key) for info, incoming in cases]
        if len(self._beside_busiest) > _MAX_CACHED:
            self._beside_busiest.clear()
        missing = {
            key: case for key, case in zip(keys, cases, strict=True) if key not in self._beside_busiest
        }
        found = {}
        if missing:
            failures = self._predictor.failures
            mixes = [
                _mix_with(incoming, [info.busiest.job] if info.busiest else [], info)
                for info, incoming in missing.values()
            ]
            answers = self._predictor.predict_mixes(mixes)
            found = {key: answers.retentions(index)[-1] for index, key in enumerate(missing)}
            if self._predictor.failures == failures:
                self._beside_busiest |= found
        return [found[key] if key in found else self._beside_busiest[key] for key in keys]

    def _make_caches(self, size: int) -> None:
        self._predictions: LRUCache[_CacheKey, NodePrediction] = LRUCache(size)
        self._present_retentions: LRUCache[float, Sequence[float]] = LRUCache(size)  # by a node's state

    def _fit_caches_to(self, node_count: int) -> None:
        """Grow the caches with the cluster. A node's past states seldom return, so more would be wasted."""
        useful = node_count * _CACHED_KINDS_OF_POD
        if self._predictions.maxsize < min(useful, _MAX_CACHED):
            self._make_caches(min(2 * useful, _MAX_CACHED))

    def _ask_model(self, cases: Sequence[_Case]) -> list[NodePrediction]:
        """Predict each node with its new pod, and as it is now where that is not cached, in one batch."""
        failures = self._predictor.failures
        with_pod = []
        without_pod: dict[float, JobMix] = {}
        before: dict[float, Sequence[float]] = {}
        for info, incoming in cases:
            state = info.totals.state
            jobs = tuple(neighbour.job for neighbour in info.pods)
            with_pod.append(_mix_with(incoming, jobs, info))
            if state in self._present_retentions:
                before[state] = self._present_retentions[state]
            else:
                without_pod[state] = JobMix(info.node.cpus, jobs, info.node.processor)
        answers = self._predictor.predict_mixes([*with_pod, *without_pod.values()])
        for index, state in enumerate(without_pod, len(with_pod)):
            before[state] = answers.retentions(index)
        self._gpu_sharing.predict_pairs(cases)
        fallback_cause = self._predictor.cause if self._predictor.failures > failures else None

        predictions = []
        for index, (info, incoming) in enumerate(cases):
            own = answers.prediction(index, len(info.pods))
            after = answers.retentions(index)[:-1]
            prediction = _on_cpus(info, own, before[info.totals.state], after, fallback_cause)
            if info.gpu_neighbours(incoming.gpu_replicas):
                prediction = self._gpu_sharing.add_gpu_losses(info, incoming, prediction)
            predictions.append(prediction)

        if fallback_cause is None:
            self._present_retentions.update((state, before[state]) for state in without_pod)
        else:  # What stood in for the model must not outlast its failure.
            self._gpu_sharing = GpuSharing(self._predictor)
        return predictions


def _mix_with(incoming: PodInfo, jobs: Sequence[ColocatedJob], info: NodeInfo) -> JobMix:
    """Return the mix in which a new pod comes last. Its exclusive CPUs are lost to jobs that run already."""
    if taken_cpus := incoming.job.exclusive_cpus:
        jobs = [job.after_losing(taken_cpus) for job in jobs]
    return JobMix(info.node.cpus, (*jobs, incoming.job), info.node.processor)


def _on_cpus(
    info: NodeInfo,
    own: Prediction,
    before: Sequence[float],
    after: Sequence[float],
    fallback_cause: str | None,
) -> NodePrediction:
    losses = [was - will_be if was > will_be else 0.0 for was, will_be in zip(before, after, strict=True)]
    return NodePrediction(
        own, before, after, own.retention, losses, info.weighted_sum(losses), fallback_cause
    )
