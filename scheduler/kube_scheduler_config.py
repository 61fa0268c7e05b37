"""Generate the configuration of the kube-scheduler that calls our extender."""

from pathlib import Path
from urllib.parse import urlsplit

from rlsched.common.errors import InputError
from rlsched.common.files.documents import Json
from rlsched.common.objects.values import SCHEDULER_NAME

HTTP_TIMEOUT_S = 420  # One limit covers all verbs, and a bind stays open until the pod's whole gang has come.


def scheduler_configuration(url: str, kubeconfig: Path | None) -> Json:
    """Return the KubeSchedulerConfiguration for a kube-scheduler that calls the service at `url`."""
    if not _is_service_url(url):
        raise InputError(f"--url: expected the service's root, such as http://127.0.0.1:8000, found {url!r}")
    connection: Json = {"qps": 200, "burst": 400}
    if kubeconfig:
        connection["kubeconfig"] = str(kubeconfig.absolute())
    return {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": connection,
        # It needs a Lease of its own, or it would contend with the cluster's default scheduler.
        "leaderElection": {
            "leaderElect": True,
            "resourceName": SCHEDULER_NAME,
            "resourceNamespace": "kube-system",
        },
        # By default the extender sees a sample of the nodes, and if it rejects those, no others are tried.
        "percentageOfNodesToScore": 100,
        "profiles": [{"schedulerName": SCHEDULER_NAME}],
        # `enableHTTPS` stays unset: with no CA it turns verification off, and the URL sets the scheme anyway.
        "extenders": [
            {
                "urlPrefix": url.rstrip("/").removesuffix("/extender") + "/extender",
                "filterVerb": "filter",
                "prioritizeVerb": "prioritize",
                "bindVerb": "bind",
                "preemptVerb": "preempt",
                "weight": 1,
                "httpTimeout": f"{HTTP_TIMEOUT_S}s",
                "nodeCacheCapable": True,
                "ignorable": False,
            }
        ],
    }


def _is_service_url(url: str) -> bool:
    """Say whether this is an HTTP or HTTPS URL to which a verb's path can be appended."""
    try:
        parts = urlsplit(url)
        port = parts.port
    except ValueError:
        return False
    if parts.scheme not in ("http", "https") or not parts.hostname or port == 0:
        return False
    has_whitespace = any(character.isspace() for character in url)
    return not (parts.query or parts.fragment or has_whitespace)
