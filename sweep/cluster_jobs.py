"""Turn a command and its grid into plain batch/v1 Jobs, which survive an eviction."""

import copy
import json
import shlex
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from rlsched.common.command_lines import without_secrets
from rlsched.common.errors import InputError
from rlsched.common.files.documents import Json, read_documents
from rlsched.common.files.schema import Schema
from rlsched.common.objects.annotations import MANAGED, STEPS_REGEX, SWEEP
from rlsched.common.objects.raw import part_of
from rlsched.common.objects.schemas import Metadata
from rlsched.common.objects.values import GPU, SCHEDULER_NAME, is_gpu
from rlsched.common.objects.workloads import read_workloads
from rlsched.scheduler.admission import tune_template

from .specs import JobSpec, digest_of

_NAME_CHARACTERS = 40  # of a Job's name, before its key. Its pods' names must fit in a label.
_SURVIVE_EVICTION = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}
# The API server adds these to a Job, so a template that came from `kubectl get` has them.
_GENERATED_LABELS = {"controller-uid", "job-name"} | {
    f"batch.kubernetes.io/{name}" for name in ("controller-uid", "job-name")
}


class _Policy(Schema):
    rules: tuple[Json, ...] = ()


class JobOptions(NamedTuple):
    """JobOptions hold what `rlsched submit` was told about every Job. None leaves the template's value."""

    template: Path | None
    image: str | None
    cpu: str | None
    memory: str | None
    gpus: int | None
    retries: int | None
    steps_regex: str | None


class ClusterJob(NamedTuple):
    """A ClusterJob is one point of a grid, with the manifest that runs it."""

    key: str  # the same in each submission, until what the job runs has changed
    version: str  # the same for all points of any grid that run one command in one template
    params: dict[str, str]
    command: str  # as a shell would take it, less any secret
    manifest: Json


def read_template(options: JobOptions) -> Json:
    """Return the Job that all of the sweep's are copies of. Raise InputError if it cannot be one."""
    if options.template:
        job = _job_in(options.template)
    elif options.image:
        job = {"metadata": {}, "spec": {"template": {"spec": {"containers": [{"name": "job"}]}}}}
    else:
        raise InputError("give the jobs' image with --image, or a Job to copy with -f")
    spec = job["spec"]
    for generated in ("selector", "manualSelector"):
        spec.pop(generated, None)
    if spec.pop("ttlSecondsAfterFinished", None) is not None:
        warnings.warn(
            "ttlSecondsAfterFinished is left out, since results are read from the pods", stacklevel=2
        )
    if options.retries is not None or spec.get("backoffLimit") is None:
        spec["backoffLimit"] = options.retries or 0
    if (pods := max(spec.get("completions") or 1, spec.get("parallelism") or 1)) > 1:
        warnings.warn(f"each point runs as {pods} pods, and only one of their logs is read", stacklevel=2)
    rules = _Policy.parse(
        spec.get("podFailurePolicy") or {}, f"{options.template}: spec.podFailurePolicy"
    ).rules
    spec["podFailurePolicy"] = {
        "rules": [_SURVIVE_EVICTION, *(each for each in rules if each != _SURVIVE_EVICTION)]
    }
    spec.pop("podReplacementPolicy", None)  # A podFailurePolicy allows only the default.

    pod = spec["template"]
    pod["spec"] |= {"restartPolicy": "Never", "schedulerName": SCHEDULER_NAME}
    pod["metadata"] = _metadata_of(pod)
    pod["metadata"]["labels"].setdefault(MANAGED, "true")
    if options.steps_regex is not None:
        pod["metadata"]["annotations"][STEPS_REGEX] = options.steps_regex
    _set_container(pod["spec"]["containers"][0], options)
    metadata = _metadata_of(job)
    if namespace := part_of(job, "metadata").get("namespace"):
        metadata["namespace"] = str(namespace)
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}


def _job_in(path: Path) -> Json:
    documents = read_documents([path])
    if [document.kind for document in documents] != ["Job"]:
        found = ", ".join(document.kind for document in documents[:5]) or "nothing"
        raise InputError(f"{path}: expected one Job, found {found:.200}. Apply other objects with kubectl")
    job = documents[0].body
    job["metadata"] = part_of(job, "metadata") | {"name": "template"}  # Each copy gets a name of its own.
    if not read_workloads(documents):
        raise InputError(f"{path}: expected a Job of batch/v1 that starts a pod")
    return job


def _metadata_of(body: Json) -> Json:
    """Return an object's labels and annotations as text, less those that Kubernetes or kubectl has added."""
    metadata = Metadata.parse(part_of(body, "metadata"), "the Job's metadata")
    labels = {key: value for key, value in metadata.labels.items() if key not in _GENERATED_LABELS}
    annotations = {
        key: value
        for key, value in metadata.annotations.items()
        if not key.startswith("kubectl.kubernetes.io/last-applied")
    }
    return {"labels": labels, "annotations": annotations}


def _set_container(container: Json, options: JobOptions) -> None:
    if options.image:
        container["image"] = options.image
    if not container.get("image"):
        raise InputError(f"{options.template}: its first container has no image: give --image")
    resources = part_of(container, "resources")
    requests = part_of(resources, "requests")
    limits = part_of(resources, "limits")
    requests |= {name: value for name, value in (("cpu", options.cpu), ("memory", options.memory)) if value}
    if options.gpus is not None:
        requests[GPU] = str(options.gpus)
        limits[GPU] = str(options.gpus)
    container["resources"] = resources | {
        name: amounts for name, amounts in (("requests", requests), ("limits", limits)) if amounts
    }


def job_for(spec: JobSpec, template: Json, sweep_id: str) -> ClusterJob:
    """Return the Job that runs one point of the grid."""
    manifest = copy.deepcopy(template)
    pod = manifest["spec"]["template"]
    container = pod["spec"]["containers"][0]
    container.pop("args", None)
    container.pop("command", None)
    work = _work_in(pod["spec"])
    container["command"] = _literal(spec.command.argv)
    tune_template(pod)
    key = digest_of(sweep_id, work, spec.command.argv)
    manifest["metadata"]["name"] = f"{spec.pod.name[:_NAME_CHARACTERS].rstrip('-')}-{key[:8]}"
    for metadata in (manifest["metadata"], pod["metadata"]):
        metadata["labels"][SWEEP] = sweep_id
        if not metadata["annotations"]:
            del metadata["annotations"]
    command = without_secrets(shlex.join(spec.command.argv))
    return ClusterJob(key, digest_of(work, spec.line), dict(spec.params), command, manifest)


def check_grid(names: Iterable[str], template: Json) -> None:
    """Refuse a parameter that is named as a secret, and warn of one that the template seems to expect."""
    for name in names:
        if without_secrets(f"{name}=x") != f"{name}=x":
            raise InputError(
                f"--grid {name}: would put a secret into names and results: give it in a Job with -f"
            )
        if f"{{{name}}}" in json.dumps(template, default=str):
            warnings.warn(
                f"{{{name}}} is replaced only in the command, and not in the Job's file", stacklevel=2
            )


def _work_in(pod_spec: Json) -> object:
    """Return all of a pod that may change its job's result, which its CPU and memory requests do not."""
    containers = [*(pod_spec.get("initContainers") or ()), *pod_spec["containers"]]
    limits = [part_of(part_of(each, "resources"), "limits") for each in containers]
    gpus = [{name: str(count) for name, count in each.items() if is_gpu(name)} for each in limits]
    others = [{key: value for key, value in each.items() if key != "resources"} for each in containers]
    return json.dumps([others, gpus, pod_spec.get("volumes")], sort_keys=True, default=str)


def _literal(argv: Sequence[str]) -> list[str]:
    """Escape a command, since the kubelet reads `$(NAME)` as a variable and `$$` as one dollar sign."""
    return [word.replace("$", "$$") if "$(" in word or "$$" in word else word for word in argv]
