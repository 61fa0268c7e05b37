"""Give back the devices that kube-scheduler allocated to a gang which then did not start."""

import logging
from collections.abc import Sequence

from rlsched.common.kube.client import ApiError, KubeClient
from rlsched.common.kube.paths import object_path
from rlsched.common.objects.raw import part_of
from rlsched.common.objects.values import NamespacedName, Pod

_ALLOCATED_BY_KUBE_SCHEDULER = "resource.kubernetes.io/delete-protection"  # the finalizer that it adds
_log = logging.getLogger(__name__)


def release_devices(api: KubeClient, members: Sequence[Pod]) -> None:
    """Clear the allocation of each claim that only these unbound pods use. Raise ApiError if that fails."""
    uids = {pod.uid for pod in members}
    for namespace, name in {NamespacedName(pod.namespace, claim) for pod in members for claim in pod.claims}:
        path = object_path("/apis/resource.k8s.io/v1", "resourceclaims", namespace, name)
        try:
            _release(api, path, uids)
        except ApiError as error:
            if error.status != 404:
                raise


def _release(api: KubeClient, path: str, uids: set[str]) -> None:
    claim = api.call("GET", path)
    metadata = part_of(claim, "metadata")
    status = part_of(claim, "status")
    users = {user.get("uid") for user in status.get("reservedFor") or ()}
    is_ours = _ALLOCATED_BY_KUBE_SCHEDULER in (metadata.get("finalizers") or ()) and users <= uids
    if not status.get("allocation") or not is_ours:
        return
    # With the version, the API server refuses this if any pod has begun to use the claim meanwhile.
    change = {
        "metadata": {"resourceVersion": metadata["resourceVersion"]},
        "status": {"allocation": None, "reservedFor": None, "devices": None},
    }
    api.call("PATCH", f"{path}/status", change)
    _log.info("released the devices of the claim %s/%s", metadata["namespace"], metadata["name"])
