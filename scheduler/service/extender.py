"""The extender's verbs: pass each of kube-scheduler's requests to the scheduling cycle, and answer it."""

import json
import logging
import math
from collections.abc import Sequence
from concurrent.futures import Future
from typing import NamedTuple

from rlsched.common.errors import InputError
from rlsched.common.files.documents import Json
from rlsched.common.kube.client import ApiError
from rlsched.common.objects.annotations import DECISION, KEEP_NODE, RETENTION
from rlsched.common.objects.pods import parse_pod
from rlsched.common.objects.raw import key_of, version_of
from rlsched.common.objects.values import ObjectKey, Pod

from ..core.attempts import BindRefused
from ..core.cycle import NotAssumed, SchedulingCycle, why_refused
from ..placement.decision import Decision, Rejection
from ..placement.explain import summarise
from .backend import Backend
from .messages import BindingArgs, ExtenderArgs, PreemptionArgs
from .metrics import Metrics

_MAX_SCORE = 10
_POINTS_PER_YIELD = 20
# kube-scheduler reads the reasons only if no node passes. Past this many nodes, they are sent only then.
_ALWAYS_EXPLAINED = 256
_log = logging.getLogger(__name__)


class WaitingBind(NamedTuple):
    """A WaitingBind is a bind call that stays open, and holds no thread, until its permit is settled."""

    args: BindingArgs
    permit: Future[Decision]


class Extender:
    """An Extender has a method for each verb of kube-scheduler's extender protocol."""

    def __init__(self, cycle: SchedulingCycle, backend: Backend, metrics: Metrics) -> None:
        self._cycle = cycle
        self._backend = backend
        self._metrics = metrics

    def filter(self, args: ExtenderArgs) -> Json:
        """Pass only the best node or few, and hold them, since no verb tells us the choice in time."""
        if cause := self._backend.why_not_active():
            self._metrics.filters.labels("error").inc()
            return {"Error": f"rlsched: {cause}"}  # An error is retried with backoff, and a rejection is not.
        try:
            pod = self._parse_pod(args.pod)
            decision, passed = self._cycle.filter(pod, args.offered)
        except InputError as error:
            self._metrics.filters.labels("unplaced").inc()
            return _filter_reply(args, [], (), obstacle=str(error))
        self._metrics.filters.labels("placed" if passed else "unplaced").inc()
        return _filter_reply(args, passed, decision.rejections, decision.obstacle)

    def prioritize(self, args: ExtenderArgs) -> list[Json]:
        """Take a point off for each 0.05 of yield below the best, which leaves near ties to preferences."""
        try:
            scores = self._cycle.scores(self._parse_pod(args.pod), args.offered)
        except InputError:
            scores = {}
        best = max(scores.values(), default=0)
        points = {}
        for node, score in scores.items():
            points_lost = math.ceil(round((best - score) * _POINTS_PER_YIELD, 6))
            points[node] = max(1, _MAX_SCORE - points_lost)
        return [{"Host": node, "Score": points.get(node, 0)} for node in args.offered]

    def preempt(self, args: PreemptionArgs) -> Json:
        """Drop the nodes that we would reject even without their victims, so that none is evicted in vain."""
        try:
            pod = self._parse_pod(args.pod)
        except InputError:
            return {"NodeNameToMetaVictims": {}}
        if self._backend.why_not_active():
            return {"NodeNameToMetaVictims": {}}
        # From Kubernetes 1.38, a node that only we rejected is proposed with no victims. We add none.
        candidates = args.node_name_to_meta_victims or args.node_name_to_victims
        proposed = {node: victims for node, victims in candidates.items() if victims and victims.pods}
        if not proposed:
            return {"NodeNameToMetaVictims": {}}
        result = self._cycle.preempt(pod, {node: victims.uids for node, victims in proposed.items()})
        accepted = {
            node: {
                "Pods": [{"UID": uid} for uid in proposed[node].uids],
                "NumPDBViolations": proposed[node].num_pdb_violations,
            }
            for node in result.nodes
        }
        return {"NodeNameToMetaVictims": accepted}

    def bind(self, args: BindingArgs) -> Json | WaitingBind:
        """Turn the pod's hold into a Binding, or return a WaitingBind if it must wait for its gang."""
        key = ObjectKey(args.pod_namespace or "default", args.pod_name, args.pod_uid)
        try:
            if cause := self._backend.why_not_active():
                raise BindRefused(cause)
            try:
                permit = self._cycle.begin_bind(key, args.node)
            except NotAssumed:  # The hold has expired, or the service has restarted since filter.
                permit = self._filter_and_begin_bind(key, args.node)
        except (BindRefused, ApiError, InputError) as error:
            return self._refusal(args, error)
        if permit is None:
            return {"Error": ""}
        waiting = WaitingBind(args, permit)
        return self.finish_bind(waiting) if permit.done() else waiting

    def finish_bind(self, waiting: WaitingBind) -> Json:
        """Answer a bind whose permit has come, or else give it up, since kube-scheduler has gone."""
        if not waiting.permit.done():
            self._cycle.abandon_bind(waiting.permit)
        try:
            self._create_binding(waiting.permit.result())
        except (BindRefused, ApiError) as error:
            return self._refusal(waiting.args, error)
        return {"Error": ""}

    def _refusal(self, args: BindingArgs, error: Exception) -> Json:
        self._metrics.binds.labels("error").inc()
        _log.warning("%s/%s was not bound to %s: %s", args.pod_namespace, args.pod_name, args.node, error)
        return {"Error": _for_event(str(error))}

    def _parse_pod(self, body: Json) -> Pod:
        """Return the request's pod. Raise InputError if it is malformed, or has a broken annotation."""
        pod = self._cycle.queued_pod(key_of(body), version_of(body)) or parse_pod(body, "the pod")
        if pod.problem:
            raise InputError(f"the pod: {pod.problem}")
        return pod

    def _filter_and_begin_bind(self, key: ObjectKey, node: str) -> Future[Decision] | None:
        body = self._backend.fetch_pod(key)
        if body is None:
            raise BindRefused(f"no room is held for this pod on {node}: filter must come first")
        pod = self._parse_pod(body)
        if key.uid and key != pod.key:
            raise BindRefused("the pod was deleted, and another now has its name")
        if pod.gang:  # kube-scheduler's word on one member means nothing without the same for the others.
            raise BindRefused("no room is held for this member of a gang: filter must come first")
        result = self._cycle.filter(pod, [node])
        try:
            return self._cycle.begin_bind(pod.key, node)
        except NotAssumed:
            raise BindRefused(why_refused(result.decision, node)) from None

    def _create_binding(self, decision: Decision) -> None:
        key = decision.pod.key
        node = decision.nodes[0]
        prediction = decision.prediction
        try:
            if cause := self._backend.why_not_active():  # That can change while a bind waits for its gang.
                raise BindRefused(cause)
            annotations = {DECISION: json.dumps(summarise(decision))}
            if prediction:
                annotations[RETENTION] = f"{prediction.retention:.3f}"
            # An autoscaler goes by requests, so to it a node that is full of our pods may seem nearly empty.
            if self._cycle.cache.cluster.settings.scale_up_to_nodes and _needs_its_node(decision.pod):
                annotations |= KEEP_NODE
            self._backend.bind(key, node, annotations)
        except Exception as error:
            was_refused = isinstance(error, ApiError) and error.status is not None and error.status < 500
            self._cycle.end_bind(key, "refused" if was_refused else "unknown", 0)
            raise
        self._cycle.end_bind(key, "bound", self._backend.confirmation_s)
        self._metrics.binds.labels("bound").inc()
        if prediction:
            self._metrics.retention.observe(prediction.retention)
        _log.info("bound %s/%s to %s", key.namespace, key.name, node)


def _needs_its_node(pod: Pod) -> bool:
    return (pod.will_end or pod.profile is not None) and not pod.instructs_autoscalers


def _filter_reply(
    args: ExtenderArgs, passed: list[str], rejections: Sequence[Rejection], obstacle: str | None
) -> Json:
    """Return the nodes that passed in the form in which they were offered, and a reason for each other."""
    failed: dict[str, str] = {}
    unresolvable: dict[str, str] = {}  # Preemption skips these nodes.
    reply: Json = {
        "Nodes": None,
        "NodeNames": None,
        "Error": "",
        "FailedNodes": failed,
        "FailedAndUnresolvableNodes": unresolvable,
    }
    if args.node_names is None and args.nodes:
        reply["Nodes"] = {"items": [node for node in args.nodes.items if key_of(node).name in passed]}
    else:
        reply["NodeNames"] = passed

    offered = args.offered
    if passed and len(offered) > _ALWAYS_EXPLAINED:
        return reply
    if obstacle:
        unresolvable |= dict.fromkeys(offered, _for_event(obstacle))
        return reply
    unexplained = set(offered).difference(passed)
    for rejection in rejections:
        nodes = [node for node in rejection.nodes if node in unexplained]
        unexplained.difference_update(nodes)
        reasons = failed if rejection.eviction_could_help else unresolvable
        reasons |= dict.fromkeys(nodes, _for_event(rejection.rule))
    outscored = (node for node in offered if node in unexplained)
    failed |= dict.fromkeys(outscored, _for_event("another node is better"))
    return reply


def _for_event(text: str) -> str:
    """Make a text safe for kube-scheduler, which uses it as a format string."""
    return "rlsched: " + text.replace("%", " percent")
