"""The scheduling cycle: one pod's way through filter, prioritize, preempt and bind, in that order."""

from collections.abc import Collection, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, replace
from itertools import islice
from threading import RLock
from typing import Literal, NamedTuple

from rlsched.common.objects.values import ObjectKey, Pod

from ..placement.decide import decide
from ..placement.decision import Decision
from ..placement.node_predictor import NodePredictor
from .attempts import BindRefused
from .barrier import Barrier
from .cache import AssumedPod, SchedulerCache
from .events import EventRecorder, PodEvent
from .gang_planner import GangPlanner
from .gangs import GangScheduler
from .preemption import PreemptionResult, Victims, judge_preemption
from .queue import SchedulingQueue

NEAR_EQUAL_SCORE = 0.05  # kube-scheduler may choose among candidates that are within this of the best.
_FEW_NODES = 256  # A rejected pod's offer is remembered if it has no more nodes than this.
BindOutcome = Literal["bound", "refused", "unknown"]


class NotAssumed(Exception):
    """No room is held for the pod on that node, so it must be filtered again before it is bound."""


class FilterResult(NamedTuple):
    """A FilterResult has the nodes that kube-scheduler may bind the pod to, and the decision behind them."""

    decision: Decision
    nodes: list[str]


@dataclass
class SchedulingCycle:
    """A SchedulingCycle answers kube-scheduler. It is safe to call from any thread, and makes no API call."""

    lock: RLock
    cache: SchedulerCache
    queue: SchedulingQueue
    gangs: GangScheduler
    barrier: Barrier
    planner: GangPlanner
    predictor: NodePredictor
    events: EventRecorder

    def queued_pod(self, key: ObjectKey, version: object) -> Pod | None:
        """Return the pod if the watch has shown this very version of it, which saves parsing it again."""
        with self.lock:
            queued = self.queue.pods.get(key)
            return queued.pod if queued and version and queued.pod.version == version else None

    def filter(self, pod: Pod, offered: Collection[str]) -> FilterResult:
        """Choose among the nodes that kube-scheduler offers, and hold room for the pod on the best."""
        with self.lock:
            self._expire_holds()

            # kube-scheduler's view can lag behind ours.
            settled = self.cache.settled_node(pod.key)
            if settled is not None:
                if settled in offered:
                    return FilterResult(Decision(pod), [settled])
                return FilterResult(Decision(pod, obstacle="the pod is bound already"), [])
            if self.cache.is_deleted(pod.key):
                return FilterResult(Decision(pod, obstacle="the pod has been deleted"), [])

            self.queue.unschedulable.discard(pod.key)
            self.queue.add(pod, confirmed=False)
            if gang := pod.gang:
                decision = self.gangs.filter(gang, pod, offered)
            else:
                decision = self._decide_and_assume(pod, offered)
            self._record_result(pod, decision, offered)
            return FilterResult(decision, decision.nodes)

    def _expire_holds(self) -> None:
        if freed := self.cache.forget_expired():
            self.queue.unschedulable.note_change(freed)

    def _decide_and_assume(self, pod: Pod, offered: Collection[str]) -> Decision:
        held_before = self.cache.forget(pod.key)  # A pod that is retried must not count against itself.
        decision = decide(pod, self.cache.cluster, self.predictor, offered)
        if decision.candidates:
            best_score = decision.candidates[0].score
            near = tuple(each for each in decision.candidates if best_score - each.score <= NEAR_EQUAL_SCORE)
            decision = replace(decision, candidates=near)
            self.cache.assume(AssumedPod(decision))
        if freed := set(held_before).difference(decision.nodes):
            self.queue.unschedulable.note_change(freed)
        return decision

    def _record_result(self, pod: Pod, decision: Decision, offered: Collection[str]) -> None:
        """Note in the queue how the pod fared, and tell its owner of mistakes in its annotations."""
        cluster = self.cache.cluster
        queued = self.queue.pods[pod.key]
        queued.passed = decision.nodes
        queued.was_rejected_early = False
        rejections = () if decision.candidates else decision.rejections
        commonest = max(rejections, key=lambda each: len(each.nodes), default=None)
        queued.rule = commonest.rule if commonest else ""
        queued.victims_could_help = any(each.eviction_could_help for each in rejections)
        queued.is_blocked_by_us = any(
            each.eviction_could_help and not each.is_by_requests for each in rejections
        )
        if not decision.candidates:
            self.queue.unschedulable.add(pod)
            if not pod.gang:
                has_unchecked_rules = bool(cluster.left_to_kube_scheduler(pod))
                some_nodes = frozenset(islice(offered, _FEW_NODES if has_unchecked_rules else 0))
                queued.preemption_nodes = some_nodes
                queued.offered = some_nodes if has_unchecked_rules and len(offered) <= _FEW_NODES else None
            queued.unseen_nodes = frozenset(offered).difference(cluster.nodes)
            queued.was_rejected_early = bool(queued.unseen_nodes) or not decision.rejections
        if cause := cluster.why_no_profile(pod):
            self.events.record(PodEvent(pod.key, "ProfileNotFound", cause))
        for note in pod.notes:
            self.events.record(PodEvent(pod.key, "SettingIgnored", note))

    def scores(self, pod: Pod, offered: Collection[str]) -> Mapping[str, float]:
        """Return the score of each offered node that passes, from filter's decision if that covers them."""
        with self.lock:
            assumed = self.cache.assumed.get(pod.key)
            held = assumed.nodes if assumed else []
            if assumed and set(offered) <= set(held):
                return assumed.decision.scores
            cluster = self.cache.cluster.copy()
            for node in held:
                cluster.remove_pod(pod.key, node)
            return decide(pod, cluster, self.predictor, offered).scores

    def preempt(self, pod: Pod, victims: Victims) -> PreemptionResult:
        """Find the nodes that would take the pod without their victims. If none would, tell its owner why."""
        with self.lock:
            if self.queue.kept.are_kept_for(pod.gang_or_key):  # Its own victims are on their way out.
                return PreemptionResult([], set())
            result = judge_preemption(pod, victims, self.cache.cluster, self.predictor, self.planner)
            if not result.nodes and (queued := self.queue.pods.get(pod.key)):
                queued.victims_could_help = True
                queued.preemption_nodes = frozenset(victims)
        if result.rules and not result.nodes:
            rules = "; ".join(sorted(result.rules))
            message = f"kube-scheduler preempts no pod, since even with its victims gone: {rules}"
            self.events.record(PodEvent(pod.key, "PreemptionRefused", message))
        return result

    def begin_bind(self, key: ObjectKey, node: str) -> Future[Decision] | None:
        """Narrow the pod's hold to this node, and keep it until `end_bind`.

        Return the decision to bind by, or None if the pod is bound there already. Raise NotAssumed or
        BindRefused if it may not be bound. For a gang's member, the decision or a BindRefused comes only
        once kube-scheduler has answered for all the others.
        """
        with self.lock:
            self._expire_holds()
            assumed = self.cache.assumed.get(key)
            if assumed and assumed.state == "binding":
                raise BindRefused("the pod is being bound already")
            settled = self.cache.settled_node(key)
            if settled == node:
                return None
            if settled is not None:
                raise BindRefused(f"the pod is bound to {settled} already")
            queued = self.queue.pods.get(key)
            if queued and (gang := queued.pod.gang):
                return self.barrier.join(gang, key, node)
            if not assumed or node not in assumed.nodes:
                raise NotAssumed(node)

            if assumed.is_stale:
                assumed = self._filter_again(assumed, node)
            if freed := self.cache.begin_binding(assumed, node):
                self.queue.unschedulable.note_change(freed)
            permitted: Future[Decision] = Future()
            permitted.set_result(assumed.decision)
            return permitted

    def abandon_bind(self, permit: Future[Decision]) -> None:
        """Take a member out of its gang's barrier, since kube-scheduler has stopped waiting for the bind."""
        with self.lock:
            self.barrier.leave(permit)

    def _filter_again(self, stale: AssumedPod, node: str) -> AssumedPod:
        queued = self.queue.pods.get(stale.pod.key)
        pod = queued.pod if queued else stale.pod
        result = self.filter(pod, [node])
        assumed = self.cache.assumed.get(pod.key)
        if assumed is None:
            raise BindRefused(why_refused(result.decision, node))
        return assumed

    def end_bind(self, key: ObjectKey, outcome: BindOutcome, confirmation_s: float) -> None:
        """Record how the Binding went. The watch has `confirmation_s` to show a pod that was bound."""
        with self.lock:
            assumed = self.cache.assumed.get(key)
            if assumed is None:  # The watch was quicker.
                return
            if outcome == "bound":
                self.cache.finish_binding(assumed, confirmation_s)
                self.queue.remove(key)
            elif gang := assumed.pod.gang:
                self.barrier.retry(gang, assumed)
            elif outcome == "refused":
                self.queue.unschedulable.note_change(self.cache.forget(key))
            else:  # The Binding may yet have been made.
                assumed.state = "filtered"
                self.cache.renew(assumed)


def why_refused(decision: Decision, node: str) -> str:
    """Say why a pod that was filtered against one node did not pass."""
    rules = "; ".join(rejection.rule for rejection in decision.rejections)
    return f"{node} cannot take the pod: {decision.obstacle or rules}"
