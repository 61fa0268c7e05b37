"""Place pods one after another on a copy of a cluster. Nothing is bound."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any

from rlsched.predictor.mix import Predictor
from rlsched.predictor.model import Estimator, Model
from rlsched.profiler.errors import InputError
from rlsched.profiler.files import Document, StrPath, as_documents, read_documents
from rlsched.profiler.job_profile import JobProfile

from .intake import load_documents
from .kube.api import Api
from .kube.watch import list_once
from .ledger import Ledger
from .objects.nodes import parse_node
from .objects.pods import to_pod
from .objects.workloads import WORKLOAD_KINDS, passed_over, read_workloads
from .placement.cluster import Cluster, KnownProfile
from .placement.decide import decide, describe_bound
from .placement.explain import Placement, explain
from .placement.values import Pod

Source = StrPath | JobProfile | Mapping[str, Any]


def place(
    *objects: Source,
    cluster: Source | Iterable[Source] | None = None,
    kubeconfig: StrPath | None = None,
    model: Model | None = None,
) -> list[Placement]:
    """Where rlsched would put each pod of these Pods, Jobs and Deployments, in the order given.

    An object is a path, a JobProfile, or a Kubernetes object as a dict. The cluster comes from `cluster`,
    from `kubeconfig`, from Nodes among the objects, or failing those from the usual kubeconfig.
    """
    if cluster is not None and kubeconfig is not None:
        raise InputError("give either a cluster file or a kubeconfig, not both")
    documents = _documents(objects)
    ledger = Ledger(Estimator(model))
    if cluster is not None:
        one = isinstance(cluster, str | PathLike | Mapping)
        load_cluster(ledger, _documents([cluster] if one else cluster))  # type: ignore[arg-type, list-item]
    elif kubeconfig is not None or not any(document.kind == "Node" for document in documents):
        if (api := Api.connect(kubeconfig)) is None:
            raise InputError("no cluster to place on: give --cluster FILE or --kubeconfig FILE")
        list_once(api, ledger)
    for warning in passed_over(documents):
        warnings.warn(warning, stacklevel=2)
    return place_documents(documents, ledger.snapshot(), ledger.predictor)


def load_cluster(ledger: Ledger, documents: Sequence[Document]) -> None:
    if documents and not any(document.kind == "Node" for document in documents):
        raise InputError(
            f"{documents[0].source}: holds no Node;"
            " `kubectl get nodes,pods,jobprofiles -A -o yaml` prints a cluster"
        )
    load_documents(ledger, documents)


def _documents(sources: Iterable[Source]) -> list[Document]:
    documents: list[Document] = []
    for source in sources:
        if isinstance(source, str | PathLike):
            documents += read_documents([source])
        else:
            documents += as_documents(source.to_dict() if isinstance(source, JobProfile) else source, "input")
    return documents


def place_documents(documents: Sequence[Document], cluster: Cluster, predictor: Predictor) -> list[Placement]:
    """`cluster` is changed, so it must be the caller's own copy."""
    for document in documents:
        if document.kind == "Node":
            node = parse_node(document.body, document.where)
            cluster.nodes[node.name] = node
        elif document.kind == "JobProfile":
            profile = JobProfile.parse(document.body, document.where)
            cluster.profiles[profile.namespace, profile.name] = KnownProfile.of(profile)
    pods = _pods(documents)

    # A given pod stands in for its namesake in the cluster, and one that names its node is there first.
    names = {pod.identity[:2] for pod in pods}
    for node_name, residents in list(cluster.residents.items()):
        for identity in residents.pods:
            if identity[:2] in names:
                cluster.unseat(identity, node_name)
    for pod in pods:
        if pod.node_name and not pod.finished:
            cluster.seat(pod, pod.node_name)
    return [_place(pod, cluster, predictor) for pod in pods]


def _pods(documents: Sequence[Document]) -> list[Pod]:
    if not any(document.kind in WORKLOAD_KINDS for document in documents):
        sources = ", ".join(dict.fromkeys(document.source for document in documents)) or "the input"
        kinds = ", ".join(sorted({document.kind for document in documents})) or "nothing"
        raise InputError(f"{sources}: no pods to place: expected a Pod, Job or Deployment, found {kinds}")
    pods = []
    for workload in read_workloads(documents):
        template = to_pod(workload.template)
        if template.problem:
            raise InputError(workload.where + template.problem)
        notes = (*template.notes, *workload.notes)
        if unchecked := template.left_to_kube_scheduler:
            notes += (f"not checked in a dry run, though kube-scheduler will: {', '.join(unchecked)}",)
        template = replace(template, namespace=workload.namespace, notes=notes)
        pods += [replace(template, name=name) for name in workload.pod_names]
    return pods


def _place(pod: Pod, cluster: Cluster, predictor: Predictor) -> Placement:
    if pod.node_name:
        cluster.unseat(pod.identity, pod.node_name)
    decision = (describe_bound if pod.node_name else decide)(pod, cluster, predictor)
    best = decision.options[0] if decision.options else None
    if best and not pod.finished:
        cluster.seat(pod, best.node)
    return explain(decision, best)
