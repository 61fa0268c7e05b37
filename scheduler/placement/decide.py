"""Place one pod: filter the nodes level by level, and score those that pass.

The extender, REST, `place`, `run` and `simulate` all decide through this module.
"""

from collections.abc import Collection, Mapping, Sequence
from heapq import nsmallest

import numpy as np

from rlsched.common.objects.values import Pod
from rlsched.predictor.arrays import Floats

from .cluster import Cluster
from .context import Context, GangContext
from .decision import Candidate, Decision, Level, NeighbourEffect, Rejection
from .feasible import FeasibleNodes, Nodes
from .filters import filters_at, run_filters
from .node_prediction import NodePrediction
from .node_predictor import NodePredictor
from .notes import node_notes, pod_notes
from .scores import Expected, NodeScores
from .shortlist import predict_and_filter

MAX_CANDIDATES = 3  # for a pod with soft preferences, among which kube-scheduler then chooses
_MANY_NODES = 256


def decide(
    pod: Pod,
    cluster: Cluster,
    predictor: NodePredictor,
    offered: Collection[str] | None = None,
    *,
    gang: GangContext | None = None,
    drain_cost: Floats | None = None,
) -> Decision:
    """Choose the best nodes for a pod, among those `offered` or else all. The cluster is not changed."""
    context = Context(pod, cluster, gang, drain_cost)

    # Looking up thousands of offered names costs more than the decision. As a rule, kube-scheduler offers
    # every node that fits, so decide among all nodes first. If the best were offered, that is the answer.
    if offered is not None and len(offered) > _MANY_NODES and not cluster.left_to_kube_scheduler(pod):
        feasible = fitting_nodes(context)
        if np.count_nonzero(feasible.mask) <= len(offered):
            decision = _choose(context, predictor, feasible)
            if decision.candidates and all(node in offered for node in decision.nodes):
                return decision

    feasible = fitting_nodes(context, offered)
    return _choose(context, predictor, feasible)


def fitting_nodes(context: Context, offered: Collection[str] | None = None) -> FeasibleNodes:
    """Run the first two levels of filters, which find the nodes that allow the pod and have room for it."""
    table = context.table
    if offered is None:
        feasible = FeasibleNodes(table, np.ones(len(table), dtype=bool))
    else:
        feasible = FeasibleNodes(table, table.mask_of_names(offered))
        if np.count_nonzero(feasible.mask) < len(offered):
            unknown = [name for name in dict.fromkeys(offered) if name not in table.row_of]
            if unknown:
                feasible.rejections.append(_reject_unknown(unknown))
    run_filters(Level.CONSTRAINTS, context, feasible)
    run_filters(Level.RESOURCES, context, feasible)
    return feasible


def _choose(context: Context, predictor: NodePredictor, feasible: FeasibleNodes) -> Decision:
    """Run the remaining levels of filters on the nodes that fit, and rank those that pass."""
    wanted = MAX_CANDIDATES if context.pod.has_soft_preferences else 1
    run_filters(Level.GANG, context, feasible)
    passed = _avoidance_and_interference(context, predictor, feasible, wanted)

    candidates: tuple[Candidate, ...] = ()
    totals: dict[int, float] = {}
    if passed:
        scores = _score(context, {row: feasible.predictions[row] for row in passed})
        totals = dict(zip(passed, scores.totals[passed].tolist(), strict=True))
        # Rounding keeps floating-point error from settling a tie, which goes to the first name.
        best = nsmallest(wanted, passed, key=lambda row: (-round(totals[row], 9), row))
        candidates = tuple(_candidate(context, scores, row, feasible.predictions[row]) for row in best)
    return Decision(
        context.pod,
        candidates,
        scores={context.table.nodes[row].name: total for row, total in totals.items()},
        rejections=feasible.rejections,
        notes=_notes(context, feasible.predictions),
        unpredicted=int(np.count_nonzero(feasible.mask)) - len(passed),
        is_guess=context.cluster.counts_as_busy(context.pod),
    )


def _avoidance_and_interference(
    context: Context, predictor: NodePredictor, feasible: FeasibleNodes, wanted: int
) -> list[int]:
    """Return rows that pass the last two levels. Nodes to avoid are predicted only if no other passes."""
    avoided = [each for check in filters_at(Level.AVOIDANCE) for each in check(context, Nodes(feasible.mask))]
    if avoided:
        preferred = feasible.mask & ~np.any([failure.nodes for failure in avoided], axis=0)
        passed = predict_and_filter(context, predictor, feasible, preferred, wanted)
        if passed:
            for failure in avoided:
                feasible.reject(Level.AVOIDANCE, failure)
            return passed
    return predict_and_filter(context, predictor, feasible, feasible.mask, wanted)


def _score(context: Context, predictions: Mapping[int, NodePrediction]) -> NodeScores:
    """Run the scores on the model's predictions. The result means something only for those rows."""
    rows = list(predictions)
    retention = np.zeros(len(context.table))
    retention[rows] = [each.expected_retention for each in predictions.values()]
    yield_loss = np.zeros(len(context.table))
    yield_loss[rows] = [each.yield_loss for each in predictions.values()]
    return NodeScores(context, Expected(context.table.mask_of_rows(rows), retention, yield_loss, predictions))


def _candidate(context: Context, scores: NodeScores, row: int, prediction: NodePrediction) -> Candidate:
    info = context.table.infos[row]
    changes = zip(info.pods, prediction.before, prediction.after, prediction.expected_losses, strict=True)
    effects = tuple(
        NeighbourEffect(neighbour.pod, neighbour.floor, before, after, loss)
        for neighbour, before, after, loss in changes
        if neighbour.pod and neighbour.pod.is_workload
    )
    notes = tuple(node_notes(context.pod, info.node, context.cluster))
    return Candidate(info.node.name, prediction.pod, effects, scores.parts(row), notes)


def _notes(context: Context, predictions: Mapping[int, NodePrediction]) -> tuple[str, ...]:
    fallback_causes = dict.fromkeys(each.fallback_cause for each in predictions.values())
    return (*pod_notes(context.pod, context.cluster), *filter(None, fallback_causes))


def _reject_unknown(names: Sequence[str]) -> Rejection:
    return Rejection(Level.CONSTRAINTS, "node is unknown to rlsched", names, eviction_could_help=False)


def evaluate_on(pod: Pod, node: str, cluster: Cluster, predictor: NodePredictor) -> Decision:
    """Predict and score a pod on one node, whatever the filters would say. It must not be there already."""
    context = Context(pod, cluster)
    row = context.table.row_of.get(node)
    if row is None:
        return Decision(pod, rejections=[_reject_unknown([node])], notes=_notes(context, {}))
    predictions = predictor.predict(pod, cluster, [row])
    candidate = _candidate(context, _score(context, predictions), row, predictions[row])
    notes = _notes(context, predictions)
    is_guess = cluster.counts_as_busy(pod)
    return Decision(pod, (candidate,), {node: candidate.score}, notes=notes, is_guess=is_guess)
