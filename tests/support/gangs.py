"""Builders of gangs with the rules that bind their members, and of the devices that they claim."""

from contextlib import contextmanager

import pytest

from .control_plane import VERSION
from .objects import container, in_gang, marked, node, pod
from .processes import running

HOSTNAME = "kubernetes.io/hostname"
RACK = "example.com/rack"
DRIVER = "gpu.example.com"
HAS_CLAIMS = not VERSION or VERSION >= "1.34"
needs_claims = pytest.mark.skipif(not HAS_CLAIMS, reason="resource claims are stable from Kubernetes 1.34")
_RESOURCES = "/apis/resource.k8s.io/v1"
_CLAIMS = f"{_RESOURCES}/namespaces/default/resourceclaims"


def host(name, cpu=4, rack=None, **labels):
    return node(name, cpu, labels={HOSTNAME: name, **({RACK: rack} if rack else {}), **labels})


def member(name, gang, size, cpu="1", role=None, port=None, **spec):
    main = container(cpu=cpu) | {"ports": [{"containerPort": port, "hostPort": port}] if port else []}
    return in_gang(pod(name, containers=[main], schedulerName="rlsched", **spec), gang, size, role)


def members(gang, size, **options):
    return [member(f"{gang}{index}", gang, size, **options) for index in range(size)]


def _term(key, labels):
    return {"topologyKey": key, "labelSelector": {"matchLabels": labels}}


def near(key, labels):
    return {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [_term(key, labels)]}}


def apart(key, labels):
    return {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [_term(key, labels)]}}


def spread(key, labels):
    return [_term(key, labels) | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}]


def of_gang(gang, role=None):
    return {"rlsched.io/gang": gang} | ({"rlsched.io/role": role} if role else {})


def owned(body, kind="ReplicaSet", version="apps/v1"):
    owner = {"apiVersion": version, "kind": kind, "name": "owner", "uid": "1", "controller": True}
    marked(body)["metadata"]["ownerReferences"] = [owner]
    return body


def post(plane, path, body):
    answer = plane.http.post(path, json=body)
    assert answer.is_success, answer.text
    return answer.json()


def add_devices(plane, count_by_node, **class_spec):
    spec = {"selectors": [{"cel": {"expression": f'device.driver == "{DRIVER}"'}}], **class_spec}
    post(plane, f"{_RESOURCES}/deviceclasses", {"metadata": {"name": "gpu"}, "spec": spec})
    for name, count in count_by_node.items():
        pool = {"name": name, "generation": 1, "resourceSliceCount": 1}
        devices = [{"name": f"gpu-{index}"} for index in range(count)]
        spec = {"driver": DRIVER, "nodeName": name, "pool": pool, "devices": devices}
        post(plane, f"{_RESOURCES}/resourceslices", {"metadata": {"name": name}, "spec": spec})


def with_claim(plane, body, count=1):
    name = body["metadata"]["name"]
    request = {"name": "gpu", "exactly": {"deviceClassName": "gpu", "count": count}}
    post(plane, _CLAIMS, {"metadata": {"name": name}, "spec": {"devices": {"requests": [request]}}})
    body["spec"]["resourceClaims"] = [{"name": "gpu", "resourceClaimName": name}]
    return body


def allocated_claims(plane):
    claims = plane.http.get(_CLAIMS).json()["items"]
    return {claim["metadata"]["name"] for claim in claims if claim["status"].get("allocation")}


def delete_claims(plane, *names):
    """These, or all. No controller runs that would take their finalizers off."""
    names = names or [claim["metadata"]["name"] for claim in plane.http.get(_CLAIMS).json()["items"]]
    headers = {"Content-Type": "application/merge-patch+json"}
    for name in names:
        plane.http.delete(f"{_CLAIMS}/{name}")
        plane.http.patch(f"{_CLAIMS}/{name}", json={"metadata": {"finalizers": None}}, headers=headers)


def delete_devices(plane):
    if HAS_CLAIMS:
        delete_claims(plane)
        for plural in ("resourceslices", "deviceclasses"):
            plane.http.delete(f"{_RESOURCES}/{plural}").raise_for_status()


@contextmanager
def controllers(plane, *names):
    """Kubernetes' own controllers of these names."""
    program = plane.programs["kube-scheduler"].replace("kube-scheduler", "kube-controller-manager")
    flags = [f"--kubeconfig={plane.kubeconfig}", "--leader-elect=false", "--secure-port=0"]
    with running([program, *flags, f"--controllers={','.join(names)}"], plane.folder / "controllers.log"):
        yield
