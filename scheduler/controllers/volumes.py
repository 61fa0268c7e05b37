"""Read where a pod's volumes allow it to run."""

from rlsched.common.files.documents import Json
from rlsched.common.kube.client import KubeClient
from rlsched.common.kube.paths import object_path
from rlsched.common.objects.raw import part_of


def volume_terms(api: KubeClient, pod: Json) -> list[list[Json]]:
    """Return the node selector terms of each of a pod's bound volumes that has any. Raise ApiError if not."""
    found = []
    for volume in part_of(pod, "spec").get("volumes") or ():
        name = part_of(volume, "persistentVolumeClaim").get("claimName")
        if not name:
            continue
        claim = api.call(
            "GET", object_path("/api/v1", "persistentvolumeclaims", pod["metadata"]["namespace"], name)
        )
        if bound_to := part_of(claim, "spec").get("volumeName"):
            spec = part_of(api.call("GET", f"/api/v1/persistentvolumes/{bound_to}"), "spec")
            if terms := part_of(part_of(spec, "nodeAffinity"), "required").get("nodeSelectorTerms"):
                found.append(terms)
    return found
