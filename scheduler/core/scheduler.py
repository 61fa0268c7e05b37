"""Put the cache, the queue and all that acts on them together, behind one lock."""

import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from threading import RLock

from rlsched.common.objects.values import NamespacedName
from rlsched.predictor.sharing.fallback import FallbackPredictor
from rlsched.predictor.sharing.profile_summary import ProfileSummary
from rlsched.predictor.sharing.protocol import Predictor

from ..placement.cluster import Cluster
from ..placement.node_predictor import NodePredictor
from ..placement.settings import Settings
from .attempts import Attempts
from .automatic_profiles import AutomaticProfiles
from .barrier import Barrier
from .cache import SchedulerCache
from .corrections import CorrectionUpdates
from .cycle import SchedulingCycle
from .events import EventRecorder
from .gang_planner import GangPlanner
from .gang_upkeep import GangUpkeep
from .gangs import GangScheduler
from .mover import Mover
from .partly_bound import PartlyBoundGangs
from .preemptor import Preemptor
from .queue import SchedulingQueue
from .slow_pods import SlowPods
from .unmet_demand import UnmetDemand
from .updates import ClusterUpdates
from .upkeep import Upkeep


class Scheduler:
    """A Scheduler is all that the service holds in memory. It is safe to use from any thread.

    kube-scheduler's calls go to `cycle`, the API server's news to `updates`, and timers to `upkeep`
    and `gang_upkeep`. `corrections` learn from the agents' observations, and `profiles` and `slow_pods` from
    their measurements. The controllers ask `profiles`, `mover`, `preemptor` and `demand` what to do.
    """

    def __init__(
        self,
        predictor: FallbackPredictor,
        settings: Settings | None = None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.predictor = predictor
        self.has_adopted_model = False
        self._initial_model = predictor.model
        self._clock = clock

        lock = RLock()
        cache = SchedulerCache(settings, clock)
        queue = SchedulingQueue(cache, clock)
        node_predictor = NodePredictor(predictor)
        events = EventRecorder()
        attempts = Attempts(cache, queue, events, clock)
        planner = GangPlanner(cache, queue, attempts, node_predictor, events, clock)
        gangs = GangScheduler(cache, queue, attempts, planner)
        barrier = Barrier(cache, queue, attempts, planner, clock)
        partly_bound = PartlyBoundGangs(cache, queue, events, clock)
        self.cycle = SchedulingCycle(lock, cache, queue, gangs, barrier, planner, node_predictor, events)
        self.updates = ClusterUpdates(lock, cache, queue, partly_bound, node_predictor, events, clock)
        self.upkeep = Upkeep(
            lock, cache, queue, gangs, node_predictor, NodePredictor(predictor), events, clock
        )
        self.gang_upkeep = GangUpkeep(lock, cache, queue, attempts, planner, barrier, partly_bound)
        self.corrections = CorrectionUpdates(lock, cache, queue, predictor, self.find_profile)
        self.profiles = AutomaticProfiles(lock, cache, clock)
        self.slow_pods = SlowPods(lock, cache, queue, events, clock)
        own_predictor = partial(NodePredictor, predictor)  # for a search that runs outside the lock
        self.mover = Mover(lock, cache, queue, self.slow_pods, own_predictor, events, clock)
        self.preemptor = Preemptor(lock, cache, queue, attempts, planner, own_predictor, events, clock)
        self.demand = UnmetDemand(lock, cache, queue, own_predictor, clock)
        self.settings = cache.cluster.settings
        self._attempts = attempts
        self._partly_bound = partly_bound
        self.events = events
        self._lock = lock
        self._cache = cache
        self._queue = queue
        self._node_predictor = node_predictor

    def adopt_model(self, model: Predictor | None) -> None:
        """Use this model from now on, or with None the one that the scheduler began with. Holds stand."""
        with self._lock:
            if model is None and not self.has_adopted_model:
                return
            self.predictor.model = model or self._initial_model
            self.has_adopted_model = model is not None
            self._node_predictor.clear()
            self.upkeep.drain_predictor = NodePredictor(self.predictor)  # The old one may be in use.
            self._queue.unschedulable.note_change()
        self.corrections.apply()  # Each model has errors of its own.

    def snapshot(self) -> Cluster:
        """Return a copy of the cluster, with its assumed pods, that the caller may change."""
        with self._lock:
            self.upkeep.expire()
            return self._cache.cluster.copy()

    def find_profile(self, reference: str) -> ProfileSummary | None:
        """Return the profile that is written as NAMESPACE/NAME, if it can be used."""
        namespace, _, name = reference.partition("/")
        with self._lock:
            profile = self._cache.cluster.profiles.get(NamespacedName(namespace, name))
        return profile if isinstance(profile, ProfileSummary) else None

    def waiting_by_rule(self) -> Counter[str]:
        """Count the pods that wait, each under the rule that rejected most nodes for it."""
        with self._lock:
            waiting = [each for key, each in self._queue.pods.items() if key not in self._cache.assumed]
        return Counter(
            "kube-scheduler finds no node"
            if each.pod.kube_scheduler_refusal
            else each.rule or "it is not ready"
            for each in waiting
        )

    def counts(self) -> dict[str, float]:
        """Return the figures of the cache and the queue, by the names of their Prometheus gauges."""
        with self._lock:
            self.upkeep.expire()
            cluster = self._cache.cluster
            reservation = self._queue.reservations.current
            now = self._clock()
            waits_s = (now - each.pod.created_at for each in self._queue.pods.values() if not each.pod.gated)
            return {
                "nodes": len(cluster.nodes),
                "observed_nodes": len(cluster.usage),
                "reserved_nodes": len(reservation.reserved.nodes) if reservation else 0,
                "closed_nodes": sum(bool(cluster.crawling_on(node)) for node in cluster.crawling),
                "pods": len(self._cache.bound),
                "waiting_pods": len(self._queue.pods),
                "longest_wait_seconds": max(0, max(waits_s, default=0)),
                "incomplete_gangs": self._partly_bound.stuck_count,
                "profiles": len(cluster.profiles),
                "waiting_binds": sum(len(each.waiting) for each in self._attempts.under_way.values()),
                "holds": len(self._cache.assumed),
            }
