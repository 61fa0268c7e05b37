"""Show autoscalers the demand that they cannot see, by a placeholder pod for each pod that needs a new node.

The Cluster Autoscaler and Karpenter act on any pod whose condition says that it is unschedulable, if their
own simulation finds no node for it. A placeholder gets that condition from here, and its anti-affinity rules
out every node that has a job. Karpenter would ignore a pod that ruled nodes out by their names. No scheduler
serves a placeholder, so it never runs and takes no room.
"""

import logging
from itertools import product

from rlsched.common.files.documents import Json
from rlsched.common.formatting import timestamp
from rlsched.common.kube.client import ApiError, KubeClient
from rlsched.common.kube.paths import collection_path, pod_path
from rlsched.common.objects.raw import key_of, part_of
from rlsched.common.objects.values import HOSTNAME, ObjectKey

from ..core.events import EventRecorder, PodEvent
from ..core.unmet_demand import Demand, UnmetDemand
from .volumes import volume_terms

NO_SCHEDULER = "rlsched-placeholder"
_WRITES_AT_A_TIME = 10
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_log = logging.getLogger(__name__)


class Placeholders:
    """Placeholders keep the pods of one namespace in step with the unmet demand."""

    def __init__(self, api: KubeClient, demand: UnmetDemand, events: EventRecorder, namespace: str) -> None:
        self.count = 0
        self._api = api
        self._demand = demand
        self._events = events
        self._namespace = namespace
        self._path = collection_path("/api/v1", "pods", namespace)

    def update(self) -> None:
        """Delete the placeholders whose pods no longer wait, and make some that are missing."""
        wanted = {f"for-{each.pod.uid}": each for each in self._demand.current()}
        listed = self._api.items(self._path, f"spec.schedulerName={NO_SCHEDULER}")
        existing = {key_of(body).name: body for body in listed}
        self.count = len(existing)
        unwanted = existing.keys() - wanted.keys()
        for name in sorted(unwanted)[:_WRITES_AT_A_TIME]:
            self._api.call("DELETE", f"{self._path}/{name}")
        if len(unwanted) > _WRITES_AT_A_TIME:  # The cap counts those too.
            return
        unannounced = [
            name for name in wanted if not part_of(existing.get(name, {}), "status").get("conditions")
        ]
        for name in unannounced[:_WRITES_AT_A_TIME]:
            demand = wanted[name]
            try:
                if name in existing or self._create(name, demand):
                    self._announce(name, demand)
            except ApiError as error:
                _log.warning(
                    "no node can be asked for %s/%s: %s", demand.pod.namespace, demand.pod.name, error
                )
                self._demand.put_off(demand.pod.gang_or_key)

    def _create(self, name: str, demand: Demand) -> bool:
        """Make a placeholder, unless the pod's volumes tie it to a node that exists."""
        waiting = self._api.call("GET", pod_path(demand.pod.key))
        of_volumes = volume_terms(self._api, waiting)
        terms = [term for terms in of_volumes for term in terms]
        keys = {each.get("key") for term in terms for each in term.get("matchExpressions") or ()}
        if HOSTNAME in keys or any(term.get("matchFields") for term in terms):
            self._demand.put_off(demand.pod.gang_or_key)
            return False
        self._api.call("POST", self._path, _placeholder(name, demand, part_of(waiting, "spec"), of_volumes))
        return True

    def _announce(self, name: str, demand: Demand) -> None:
        condition = {
            "type": "PodScheduled",
            "status": "False",
            "reason": "Unschedulable",
            "message": "It stands for a pod that would be too slow on any node that there is.",
            "lastTransitionTime": timestamp(),
        }
        path = f"{pod_path(ObjectKey(self._namespace, name))}/status"
        self._api.call("PATCH", path, {"status": {"conditions": [condition]}})
        message = (
            f"a new node would let the pod start, so {self._namespace}/{name} asks the autoscaler for one"
        )
        self._events.record(PodEvent(demand.pod.key, "NodeRequested", message, is_warning=False))


def _placeholder(name: str, demand: Demand, spec: Json, of_volumes: list[list[Json]]) -> Json:
    needs = {
        key: f"{amount}m" if key == "cpu" else str(amount) for key, amount in demand.needs.items() if amount
    }
    away_from_jobs = {
        "topologyKey": HOSTNAME,
        "namespaces": list(demand.busy_namespaces),
        "labelSelector": {  # All pods lack this label but those of DaemonSets.
            "matchExpressions": [{"key": "pod-template-generation", "operator": "DoesNotExist"}]
        },
    }
    affinity: Json = {"podAntiAffinity": {_REQUIRED: [away_from_jobs]}}
    own_terms = part_of(part_of(part_of(spec, "affinity"), "nodeAffinity"), _REQUIRED).get(
        "nodeSelectorTerms"
    )
    if all_terms := [*filter(None, [own_terms]), *of_volumes]:
        # A node must match one term of each list, and so all that one of their combinations asks.
        combined = [
            {"matchExpressions": [each for term in terms for each in term.get("matchExpressions") or ()]}
            for terms in product(*all_terms)
        ]
        affinity["nodeAffinity"] = {_REQUIRED: {"nodeSelectorTerms": combined}}
    container = {
        "name": "never-runs",
        "image": "registry.k8s.io/pause:3.10",
        "resources": {"requests": needs, "limits": needs},
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name},
        "spec": {
            "schedulerName": NO_SCHEDULER,
            "containers": [container],
            "nodeSelector": spec.get("nodeSelector"),
            "tolerations": spec.get("tolerations"),
            "affinity": affinity,
            "automountServiceAccountToken": False,
            "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        },
    }
