"""Every rule that can keep a pod off a node. `FILTERS`, at the end of this file, lists them in order.

A filter is given the pod's Context and the Nodes that are still feasible. It yields a RuleFailure for each
rule that some of them break, and changes nothing. To add one, write the function and list it.

A column such as `table.cpus`, `table.free("memory")` or `table.totals.jobs` covers all nodes at once. A rule
that must read each node's pods, in `table.infos[row].pods`, loops in Python and yields `table.mask_of_rows`.
That is best done at the interference level, which sees only the shortlist, as `neighbours_floors` shows.
"""

from collections.abc import Callable, Mapping
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from rlsched.common.objects.values import Node, Taint

from .context import Context
from .decision import Level
from .feasible import Failures, FeasibleNodes, Nodes, RuleFailure
from .floors import defended_floor
from .gpu_filters import gpu_count, gpu_memory, gpu_sharing_unknown, mig_slice_size
from .matching import label_keys, matches, nodes_where, tolerates
from .node_prediction import NodePrediction
from .pod_info import DEFAULT_FLOOR, PodInfo
from .shortages import Room, shortages
from .yield_gain import TOLERATED_FALL, gain_on, too_little_gain_rule, waiting_would_help

TOLERATED_LOSS = 0.05  # what a new pod may cost a neighbour that is below its floor already
_CORDON = Taint("node.kubernetes.io/unschedulable", "", "NoSchedule")


# Constraints: may the pod run on the node at all?


def cordon(context: Context, nodes: Nodes) -> Failures:
    """Reject cordoned nodes, unless the pod tolerates that."""
    if not tolerates(context.pod, _CORDON):
        yield RuleFailure(context.table.is_cordoned, "node is unschedulable", eviction_could_help=False)


def taints(context: Context, nodes: Nodes) -> Failures:
    """Reject nodes with a NoSchedule or NoExecute taint that the pod does not tolerate."""
    table = context.table

    def untolerated(node: Node) -> list[str]:
        hard = (taint for taint in node.taints if taint.effect != "PreferNoSchedule")
        return [f"{taint.key}:{taint.effect}" for taint in hard if not tolerates(context.pod, taint)]

    tainted = nodes_where(lambda node: bool(untolerated(node)), table, nodes.mask, keys=())
    yield RuleFailure(
        tainted, "untolerated taint", lambda row: untolerated(table.nodes[row])[0], eviction_could_help=False
    )


def node_selector(context: Context, nodes: Nodes) -> Failures:
    """Reject nodes that lack a label of the pod's node selector."""
    table = context.table
    selector = context.pod.node_selector
    if not selector:
        return

    def lacking(node: Node) -> list[str]:
        return [f"lacks {key}={value}" for key, value in selector.items() if node.labels.get(key) != value]

    unmatched = nodes_where(lambda node: bool(lacking(node)), table, nodes.mask, selector)
    rule = "node selector does not match"
    yield RuleFailure(unmatched, rule, lambda row: lacking(table.nodes[row])[0], eviction_could_help=False)


def node_affinity(context: Context, nodes: Nodes) -> Failures:
    """Reject nodes that match no term of the pod's required node affinity."""
    terms = context.pod.required_affinity
    if terms is None:
        return

    def matches_no_term(node: Node) -> bool:
        return not any(matches(term, node) for term in terms)

    unmatched = nodes_where(matches_no_term, context.table, nodes.mask, label_keys(terms))
    yield RuleFailure(unmatched, "required node affinity does not match", eviction_could_help=False)


def reservations(context: Context, nodes: Nodes) -> Failures:
    """Reject nodes that are being drained, or cleared by preemption, for a pod of higher rank."""
    pod = context.pod
    cluster = context.cluster
    others = [
        each for each in cluster.reserved if pod.rank < each.rank and each.owner not in (pod.key, pod.gang)
    ]
    if not others:
        return
    # A gang that is partly bound must be let finish, or it may never free the room that is waited for.
    if pod.gang and any(member.pod.node_name for member in cluster.gang_members(pod.gang)):
        return
    for reserved in others:
        yield RuleFailure(
            context.table.mask_of_names(reserved.nodes), reserved.rule, eviction_could_help=False
        )


# Resources: is there room for it?


def requests(context: Context, nodes: Nodes) -> Failures:
    """Reject nodes where the pod's requests do not fit beside those of the pods that are there."""
    table = context.table
    for resource, amount in (*context.pod.requests.items(), ("pods", 1)):
        rule = "too many pods" if resource == "pods" else f"insufficient {resource}"
        room = Room(resource, table.free(resource), table.allocatable(resource))
        among = nodes.mask
        if context.cluster.is_served_by_device_class(resource):  # Only kube-scheduler counts those devices.
            among = among & (room.capacity > 0)
        for failure in shortages(table, among, rule, amount, room):
            yield failure._replace(is_by_requests=True)


def crawling_pods(context: Context, nodes: Nodes) -> Failures:
    """Reject nodes where a pod has been measured below its floor for a while."""
    cluster = context.cluster
    if not cluster.crawling:
        return

    def detail(row: int) -> str:
        slow = cluster.crawling_on(context.table.nodes[row].name)[0]
        return f"{slow.pod.namespace}/{slow.pod.name} keeps {slow.retention:.2f}"

    yield RuleFailure(
        context.table.totals.is_closed > 0, "a pod on the node is measured below its floor", detail
    )


def profiled_memory(context: Context, nodes: Nodes) -> Failures:
    """Reject nodes that lack memory for a profiled pod's peak, since requests may understate it."""
    if not context.cluster.profile_of(context.pod):
        return
    table = context.table
    capacity = table.allocatable("memory")
    room = Room("memory", capacity - table.totals.memory_bytes, capacity, attrgetter("memory_bytes"))
    needed = context.cluster.memory_bytes_of(context.pod)
    yield from shortages(table, nodes.mask, "insufficient memory for the profiled peak", needed, room)


# Gang: does the node suit the members that are placed already?


def topology_rules(context: Context, nodes: Nodes) -> Failures:
    """Reject nodes where a member would break a rule on host ports, pod affinity or topology spread."""
    yield from context.gang.topology_failures


def learner_near_actors(context: Context, nodes: Nodes) -> Failures:
    """Keep a learner in the zone, rack or node where the layout that is being tried has room for actors."""
    learner_nodes = context.gang.learner_nodes
    if learner_nodes is not None and context.pod.role == "learner":
        rule = "node is far from the room for the gang's actors"
        yield RuleFailure(~learner_nodes, rule, eviction_could_help=False)


def link_capacity(context: Context, nodes: Nodes) -> Failures:
    """Reject nodes from which the gang's rollouts or weights would overload a network link."""
    gang = context.gang
    if gang.overloaded_links is None:
        return
    rule = "a link cannot carry the gang's traffic"
    if gang.link_floor is not None:
        rule += f" above its floor of {gang.link_floor:g}"
    yield RuleFailure(gang.overloaded_links, rule, eviction_could_help=False)


# Avoidance: nodes that fail here are set aside, and used only if no other node passes the next level.


def actors_off_gpu_nodes(context: Context, nodes: Nodes) -> Failures:
    """Keep an actor that needs no GPU from taking the cores that feed one."""
    if context.pod.role == "actor" and not context.pod.wants_gpu:
        yield RuleFailure(context.table.has_gpu, "an actor keeps off GPU nodes while others have room")


# Interference: would the pod and its neighbours run fast enough? These filters see the shortlist, a batch at
# a time. They are not asked about a node that has only daemons, since no pod can do better than to run alone.


def own_floor(context: Context, nodes: Nodes) -> Failures:
    """Reject nodes where the pod's retention would be below its floor."""
    floor = context.cluster.floor_of(context.pod)
    predictions = nodes.predictions
    rows = [row for row, prediction in predictions.items() if prediction.pod.retention < floor]
    if not rows:
        return
    yield RuleFailure(
        context.table.mask_of_rows(rows),
        own_floor_rule(floor),
        lambda row: f"it would keep {predictions[row].pod.retention:.2f}",
    )


def neighbours_floors(context: Context, nodes: Nodes) -> Failures:
    """Reject nodes where a neighbour would fall below its floor, or is below it and would lose much more."""
    cluster = context.cluster
    infos = context.table.infos

    def floor_of(neighbour: PodInfo, row: int) -> float:
        if neighbour.floor <= DEFAULT_FLOOR or not cluster.requests_are_weights:
            return neighbour.floor
        return defended_floor(neighbour, infos[row], cluster.pod_info(context.pod, infos[row].node))

    def harmed_neighbour(row: int) -> int | None:
        prediction = nodes.predictions[row]
        for index, neighbour in enumerate(infos[row].pods):
            after = prediction.after[index]
            if after < neighbour.floor and neighbour.weight:
                floor = floor_of(neighbour, row)
                before = prediction.before[index]
                if after < floor and (before >= floor or before - after > TOLERATED_LOSS):
                    return index
        return None

    def detail(row: int) -> str:
        index = harmed[row]
        neighbour = infos[row].pods[index]
        prediction = nodes.predictions[row]
        assert neighbour.pod
        return (
            f"{neighbour.pod.namespace}/{neighbour.pod.name} would go from {prediction.before[index]:.2f}"
            f" to {prediction.after[index]:.2f}, with a floor of {floor_of(neighbour, row):.3g}"
        )

    harmed: dict[int, int] = {}
    for row in nodes.predictions:
        index = harmed_neighbour(row)
        if index is not None:
            harmed[row] = index
    if harmed:
        rule = "a neighbour's retention would be below its floor"
        yield RuleFailure(context.table.mask_of_rows(harmed), rule, detail)


def yield_gain(context: Context, nodes: Nodes) -> Failures:
    """Reject nodes whose yield would fall, or rise by less than `leastGain` behind work that will end.

    Other pods than those that are placed by their use go by their requests.
    A gang's gain is judged as a whole, in `gangs.py`.
    """
    pod = context.pod
    cluster = context.cluster
    if not cluster.is_placed_by_use(pod):
        return
    table = context.table
    least_gain = cluster.settings.least_gain

    def is_too_small(gain: float, row: int) -> bool:
        if gain >= least_gain:
            return False
        if gain < -TOLERATED_FALL:
            return True
        info = table.infos[row]
        return not context.gang.is_needed and waiting_would_help(info, cluster.pod_info(pod, info.node))

    gains = {row: gain_on(table.infos[row], prediction) for row, prediction in nodes.predictions.items()}
    too_small = [row for row, gain in gains.items() if is_too_small(gain, row)]
    if not too_small:
        return
    falling = table.mask_of_rows(row for row in too_small if gains[row] < -TOLERATED_LOSS)
    yield RuleFailure(falling, "the node's yield would fall", lambda row: f"by {-gains[row]:.2f}")
    rule = too_little_gain_rule(least_gain)
    yield RuleFailure(table.mask_of_rows(too_small), rule, lambda row: f"by {gains[row]:.2f}")


def own_floor_rule(floor: float) -> str:
    """Return the text of `own_floor`'s rule, which the shortlist also applies, to a bound on retention."""
    return f"the pod's retention would be below its floor of {floor:g}"


class Filter(NamedTuple):
    """A Filter is an entry of `FILTERS`: a function, and the level of the hierarchy at which it runs."""

    level: Level
    check: Callable[[Context, Nodes], Failures]


# The cheapest come first. A node is reported under the first rule that it breaks.
FILTERS = (
    Filter(Level.CONSTRAINTS, cordon),
    Filter(Level.CONSTRAINTS, taints),
    Filter(Level.CONSTRAINTS, node_selector),
    Filter(Level.CONSTRAINTS, node_affinity),
    Filter(Level.CONSTRAINTS, reservations),
    Filter(Level.RESOURCES, requests),
    Filter(Level.RESOURCES, profiled_memory),
    Filter(Level.RESOURCES, gpu_count),
    Filter(Level.RESOURCES, mig_slice_size),
    Filter(Level.RESOURCES, gpu_sharing_unknown),
    Filter(Level.RESOURCES, gpu_memory),
    Filter(Level.RESOURCES, crawling_pods),
    Filter(Level.GANG, topology_rules),
    Filter(Level.GANG, learner_near_actors),
    Filter(Level.GANG, link_capacity),
    Filter(Level.AVOIDANCE, actors_off_gpu_nodes),
    Filter(Level.INTERFERENCE, own_floor),
    Filter(Level.INTERFERENCE, neighbours_floors),
    Filter(Level.INTERFERENCE, yield_gain),
)


def filters_at(level: Level) -> list[Callable[[Context, Nodes], Failures]]:
    """Return the functions of one level, in order."""
    return [entry.check for entry in FILTERS if entry.level is level]


def run_filters(level: Level, context: Context, feasible: FeasibleNodes) -> None:
    """Reject the nodes that break a rule of a level that needs no predictions."""
    for check in filters_at(level):
        for failure in check(context, Nodes(feasible.mask)):
            feasible.reject(level, failure)


def run_interference_filters(
    context: Context, feasible: FeasibleNodes, batch: Mapping[int, NodePrediction]
) -> None:
    """Reject those of a batch of predicted nodes that break a rule of the interference level."""
    table = context.table
    with_jobs = {row: prediction for row, prediction in batch.items() if table.infos[row].totals.jobs}
    nodes = Nodes(table.mask_of_rows(with_jobs), with_jobs)
    for check in filters_at(Level.INTERFERENCE):
        for failure in check(context, nodes):
            feasible.reject(Level.INTERFERENCE, failure._replace(nodes=failure.nodes & nodes.mask))
            left = feasible.mask & nodes.mask
            nodes = Nodes(left, {row: with_jobs[row] for row in np.flatnonzero(left).tolist()})
