"""Search for layouts of a gang. Each is made by placing the members one by one, on a copy of the cluster."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from rlsched.common.objects.values import NamespacedName, ObjectKey, Pod
from rlsched.predictor.arrays import Floats, Mask

from .cluster import Cluster
from .context import Context, GangContext
from .decide import decide, evaluate_on, fitting_nodes
from .decision import Decision
from .feasible import RuleFailure
from .links import GangLinks, speed_lost_to
from .member_order import dependencies_first, equivalence_classes, spare_members_last
from .node_predictor import NodePredictor
from .node_table import NodeTable
from .quorum import Quorum
from .topology import GangTopology, is_attracted_to, one_fits_a_node
from .traffic import actor_traffic

_NEGLIGIBLE_COST = 0.01  # A layout that loses no more of its speed to traffic ends the search.
_DOMAINS_TRIED = 2  # This many racks, nodes and zones each are tried as the learner's place.
_MAX_DECISIONS = 1024  # The layouts around those places take no more decisions than this in all.
_MIN_MOVES = 8  # A member that others must join is tried in this many domains, however large the gang.
_OTHER_ORDERS = 3
_CRAMPED_RULE = "there is too little room nearby for the members that must join the pod"


class Merit(NamedTuple):
    """Merit orders layouts. The greater is the better."""

    fits_whole: bool
    placed: int
    score: float


@dataclass
class Layout:
    """A Layout is one attempt at giving a gang's pending members their nodes."""

    cluster: Cluster  # a copy, with the members so far
    topology: GangTopology
    links: GangLinks | None  # None if the gang has no traffic
    decisions: dict[ObjectKey, Decision] = field(default_factory=dict)
    failure: Decision | None = None  # of the member at which the attempt failed

    @property
    def merit(self) -> Merit:
        scores = [decision.candidates[0].score for decision in self.decisions.values() if decision.candidates]
        return Merit(self.failure is None, len(scores), round(sum(scores), 9))


class LayoutSearch:
    """A LayoutSearch proposes layouts for one gang, in which the members of `quorum` must get a node."""

    def __init__(
        self,
        gang: NamespacedName,
        pending: Sequence[Pod],
        quorum: Quorum,
        cluster: Cluster,
        predictor: NodePredictor,
        offered: Mapping[ObjectKey, Collection[str]],
        accepted: Mapping[ObjectKey, str],
        drain_cost: Floats | None,
    ) -> None:
        self._gang = gang
        self._quorum = quorum
        self._cluster = cluster
        self._predictor = predictor
        self._offered = {**offered, **{key: (node,) for key, node in accepted.items()}}
        self._accepted = accepted
        self._topology = GangTopology(cluster, pending)
        self._drain_cost = drain_cost
        self._running = cluster.gang_members(gang)
        self._members = [*pending, *(member.pod for member in self._running)]
        traffic = actor_traffic(self._members, cluster)
        self._links = GangLinks(cluster, gang, traffic) if traffic else None
        self._floor = max(map(cluster.floor_of, pending), default=0)
        self._max_utilisation = self._links.max_utilisation(self._floor) if self._links else 1
        # Learners go first if the others are placed by their distance from them, or may be left out.
        learners_first = bool(traffic) or len(pending) > quorum.members
        order = sorted(pending, key=lambda pod: self._place_in_order(pod, learners_first))
        order = dependencies_first(spare_members_last(order, quorum.by_task), self._topology, cluster)
        self._order = sorted(order, key=lambda pod: pod.key not in accepted)

    def layouts(self) -> Iterator[Layout]:
        """Yield the plain layout, and then others only if that one fails or loses speed to its traffic."""
        plain = self._lay_out()
        yield plain
        any_fits = plain.failure is None
        utilisation = plain.links.utilisation if plain.links else 0
        if any_fits and speed_lost_to(utilisation) <= _NEGLIGIBLE_COST:
            return

        for layout in self._layouts_with_more_room_nearby(plain):
            any_fits |= layout.failure is None
            yield layout
        first = self._order[0]
        if self._links and first.role == "learner":
            for learner_nodes in self._places_for_learner()[: _MAX_DECISIONS // len(self._order)]:
                layout = self._lay_out(learner_nodes=learner_nodes)
                any_fits |= layout.failure is None
                yield layout
        if not any_fits and any(pod.requests != first.requests for pod in self._order):
            layout = self._lay_out(pack_tightly=True)
            any_fits |= layout.failure is None
            yield layout
        if not any_fits and any(any(pod.topology_rules) for pod in self._order):
            yield from self._layouts_in_other_orders(plain)

    def _layouts_in_other_orders(self, layout: Layout) -> Iterator[Layout]:
        """Let the members that found no node choose first, since others may have barred their domain."""
        class_of = equivalence_classes(self._order)
        for _ in range(_OTHER_ORDERS):
            if layout.failure is None:
                return
            failed = layout.failure.pod
            early = [
                pod
                for pod in self._order
                if pod.key in self._accepted
                or class_of[pod.key] == class_of[failed.key]
                or is_attracted_to(failed, pod, self._cluster)
            ]
            if early == self._order[: len(early)]:
                return
            early_keys = {pod.key for pod in early}
            self._order = early + [pod for pod in self._order if pod.key not in early_keys]
            layout = self._lay_out()
            tried = [layout, *self._layouts_with_more_room_nearby(layout)]
            yield from tried
            layout = max(tried, key=lambda each: each.merit)

    def _layouts_with_more_room_nearby(self, layout: Layout) -> Iterator[Layout]:
        """While a member finds no room near the one that it must join, move that one to another domain."""
        cramped: dict[ObjectKey, Mask] = {}
        table = self._cluster.table
        for _ in range(max(_MIN_MOVES, _MAX_DECISIONS // len(self._order))):
            if layout.failure is None:
                return
            follower = layout.failure.pod
            placed = (each for each in layout.decisions.values() if each.candidates)
            anchor = next(
                (each for each in placed if is_attracted_to(follower, each.pod, self._cluster)), None
            )
            if anchor is None or anchor.pod.key in self._accepted:
                return
            near_anchor = np.ones(len(table), dtype=bool)
            for term in follower.topology_rules.affinity:
                domains = table.domains(term.topology_key)
                near_anchor &= domains == domains[table.row_of[anchor.nodes[0]]]
            ruled_out = cramped.get(anchor.pod.key, near_anchor) | near_anchor
            roomy = self._room_for_all_like(follower) & ~ruled_out
            cramped[anchor.pod.key] = ~roomy if roomy.any() else ruled_out
            layout = self._lay_out(cramped=cramped)
            yield layout

    def _room_for_all_like(self, follower: Pod) -> Mask:
        """Return the nodes whose domain could hold, by requests, all members that are like this one."""
        class_of = equivalence_classes(self._order)
        count = sum(number == class_of[follower.key] for number in class_of.values())
        copies = copies_that_fit(follower, self._cluster.table) * self._fitting(follower)
        for conflict in self._topology.conflicts(follower):
            copies[conflict.nodes] = 0
        if one_fits_a_node(follower, self._cluster):
            copies = np.minimum(copies, 1)
        terms = follower.topology_rules.affinity
        room: Mask = (
            np.min([self._topology.sum_by_domain(each.topology_key, copies) for each in terms], 0) >= count
        )
        return room

    def _place_in_order(self, pod: Pod, learners_first: bool) -> tuple[float, ...]:
        """Return a sort key that puts the members that are hardest to place first."""
        leads = learners_first and pod.role == "learner"
        choices = int(self._fitting(pod).sum())
        return (
            not leads,
            choices,
            not (pod.topology_rules.anti_affinity or pod.topology_rules.host_ports),
            -pod.request_cores,
            -self._cluster.memory_bytes_of(pod),
        )

    def _fitting(self, pod: Pod) -> Mask:
        return fitting_nodes(Context(pod, self._cluster), self._offered.get(pod.key)).mask

    def _places_for_learner(self) -> list[Mask]:
        """Return the racks, nodes and zones that could take the learner and have the most room for actors."""
        table = self._cluster.table
        learner = self._order[0]
        actor = next((pod for pod in reversed(self._order) if pod.role == "actor"), learner)
        fits_learner = self._fitting(learner)
        idle_cores = np.maximum(0, table.cpus - table.totals.cores)
        actors_on_idle_cores = np.ceil(idle_cores / max(actor.request_cores, 0.1))
        actors = np.minimum(copies_that_fit(actor, table), actors_on_idle_cores)
        actors[~self._fitting(actor)] = 0

        places: dict[bytes, Mask] = {}  # by their content, so that each is tried once
        for domains in (table.racks, np.arange(len(table)), table.zones):
            takes_learner = np.bincount(domains, fits_learner) > 0
            actors_by_domain = np.where(takes_learner, np.bincount(domains, actors), -1)
            for domain in np.argsort(-actors_by_domain, kind="stable")[:_DOMAINS_TRIED]:
                place = fits_learner & (domains == domain)
                if place.any():
                    places[place.tobytes()] = place
        places.pop(fits_learner.tobytes(), None)  # The plain layout has tried that.
        return list(places.values())

    def _lay_out(
        self,
        learner_nodes: Mask | None = None,
        pack_tightly: bool = False,
        cramped: Mapping[ObjectKey, Mask] | None = None,
    ) -> Layout:
        """Place the members in order, and stop at the first that the gang needs and that finds no node.

        `cramped` has the nodes that some members must keep off, for their followers' sake.
        """
        cluster = self._cluster.copy()
        links = self._links.copy() if self._links else None
        layout = Layout(cluster, self._topology.copy(), links)
        left_out: set[ObjectKey] = set()
        placed_by_task = Counter[str | None]()
        for pod in self._order:
            failures = [] if pod.key in self._accepted else layout.topology.failures(pod)
            if cramped and pod.key in cramped:
                failures.append(RuleFailure(cramped[pod.key], _CRAMPED_RULE))
            is_needed = self._is_needed(pod, placed_by_task)
            gang = GangContext(failures, learner_nodes, pack_tightly=pack_tightly, is_needed=is_needed)
            if links:
                gang = self._with_traffic(gang, pod, cluster, links)
            decision = self._decide(pod, cluster, gang)
            layout.decisions[pod.key] = decision
            if decision.candidates:
                self._add_member(layout, pod, decision.nodes[0], gang)
                placed_by_task[pod.task] += 1
            else:
                left_out.add(pod.key)
                if not self._can_do_without(pod, left_out):
                    layout.failure = decision
            if layout.failure:
                break
        return layout

    def _is_needed(self, pod: Pod, placed_by_task: Counter[str | None]) -> bool:
        """Return whether the gang still needs this member, or else it is judged like a pod in no gang."""
        needed_of_task = self._quorum.by_task.get(pod.task, 0) if pod.task else 0
        is_short = placed_by_task.total() < self._quorum.members or placed_by_task[pod.task] < needed_of_task
        return is_short or pod.key in self._accepted

    def _can_do_without(self, pod: Pod, left_out: Collection[ObjectKey]) -> bool:
        """Return whether the gang can start without these members, of which `pod` is the latest."""
        if pod.key in self._accepted or (pod.role == "learner" and self._quorum.members > 0):
            return False
        rest = [member for member in self._order if member.key not in left_out]
        return len(rest) >= self._quorum.members and not self._quorum.lacking_task(rest)

    def _decide(self, pod: Pod, cluster: Cluster, gang: GangContext) -> Decision:
        offered = self._offered.get(pod.key)
        return decide(pod, cluster, self._predictor, offered, gang=gang, drain_cost=self._drain_cost)

    def _with_traffic(self, gang: GangContext, pod: Pod, cluster: Cluster, links: GangLinks) -> GangContext:
        """Add to a member's context what its traffic would do on each node."""
        outcome = links.outcome_of(pod)
        takes_turns = links.takes_turns and pod.role == "actor"
        return gang._replace(
            overloaded_links=outcome.utilisation > max(self._max_utilisation, links.utilisation),
            link_floor=self._floor if self._max_utilisation < 1 else None,
            communication_cost=outcome.added_cost,
            turn_taking_refund=self._turn_taking_refund(pod, cluster) if takes_turns else None,
        )

    def _add_member(self, layout: Layout, pod: Pod, node: str, gang: GangContext) -> None:
        """Put a member on its node, or fail the layout if that overloads a link after all.

        The filter judges each of the member's transfers apart, but those to several peers may share a link.
        """
        if links := layout.links:
            allowed = max(self._max_utilisation, links.utilisation)
            links.add(pod, node)
            if links.utilisation > allowed + 1e-9:
                everywhere = np.ones(len(layout.cluster.table), dtype=bool)
                layout.failure = self._decide(pod, layout.cluster, gang._replace(overloaded_links=everywhere))
                return
        layout.cluster.add_pod(pod, node)
        layout.topology.add(pod, node)

    def _turn_taking_refund(self, actor: Pod, cluster: Cluster) -> Floats:
        """Return what the score charges an actor, on each node, for sharing it with its own learners."""
        refund = np.zeros(len(cluster.table))
        for member, node in cluster.gang_members(self._gang):
            row = cluster.table.row_of.get(node)
            if member.role != "learner" or row is None:
                continue
            with_learner = evaluate_on(actor, node, cluster, self._predictor).scores[node]
            cluster.remove_pod(member.key, node)
            without_learner = evaluate_on(actor, node, cluster, self._predictor).scores[node]
            cluster.add_pod(member, node)
            refund[row] += max(0, without_learner - with_learner)
        return refund


def copies_that_fit(pod: Pod, table: NodeTable) -> Floats:
    """Return how many copies of a pod each node has room for, by requests alone."""
    copies = table.free("pods")
    for resource, amount in pod.requests.items():
        if amount:
            copies = np.minimum(copies, table.free(resource) // amount)
    return copies
