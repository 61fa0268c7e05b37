"""The placement function. The extender, REST and `place` all call this one."""

from collections.abc import Iterable, Iterator

from rlsched.predictor.mix import Predictor
from rlsched.profiler.job_profile import THREAD_VARIABLES

from .cluster import Cluster
from .fit import check_fit
from .interference import check_interference, foresee
from .outcome import Decision, Option, Rejection
from .score import score_parts
from .values import Pod

UNKNOWN_NODE = Rejection("node is unknown to rlsched", eviction_could_help=False)


def decide(pod: Pod, cluster: Cluster, predictor: Predictor, among: Iterable[str] | None = None) -> Decision:
    """Filter the nodes, cheapest rule first, and rank those that pass. Nothing is changed."""
    rejections, fitting = {}, []
    for name in cluster.nodes if among is None else dict.fromkeys(among):
        if (node := cluster.nodes.get(name)) is None:
            rejections[name] = UNKNOWN_NODE
        elif rejection := check_fit(pod, node, cluster):
            rejections[name] = rejection
        else:
            fitting.append(node)

    options = []
    for node, outlook in zip(fitting, foresee(pod, fitting, cluster, predictor), strict=True):
        if rejection := check_interference(pod, outlook, cluster):
            rejections[node.name] = rejection
        else:
            options.append(Option(node.name, outlook, score_parts(pod, node, outlook, cluster)))
    options.sort(key=lambda option: (-round(option.score, 9), option.node))
    return Decision(pod, tuple(options), rejections, (*_profile_notes(pod, cluster), *pod.notes))


def describe_bound(pod: Pod, cluster: Cluster, predictor: Predictor) -> Decision:
    """A pod that names its node passes no scheduler's filters, but its speed there can still be predicted."""
    notes = ("spec.nodeName fixes the node, so no filter applies", *_profile_notes(pod, cluster), *pod.notes)
    if (node := cluster.nodes.get(pod.node_name or "")) is None:
        return Decision(pod, (), {pod.node_name or "": UNKNOWN_NODE}, notes)
    (outlook,) = foresee(pod, [node], cluster, predictor)
    return Decision(pod, (Option(node.name, outlook, score_parts(pod, node, outlook, cluster)),), {}, notes)


def _profile_notes(pod: Pod, cluster: Cluster) -> Iterator[str]:
    profile = cluster.profile_of(pod)
    if profile is None:
        yield cluster.why_no_profile(pod) or "the pod has no profile, so it is taken to use its requests"
        return
    for name in THREAD_VARIABLES:
        then, now = profile.thread_environment.get(name), pod.thread_environment.get(name)
        accounted_for = now is not None and name != "OMP_WAIT_POLICY" and profile.traits.heeds_environment
        irrelevant = then is None and profile.traits.pool == 1
        if (then or "").lower() != (now or "").lower() and not accounted_for and not irrelevant:
            yield (
                f"{name} was {then or 'unset'} in the profile but is {now or 'unset'} in the pod's spec;"
                " the prediction is for the job as it was profiled"
            )
