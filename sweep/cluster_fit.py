"""Tell the user at once when a submitted job is larger than every node."""

import warnings
from contextlib import suppress

from rlsched.common.errors import InputError
from rlsched.common.files.documents import Json
from rlsched.common.kube.client import ApiError, KubeClient
from rlsched.common.objects.device_classes import (
    DEVICE_CLASSES_PATH,
    IMPLICIT_RESOURCE_PREFIX,
    parse_device_class,
)
from rlsched.common.objects.nodes import parse_node
from rlsched.common.objects.pods import parse_pod


def warn_if_too_large(api: KubeClient, manifest: Json) -> None:
    """Warn if no node could hold a job even when empty. That is no error, since such a node may be added."""
    # Many users may not list nodes, and a node that cannot be read might be the one that fits.
    with suppress(ApiError, InputError):
        requests = parse_pod(manifest["spec"]["template"] | {"metadata": {"name": "job"}}, "the Job").requests
        requests = {name: amount for name, amount in requests.items() if not _has_device_class(api, name)}
        fewest_lacking: list[str] = []
        for body in api.items("/api/v1/nodes"):
            allocatable = parse_node(body, "a node").allocatable
            lacking = [name for name, amount in requests.items() if amount > allocatable.get(name, 0)]
            if not lacking:
                return
            fewest_lacking = min(fewest_lacking or lacking, lacking, key=len)
        if fewest_lacking:
            warnings.warn(
                f"no node has as much {' and '.join(fewest_lacking)} as one job requests, so the jobs will"
                " wait until such a node is added. To lower the request, change it and submit again",
                stacklevel=2,
            )


def _has_device_class(api: KubeClient, resource: str) -> bool:
    """Return whether a DeviceClass may serve a resource, in which case no node need list it."""
    if "/" not in resource:  # Only extended resources can be served.
        return False
    try:
        served = {parse_device_class(body, "a DeviceClass") for body in api.items(DEVICE_CLASSES_PATH)}
    except ApiError as error:
        return error.status != 404  # An older cluster has no DeviceClasses, but this user may not see them.
    return resource in served or resource.startswith(IMPLICIT_RESOURCE_PREFIX)
