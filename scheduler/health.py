"""Tell from the API server alone whether rlsched's scheduler, webhook and agents are at work."""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from rlsched.common.kube.client import ApiError, KubeClient
from rlsched.common.kube.paths import collection_path
from rlsched.common.objects.annotations import MANAGED, TUNED
from rlsched.common.objects.raw import part_of
from rlsched.common.objects.values import SCHEDULER_NAME

_LEASES = "/apis/coordination.k8s.io/v1/leases"
_WEBHOOKS = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"
_STALE_S = 60.0  # A Lease is renewed every few seconds, but two machines' clocks may differ.
# It passes the strictest of the Pod Security Standards.
_PROBE_SPEC = {
    "automountServiceAccountToken": False,
    "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
    "containers": [
        {
            "name": "probe",
            "image": "none",
            "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        }
    ],
}


@dataclass(frozen=True)
class Health:
    """Health describes rlsched's own parts. A field is None if the user may not find it out."""

    scheduler_runs: bool | None
    service_is_unreachable: bool  # kube-scheduler says so of a pod that waits
    webhook_is_installed: bool | None
    webhook_answers: bool | None
    reporting_agents: int | None
    nodes: int | None


def scheduler_runs(api: KubeClient, *, has_bound_pods: bool) -> bool | None:
    """Return whether a kube-scheduler of ours has renewed its Lease lately, in whichever namespace."""
    try:
        leases = [part_of(each, "spec") for each in api.items(_LEASES, f"metadata.name={SCHEDULER_NAME}")]
    except ApiError:
        return None
    if has_bound_pods and not leases:  # It may run without leader election.
        return None
    renewed = [each["renewTime"] for each in leases if each.get("holderIdentity") and each.get("renewTime")]
    return any(time.time() - datetime.fromisoformat(at).timestamp() < _STALE_S for at in renewed)


def service_is_unreachable(reasons_to_wait: Iterable[str]) -> bool:
    """Return whether kube-scheduler gives a failed call to the service as any pod's reason to wait."""
    return any('/extender/filter": ' in reason for reason in reasons_to_wait)


def webhook_is_installed(api: KubeClient) -> bool | None:
    """Return whether the API server has been told of rlsched's webhook."""
    try:
        webhooks = [each for body in api.items(_WEBHOOKS) for each in body.get("webhooks") or ()]
    except ApiError:
        return None
    return any(each["name"].endswith("rlsched.io") for each in webhooks)


def webhook_answers(api: KubeClient, namespace: str) -> bool | None:
    """Return whether a managed pod would get its thread settings. It is a dry run, so no pod is made."""
    metadata = {"generateName": "rlsched-probe-", "labels": {MANAGED: "true"}}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": _PROBE_SPEC}
    try:
        admitted = api.call("POST", collection_path("/api/v1", "pods", namespace), pod, {"dryRun": "All"}, 35)
    except ApiError:
        return None
    return TUNED in part_of(admitted["metadata"], "annotations")
