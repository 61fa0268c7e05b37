"""The scheduler's memory: what the API server has said, and the room promised to pods on their way to a node.

It is a cache. Lists and watches rebuild all of it but the holds, and a lost hold is decided again at bind.
"""

import logging
import math
import threading
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from rlsched.predictor.mix import Predictor

from .placement.cluster import Cluster, KnownProfile
from .placement.decide import decide
from .placement.outcome import Decision, Option
from .placement.values import Identity, Node, Pod

HOLD_S = 30.0
# A bound pod's hold lasts until the watch shows the pod. A watch this late has long stopped all filtering.
CONFIRMATION_S = 300.0
NEAR_EQUAL_SCORE = 0.05
MOST_OFFERS = 3
_WAKE_AFTER_S = 2.0
_MOST_WAITERS = 100_000

_log = logging.getLogger(__name__)


class BindRefused(Exception):
    """The pod may not be bound to that node. kube-scheduler then tries it again from the start."""


@dataclass
class Hold:
    decision: Decision
    options: tuple[Option, ...]
    expires_at: float
    state: Literal["offered", "binding", "bound"] = "offered"


class Ledger:
    """Safe to call from any thread. Nothing here makes an API call."""

    def __init__(self, predictor: Predictor, clock: Callable[[], float] = time.monotonic) -> None:
        self.predictor = predictor
        self._clock = clock
        self._lock = threading.RLock()
        self._cluster = Cluster()
        self._bound: dict[Identity, Pod] = {}
        self._holds: dict[Identity, Hold] = {}
        # Pods that no node took, each with the time at which something first changed after that.
        self._waiters: dict[Identity, float | None] = {}
        self._some_waiter_is_unaware = False

    # What the API server says

    def set_node(self, name: str, node: Node | None) -> None:
        with self._lock:
            if node is None:
                self._cluster.nodes.pop(name, None)
            elif self._cluster.nodes.get(name) != node:
                self._cluster.nodes[name] = node
                self._note_change()

    def set_profile(self, key: tuple[str, str], profile: KnownProfile | str | None) -> None:
        with self._lock:
            if self._cluster.profiles.get(key) != profile:
                self._note_change()
            if profile is None:
                self._cluster.profiles.pop(key, None)
            else:
                self._cluster.profiles[key] = profile

    def set_pod(self, identity: Identity, pod: Pod | None) -> None:
        """A pod that is bound to a node, or None for one that is gone."""
        with self._lock:
            earlier = self._bound.get(identity)
            if pod is not None and pod == earlier:
                return
            self._waiters.pop(identity, None)
            self._release(identity, keep=pod.node_name if pod else None)
            if earlier and earlier.node_name:
                del self._bound[identity]
                self._cluster.unseat(identity, earlier.node_name)
                self._note_change()
            if pod and pod.node_name:
                self._bound[identity] = pod
                self._cluster.seat(pod, pod.node_name)

    def known(self) -> tuple[set[str], set[Identity], set[tuple[str, str]]]:
        """The nodes, bound pods and profiles, so that a fresh list can tell which have gone."""
        with self._lock:
            return set(self._cluster.nodes), set(self._bound), set(self._cluster.profiles)

    # What kube-scheduler asks

    def filter(self, pod: Pod, offered: Sequence[str]) -> tuple[Decision, list[str]]:
        """Decide, and hold room on the nodes that are returned."""
        with self._lock:
            self.expire()
            if (settled := self._settled_on(pod.identity)) is not None:
                return Decision(pod, (), {}, ()), [settled] if settled in offered else []
            held_before = self._release(pod.identity, quietly=True)
            decision = decide(pod, self._cluster, self.predictor, offered)
            near = decision.options[: MOST_OFFERS if pod.has_soft_preferences else 1]
            options = tuple(option for option in near if near[0].score - option.score <= NEAR_EQUAL_SCORE)
            nodes = [option.node for option in options]
            self._waiters.pop(pod.identity, None)
            if held_before.difference(nodes):
                self._note_change()
            if options:
                self._hold(decision, options)
            elif len(self._waiters) < _MOST_WAITERS:
                self._waiters[pod.identity] = None
                self._some_waiter_is_unaware = True
            return decision, nodes

    def rank(self, pod: Pod, offered: Sequence[str]) -> tuple[Option, ...]:
        with self._lock:
            hold = self._holds.get(pod.identity)
            if hold and set(offered) <= {option.node for option in hold.options}:
                return hold.options
            return self.decide_without(pod, offered, {pod.identity}).options

    def decide_without(self, pod: Pod, nodes: Sequence[str], absent: Collection[Identity]) -> Decision:
        """What would be decided if these pods were gone."""
        with self._lock:
            cluster = self._cluster.copy()
            for node in nodes:
                for identity in cluster.on(node).pods.keys() & absent:
                    cluster.unseat(identity, node)
            return decide(pod, cluster, self.predictor, nodes)

    def begin_bind(self, identity: Identity, node: str) -> Hold | None:
        """Narrow the pod's hold to this node, and keep it until `end_bind`.

        Returns None if the pod is bound there already, and raises LookupError if no room is held there.
        """
        with self._lock:
            self.expire()
            hold = self._holds.get(identity)
            if hold and hold.state == "binding":
                raise BindRefused("the pod is being bound already")
            if (settled := self._settled_on(identity)) is not None:
                if settled != node:
                    raise BindRefused(f"the pod is bound to {settled} already")
                return None
            options = tuple(option for option in hold.options if option.node == node) if hold else ()
            if not hold or not options:
                raise LookupError(node)
            self._release(identity, keep=node)
            self._holds[identity] = binding = Hold(hold.decision, options, math.inf, "binding")
            return binding

    def end_bind(
        self, identity: Identity, outcome: Literal["bound", "refused", "unknown"], wait_s: float
    ) -> None:
        """After a time-out the Binding may yet have been made, so the room stays held for a while."""
        with self._lock:
            hold = self._holds.get(identity)
            if hold is None:  # the watch was quicker
                return
            if outcome == "refused":
                self._release(identity)
            else:
                hold.state = "bound" if outcome == "bound" else "offered"
                hold.expires_at = self._clock() + wait_s

    # Upkeep

    def expire(self) -> None:
        with self._lock:
            now = self._clock()
            for identity in [identity for identity, hold in self._holds.items() if hold.expires_at <= now]:
                _log.info("the hold for %s/%s expired", *identity[:2])
                self._release(identity)

    def take_overlooked_waiters(self, at_most: int) -> list[Identity]:
        """Rejected pods that might fit by now, and that kube-scheduler has not tried again by itself."""
        with self._lock:
            due_by = self._clock() - _WAKE_AFTER_S
            due = [pod for pod, at in self._waiters.items() if at is not None and at <= due_by][:at_most]
            for identity in due:
                del self._waiters[identity]
            return due

    def snapshot(self) -> Cluster:
        with self._lock:
            self.expire()
            return self._cluster.copy()

    def counts(self) -> dict[str, int]:
        with self._lock:
            self.expire()
            return {
                "nodes": len(self._cluster.nodes),
                "pods": len(self._bound),
                "profiles": len(self._cluster.profiles),
                "holds": len(self._holds),
            }

    def why_no_profile(self, pod: Pod) -> str | None:
        with self._lock:
            return self._cluster.why_no_profile(pod)

    def identities_on(self, node: str) -> Iterable[Identity]:
        with self._lock:
            return self._cluster.on(node).pods.keys()

    def _settled_on(self, identity: Identity) -> str | None:
        if pod := self._bound.get(identity):
            return pod.node_name
        hold = self._holds.get(identity)
        return hold.options[0].node if hold and hold.state != "offered" else None

    def _hold(self, decision: Decision, options: tuple[Option, ...]) -> None:
        self._holds[decision.pod.identity] = Hold(decision, options, self._clock() + HOLD_S)
        for option in options:
            self._cluster.seat(decision.pod, option.node)

    def _release(self, identity: Identity, keep: str | None = None, quietly: bool = False) -> set[str]:
        """End a hold, but leave the pod seated on `keep`. Returns the nodes that were freed."""
        hold = self._holds.pop(identity, None)
        freed = {option.node for option in hold.options if option.node != keep} if hold else set()
        for node in freed:
            self._cluster.unseat(identity, node)
        if freed and not quietly:
            self._note_change()
        return freed

    def _note_change(self) -> None:
        if self._some_waiter_is_unaware:
            now = self._clock()
            self._waiters = {pod: now if at is None else at for pod, at in self._waiters.items()}
            self._some_waiter_is_unaware = False
