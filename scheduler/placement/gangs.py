"""Place a gang whole or not at all: check that it is complete, try a few layouts, and keep the best."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from rlsched.common.objects.membership import MAX_GANG_SIZE
from rlsched.common.objects.values import NamespacedName, ObjectKey, Pod
from rlsched.predictor.arrays import Floats
from rlsched.predictor.sharing.delay import delayed

from .cluster import Cluster
from .decide import evaluate_on
from .decision import Decision, Level, Rejection
from .gang_domains import offers_in_each_domain
from .gang_layout import Layout, LayoutSearch
from .node_predictor import NodePredictor
from .quorum import gang_size, quorum_of
from .traffic import lacks_roles
from .yield_gain import too_little_gain_rule, waiting_would_help


@dataclass(frozen=True)
class GangPlan:
    """A GangPlan has a decision for each pending member. Either enough of them have a node, or none has.

    They are in the order in which the nodes were chosen.
    """

    decisions: Mapping[ObjectKey, Decision]

    @property
    def placed(self) -> list[Decision]:
        """Return the decisions of the members that have a node."""
        return [decision for decision in self.decisions.values() if decision.candidates]


def plan_gang(
    gang: NamespacedName,
    pending: Sequence[Pod],
    cluster: Cluster,
    predictor: NodePredictor,
    *,
    not_ready: Sequence[Pod] = (),
    offered: Mapping[ObjectKey, Collection[str]] | None = None,
    accepted: Mapping[ObjectKey, str] | None = None,
    drain_cost: Floats | None = None,
) -> GangPlan:
    """Choose nodes for a gang's pending members. The cluster is not changed.

    Members that have a node already count towards the gang's size. Those `not_ready` exist, but cannot be
    planned yet. `offered` limits some members to certain nodes, and `accepted` has the nodes that
    kube-scheduler has accepted for some already.
    """
    if not pending:
        return GangPlan({})
    size = gang_size(gang, pending, cluster)
    if size is None:
        obstacle = f"the gang {gang.name} has no size: give it rlsched.io/gang-size, or create its PodGroup"
        return _blocked(pending, obstacle)
    if size > MAX_GANG_SIZE:
        return _blocked(pending, f"the gang {gang.name} has a size above the limit of {MAX_GANG_SIZE:,}")
    running = [member.pod for member in cluster.gang_members(gang)]
    quorum = quorum_of(gang, size, [*pending, *not_ready], cluster)
    if len(pending) < quorum.members:
        return _blocked(pending, f"the gang {gang.name} waits for all {size} of its pods")
    if task := quorum.lacking_task(pending):
        return _blocked(pending, f"the gang {gang.name} waits for pods of its task {task}")

    offered = offered or {}
    accepted = accepted or {}
    label = cluster.topology_key_of(pending[0])
    choices = [offered]
    if label:
        choices = offers_in_each_domain(label, pending, cluster, offered, accepted, drain_cost)
    searches = (
        LayoutSearch(gang, pending, quorum, cluster, predictor, offers, accepted, drain_cost)
        for offers in choices
    )
    best = max((layout for search in searches for layout in search.layouts()), key=lambda each: each.merit)
    if best.failure:
        return _does_not_fit(gang, pending, best.failure, best.merit.placed, label)
    if not running and not accepted and _adds_too_little(best, cluster):
        return _better_later(gang, pending, best, cluster.settings.least_gain)

    note = f"placed with the gang {gang.name}, of size {size}"
    if best.links and best.links.utilisation:
        note += f", which needs its slowest links for {best.links.utilisation:.2f} of the time"
    elif lacks_roles([*pending, *running], cluster):
        note += "; its traffic is not counted, since that needs a learner and an actor: set rlsched.io/role"
    return GangPlan({key: _finalise(each, best, predictor, note) for key, each in best.decisions.items()})


def _adds_too_little(layout: Layout, cluster: Cluster) -> bool:
    """Return whether a gang that starts now adds less than `leastGain`, and would add more if it waited.

    It counts as one job, so its gain is the mean of its members'.
    """
    placed = [decision for decision in layout.decisions.values() if decision.candidates]
    profiled = [each for each in placed if cluster.is_placed_by_use(each.pod)]
    if not profiled:
        return False

    def gain(decision: Decision) -> float:
        candidate = decision.candidates[0]
        retention = candidate.score_parts["retention"] / (cluster.weight_of(decision.pod) or 1)
        return retention - sum(effect.expected_loss for effect in candidate.effects)

    def is_behind_work(decision: Decision) -> bool:
        info = cluster.table.infos[cluster.table.row_of[decision.nodes[0]]]
        return waiting_would_help(info, cluster.pod_info(decision.pod, info.node))

    return fmean(map(gain, profiled)) < cluster.settings.least_gain and any(map(is_behind_work, profiled))


def _blocked(pending: Sequence[Pod], obstacle: str) -> GangPlan:
    return GangPlan({pod.key: Decision(pod, notes=pod.notes, obstacle=obstacle) for pod in pending})


def _does_not_fit(
    gang: NamespacedName, pending: Sequence[Pod], failure: Decision, placed: int, label: str | None
) -> GangPlan:
    """Give every member the rejections of the one that found no node."""
    cause = "; ".join(failure.rules) or "there are no nodes"
    where = f" on nodes with the same {label}" if label else ""
    obstacle = f"the gang {gang.name} does not fit whole{where}: {cause}"
    note = f"after {placed} of the {len(pending)} waiting members, {failure.pod.name} found no node"
    refusal = replace(failure, candidates=(), scores={}, obstacle=obstacle)
    return GangPlan({pod.key: replace(refusal, pod=pod, notes=(note, *pod.notes)) for pod in pending})


def _better_later(
    gang: NamespacedName, pending: Sequence[Pod], layout: Layout, least_gain: float
) -> GangPlan:
    nodes = sorted({node for decision in layout.decisions.values() for node in decision.nodes})
    rejection = Rejection(Level.INTERFERENCE, too_little_gain_rule(least_gain), nodes)
    obstacle = f"the gang {gang.name} waits for other work to end: {rejection.rule}"
    return GangPlan(
        {
            pod.key: Decision(pod, rejections=[rejection], notes=pod.notes, obstacle=obstacle)
            for pod in pending
        }
    )


def _finalise(decision: Decision, layout: Layout, predictor: NodePredictor, note: str) -> Decision:
    """Predict a member again beside those that were placed after it, and with the gang's time on links."""
    if not decision.candidates:
        return decision
    pod = decision.pod
    candidate = decision.candidates[0]
    prediction = candidate.prediction
    cluster = layout.cluster
    members_there = sum(other.gang == pod.gang for other in cluster.pods_on(candidate.node).values())
    if members_there > 1:
        cluster.remove_pod(pod.key, candidate.node)
        prediction = evaluate_on(pod, candidate.node, cluster, predictor).candidates[0].prediction
        cluster.add_pod(pod, candidate.node)
    if layout.links:
        prediction = delayed(prediction, layout.links.delay(prediction.retention))
    candidate = replace(candidate, prediction=prediction)
    return replace(decision, candidates=(candidate,), notes=(note, *decision.notes))
