"""Small builders of Kubernetes objects. The profiles are real ones, from the shipped corpus."""

from datetime import UTC, datetime, timedelta
from functools import cache

import yaml

from rlsched.predictor.measured.corpus_file import DEFAULT_CORPUS, read_corpus

_JOBS = {
    "spinning": "sac-hopper-2t",
    "passive": "sac-walker-2t-passive",
    "busy": "td3-halfcheetah",
    "waiting": "dqn-acrobot-simulator",
}


@cache
def shipped_corpus():
    return read_corpus(DEFAULT_CORPUS)


def profile(name, like=None, **threads):
    body = shipped_corpus().described[_JOBS[like or name]].profile.to_dict()
    body["metadata"] = {"name": name}
    body["spec"]["threads"] |= threads
    return body


def profiles():
    return [profile(name) for name in _JOBS]


def node(name, cpu=2, memory="16Gi", labels=None, extra=None, **spec):
    room = {"cpu": str(cpu), "memory": memory, "pods": "110", **(extra or {})}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels or {}},
        "spec": spec,
        "status": {"allocatable": room, "capacity": room},
    }


def container(name="main", limits=None, env=None, **requests):
    variables = [{"name": key, "value": value} for key, value in (env or {}).items()]
    resources = {"requests": requests, "limits": limits or {}}
    return {"name": name, "image": "rl", "env": variables, "resources": resources}


def pod(name, job=None, cpu="500m", on=None, floor=None, metadata=None, **spec):
    annotations = {
        "rlsched.io/profile": job,
        "rlsched.io/min-retention": None if floor is None else str(floor),
    }
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name,
            "annotations": {key: value for key, value in annotations.items() if value is not None},
            **(metadata or {}),
        },
        "spec": {"containers": [container(cpu=cpu)], **({"nodeName": on} if on else {}), **spec},
    }


def marked(body, labels=None, annotations=None):
    metadata = body["metadata"]
    metadata["labels"] = metadata.get("labels", {}) | (labels or {})
    metadata["annotations"] = metadata.get("annotations", {}) | (annotations or {})
    return body


def gpu_node(name, count=1, mebibytes=16_384, replicas=1, model="Tesla-V100", cpu=64, **options):
    """As NVIDIA's plugin and feature discovery describe it."""
    facts = {"count": count, "memory": mebibytes, "replicas": replicas, "product": model}
    labels = {f"nvidia.com/gpu.{key}": str(value) for key, value in facts.items() if value is not None}
    room = {"nvidia.com/gpu": str(count * replicas)}
    return node(name, cpu, "512Gi", labels | options.pop("labels", {}), room, **options)


def gpu_pod(name, memory=None, job=None, gpus=1, **options):
    main = container(limits={"nvidia.com/gpu": str(gpus)}, cpu="100m")
    body = pod(name, job, containers=[main], **options)
    return marked(body, annotations={"rlsched.io/gpu-memory": memory} if memory else {})


def in_gang(body, gang, size, role=None):
    labels = {"rlsched.io/gang": gang} | ({"rlsched.io/role": role} if role else {})
    return marked(body, labels, {"rlsched.io/gang-size": str(size)})


def node_load(name, cores, age_s=0, **spec):
    observed = (datetime.now(UTC) - timedelta(seconds=age_s)).isoformat()
    return {
        "apiVersion": "rlsched.io/v1",
        "kind": "NodeLoad",
        "metadata": {"name": name},
        "spec": {"observedAt": observed, "cpuCores": cores, **spec},
    }


def workload(kind, name, template, **spec):
    template = {"metadata": {"annotations": template["metadata"]["annotations"]}, "spec": template["spec"]}
    version = "batch/v1" if kind == "Job" else "apps/v1"
    return {
        "apiVersion": version,
        "kind": kind,
        "metadata": {"name": name},
        "spec": {"template": template, **spec},
    }


def write(path, *objects):
    path.write_text(yaml.safe_dump_all(objects))
    return path
