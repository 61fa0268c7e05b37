"""The extender's verbs, from a decoded request to the reply."""

import json
import logging
import math
from collections import OrderedDict
from dataclasses import asdict

from rlsched.profiler.errors import InputError
from rlsched.profiler.files import Json

from ..intake import identity_of
from ..kube.api import ApiError
from ..ledger import HOLD_S, BindRefused, Hold, Ledger
from ..objects.annotations import DECISION, RETENTION
from ..objects.pods import parse_pod
from ..placement.explain import explain
from ..placement.outcome import Rejection
from ..placement.values import Identity, Pod
from .backend import Backend
from .messages import BindingArgs, ExtenderArgs, PreemptionArgs
from .metrics import Metrics

_MAX_SCORE = 10
_REMEMBERED_WARNINGS = 10_000
_log = logging.getLogger(__name__)


class Extender:
    def __init__(self, ledger: Ledger, backend: Backend, metrics: Metrics) -> None:
        self._ledger = ledger
        self._backend = backend
        self._metrics = metrics
        self._warned: OrderedDict[tuple[Identity, str], None] = OrderedDict()

    def filter(self, args: ExtenderArgs) -> Json:
        """Pass the best node alone, and hold it: no verb tells us kube-scheduler's choice in time."""
        if cause := self._backend.why_not_ready():
            self._metrics.filters.labels("error").inc()
            return {"Error": f"rlsched: {cause}"}  # an error is retried with backoff; a rejection is not
        offered = args.offered
        try:
            pod = _sound_pod(args.pod)
        except InputError as error:
            passed: list[str] = []
            rejections = dict.fromkeys(offered, Rejection(str(error), eviction_could_help=False))
        else:
            decision, passed = self._ledger.filter(pod, offered)
            rejections = dict(decision.rejections)
            if cause := self._ledger.why_no_profile(pod):
                self._warn_once(pod, "ProfileNotFound", cause)
            for note in pod.notes:
                self._warn_once(pod, "SettingIgnored", note)
        self._metrics.filters.labels("placed" if passed else "unplaced").inc()

        reply: Json = {"Nodes": None, "NodeNames": None, "Error": ""}
        if args.node_names is None and args.nodes:
            reply["Nodes"] = {"items": [node for node in args.nodes.items if identity_of(node)[1] in passed]}
        else:
            reply["NodeNames"] = passed
        for key, resolvable in (("FailedNodes", True), ("FailedAndUnresolvableNodes", False)):
            reply[key] = {
                node: _for_event(rejection.rule)
                for node, rejection in rejections.items()
                if rejection.eviction_could_help == resolvable
            }
        return reply

    def prioritize(self, args: ExtenderArgs) -> list[Json]:
        """A point for each 0.05 of yield below the best, which leaves near ties to the pod's preferences."""
        try:
            options = self._ledger.rank(_sound_pod(args.pod), args.offered)
        except InputError:
            options = ()
        scores = {
            o.node: max(1, _MAX_SCORE - math.ceil(round((options[0].score - o.score) * 20, 6)))
            for o in options
        }
        return [{"Host": node, "Score": scores.get(node, 0)} for node in args.offered]

    def bind(self, args: BindingArgs) -> Json:
        identity = (args.pod_namespace or "default", args.pod_name, args.pod_uid)
        try:
            if hold := self._claim(identity, args.node):
                self._bind(hold)
        except (BindRefused, ApiError, InputError) as error:
            self._metrics.binds.labels("error").inc()
            _log.warning("%s/%s was not bound to %s: %s", *identity[:2], args.node, error)
            return {"Error": _for_event(str(error))}
        return {"Error": ""}

    def preempt(self, args: PreemptionArgs) -> Json:
        """Drop the nodes that we would reject even with their victims gone, so that nobody dies in vain."""
        kept: Json = {}
        rules: set[str] = set()
        try:
            pod = _sound_pod(args.pod)
        except InputError:
            return {"NodeNameToMetaVictims": kept}
        for node, victims in (args.node_name_to_meta_victims or args.node_name_to_victims).items():
            uids = victims.uids
            absent = {
                pod.identity,
                *(other for other in self._ledger.identities_on(node) if other[2] in uids),
            }
            decision = self._ledger.decide_without(pod, [node], absent)
            rules.update(rejection.rule for rejection in decision.rejections.values())
            if decision.options:
                kept[node] = {
                    "Pods": [{"UID": uid} for uid in uids],
                    "NumPDBViolations": victims.num_pdb_violations,
                }
        if rules and not kept:
            message = f"no pod is preempted, since even with the victims gone: {'; '.join(sorted(rules))}"
            self._warn_once(pod, "PreemptionRefused", message)
        return {"NodeNameToMetaVictims": kept}

    def _claim(self, identity: Identity, node: str) -> Hold | None:
        try:
            return self._ledger.begin_bind(identity, node)
        except LookupError:  # the hold expired, or the service has restarted since filter
            body = self._backend.fetch_pod(identity)
        if body is None:
            raise BindRefused(f"no room is held for this pod on {node}: filter must come first")
        if cause := self._backend.why_not_ready():
            raise BindRefused(cause)
        pod = _sound_pod(body)
        if identity[2] and identity != pod.identity:
            raise BindRefused("the pod was deleted, and another now has its name")
        decision, _ = self._ledger.filter(pod, [node])
        try:
            return self._ledger.begin_bind(pod.identity, node)
        except LookupError:
            rejection = decision.rejections.get(node)
            raise BindRefused(
                f"{node} cannot take the pod: {rejection.rule if rejection else 'it was deleted'}"
            ) from None

    def _bind(self, hold: Hold) -> None:
        identity, option = hold.decision.pod.identity, hold.options[0]
        try:
            self._backend.bind(identity, option.node, _annotations(hold))
        except Exception as error:
            refused = isinstance(error, ApiError) and error.status is not None and error.status < 500
            self._ledger.end_bind(identity, "refused" if refused else "unknown", HOLD_S)
            raise
        self._ledger.end_bind(identity, "bound", self._backend.confirmation_s)
        self._metrics.binds.labels("bound").inc()
        self._metrics.retention.observe(option.outlook.prediction.retention)
        _log.info(
            "bound %s/%s to %s, to keep %.2f", *identity[:2], option.node, option.outlook.prediction.retention
        )

    def _warn_once(self, pod: Pod, reason: str, message: str) -> None:
        if (pod.identity, message) not in self._warned:
            self._warned[pod.identity, message] = None
            if len(self._warned) > _REMEMBERED_WARNINGS:
                self._warned.popitem(last=False)
            self._backend.warn(pod.identity, reason, message)


def _sound_pod(body: Json) -> Pod:
    pod = parse_pod(body, "the pod")
    if pod.problem:
        raise InputError(f"the pod: {pod.problem}")
    return pod


def _annotations(hold: Hold) -> dict[str, str]:
    """Whoever may read this pod need not be allowed to know its neighbours, so they go unnamed."""
    option = hold.options[0]
    placement = asdict(explain(hold.decision, option))
    record = {
        key: placement[key]
        for key in ("retention", "low", "high", "basis", "extrapolated", "score", "turned_away")
    }
    record |= {"neighbours_lose": round(option.outlook.neighbours_lose, 4), "notes": hold.decision.notes}
    return {RETENTION: f"{option.outlook.prediction.retention:.3f}", DECISION: json.dumps(record)}


def _for_event(text: str) -> str:
    """kube-scheduler uses the text as a format string."""
    return "rlsched: " + text.replace("%", " percent")
