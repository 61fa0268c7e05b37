"""The communication filter: the traffic between gangs' actors and learners, on the links that it crosses.

Each node, rack and zone has one link out and one in. A transfer crosses those of every domain that it leaves
or enters, and gets what the other gangs leave of each.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from copy import copy
from typing import NamedTuple, Self

import numpy as np

from rlsched.predictor.mix import Floats, Mask

from .cluster import Cluster
from .table import Rows
from .values import Identity, Named, Pod

_BYTES_PER_GBIT = 1e9 / 8
_LEAST_SPARE = 0.01  # of a link's rate, which a quiet gang can count on however full the link is
_DETOUR_WEIGHT = 0.1  # for traffic on links that are not the gang's slowest, which others may need


class Talk(NamedTuple):
    """An actor's bytes a second with each learner."""

    rollouts: float
    weights: float


def talk_of(members: Sequence[Pod], cluster: Cluster) -> dict[Identity, Talk]:
    """For each actor that has any. One whose profile gives no traffic has an even share of the learners'."""
    traffic = {pod.identity: p.traffic for pod in members if (p := cluster.profile_of(pod)) and p.traffic}
    learners = [pod.identity for pod in members if pod.role == "learner"]
    actors = [pod.identity for pod in members if pod.role == "actor"]
    if not (traffic and learners and actors):
        return {}
    rates = {pod: np.array([t.rollout_bytes_per_s, t.weight_bytes_per_s]) for pod, t in traffic.items()}
    share = np.zeros(2)
    for pod in (pod for pod in learners if pod in rates):
        share += rates[pod] / [len(actors), 1 if traffic[pod].same_weights else len(actors)]
    talks = {pod: Talk(*(rates.get(pod, share) / len(learners)).tolist()) for pod in actors}
    return {pod: talk for pod, talk in talks.items() if any(talk)}


def lacks_roles(members: Sequence[Pod], cluster: Cluster) -> bool:
    """Whether traffic is declared, and has no two ends."""
    declared = any(profile and profile.traffic for profile in map(cluster.profile_of, members))
    return declared and not {"learner", "actor"} <= {pod.role for pod in members}


def cost_of(busy: Floats | float) -> Floats:
    """The share of its speed that a gang loses if it waits out every transfer."""
    return np.asarray(busy / (1 + busy))


class Links:
    """One gang's use of the cluster's links, as its members are added."""

    def __init__(self, cluster: Cluster, gang: Named, talks: dict[Identity, Talk]) -> None:
        table, gbps = cluster.table, cluster.settings.link_gbps
        self._row = table.row
        self._domains = (np.arange(len(table)), table.racks, table.zones)
        levels = (gbps.within_node, gbps.within_rack, gbps.within_zone, gbps.between_zones)
        # Link 0 stands for none. Each level then has two for every row, which is enough for any domain.
        rates = np.concatenate([[np.inf], np.repeat(levels, 2 * len(table)) * _BYTES_PER_GBIT])
        self._load = np.zeros(len(rates))
        for other in cluster.gangs.keys() - {gang}:
            members = cluster.members(other)
            if theirs := talk_of([pod for pod, _ in members], cluster):
                self._begin(theirs, members)
        self._spare = np.maximum(rates - self._load, _LEAST_SPARE * rates)
        self._load = np.zeros(len(rates))
        self._begin(talks, cluster.members(gang))

    def copy(self) -> Self:
        twin = copy(self)
        twin._load, twin._seated = self._load.copy(), {role: list(s) for role, s in self._seated.items()}
        return twin

    @property
    def busy(self) -> float:
        """The share of the time for which the gang needs its slowest link. Above 1, it cannot be carried."""
        return float((self._load / self._spare).max())

    def add(self, pod: Pod, node: str) -> None:
        if pod.role and (row := self._row.get(node)) is not None:
            for hops, rate in self._transfers(pod, np.array([row])):
                self._load[hops[:, 0]] += rate
            self._seated[pod.role].append((pod.identity, row))

    def judge(self, pod: Pod, most_busy: float) -> tuple[Mask, Floats]:
        """For each node: whether the pod there would make a link too busy, and the cost that it would add."""
        rows, now = self._domains[0], self.busy
        busy, detour = np.full(len(rows), now), np.zeros(len(rows))
        for hops, rate in self._transfers(pod, rows):
            spare = self._spare[hops]
            busy = np.maximum(busy, ((self._load[hops] + rate) / spare).max(axis=0))
            detour += (rate / spare).sum(axis=0)
        return busy > max(most_busy, now), cost_of(busy + _DETOUR_WEIGHT * detour) - cost_of(now)

    def _begin(self, talks: dict[Identity, Talk], members: Sequence[tuple[Pod, str]]) -> None:
        self._talks = talks
        self._seated: dict[str, list[tuple[Identity, int]]] = {"learner": [], "actor": []}
        for pod, node in sorted(members, key=lambda member: member[0].role != "learner"):
            self.add(pod, node)

    def _transfers(self, pod: Pod, rows: Rows) -> Iterator[tuple[Rows, float]]:
        """To and from the peers that have their nodes: the links crossed from each row, and the rate."""
        is_actor = pod.role == "actor"
        by_node: defaultdict[int, Floats] = defaultdict(lambda: np.zeros(2))
        for peer, row in self._seated["learner" if is_actor else "actor"] if pod.role else ():
            if talk := self._talks.get(pod.identity if is_actor else peer):
                by_node[row] += talk
        for row, (rollouts, weights) in by_node.items():
            actor, learner = (rows, np.array([row])) if is_actor else (np.array([row]), rows)
            yield self._route(actor, learner, 0), rollouts
            yield self._route(learner, actor, 1), weights

    def _route(self, source: Rows, target: Rows, direction: int) -> Rows:
        size = len(self._domains[0])
        hops = [(source == target) * (1 + direction * size + source)]
        for level, domain in enumerate(self._domains, 1):
            leaves, enters, first = domain[source], domain[target], 1 + 2 * size * level
            hops += [(leaves != enters) * (first + leaves), (leaves != enters) * (first + size + enters)]
        return np.array(hops)
