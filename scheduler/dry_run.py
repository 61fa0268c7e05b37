"""Place pods one after another on a copy of a cluster. Nothing is bound."""

import math
import time
import warnings
from collections import ChainMap, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any, TypeAlias

from rlsched.common.api.correction_log import CorrectionLog
from rlsched.common.api.job_profile import JobProfile
from rlsched.common.api.node_load import NodeLoad
from rlsched.common.errors import InputError
from rlsched.common.files.disk import StrPath
from rlsched.common.files.documents import Document, as_documents, read_documents
from rlsched.common.kube.client import ApiError, KubeClient
from rlsched.common.objects.annotations import misspelt_node_labels
from rlsched.common.objects.controllers import TEMPLATES
from rlsched.common.objects.device_classes import parse_device_class
from rlsched.common.objects.manifest_warnings import check_manifests, warn_of_cluster_file
from rlsched.common.objects.namespaces import parse_namespace_labels
from rlsched.common.objects.nodes import parse_node
from rlsched.common.objects.pod_groups import NO_GANG, parse_pod_group
from rlsched.common.objects.pods import to_pod
from rlsched.common.objects.raw import in_namespace, key_of
from rlsched.common.objects.train_jobs import missing_runtime_paths, runtimes_in
from rlsched.common.objects.values import NamespacedName, ObjectKey, Pod
from rlsched.common.objects.workloads import Workload, read_workloads
from rlsched.predictor.model import Model, ModelPredictor, as_model
from rlsched.predictor.sharing.fallback import FallbackPredictor
from rlsched.predictor.sharing.profile_summary import ProfileSummary

from .core.handlers import list_once, load_documents
from .core.scheduler import Scheduler
from .placement.cluster import Cluster
from .placement.decide import decide, evaluate_on
from .placement.decision import Decision
from .placement.explain import Placement, explain
from .placement.gangs import plan_gang
from .placement.node_predictor import NodePredictor
from .placement.settings import Settings
from .placement.usage import usage_of

Source: TypeAlias = StrPath | JobProfile | Mapping[str, Any] | Iterable["Source"]


def place(
    *objects: Source,
    cluster: Source | None = None,
    kubeconfig: StrPath | None = None,
    model: Model | StrPath | None = None,
    settings: StrPath | Mapping[str, Any] | None = None,
) -> list[Placement]:
    """Return where rlsched would put each pod of these Pods, Jobs, RayJobs and their like, in order.

    An object is a path, a JobProfile, a Kubernetes object as a dict, or a list of these. The cluster comes
    from `cluster`, from `kubeconfig`, from Nodes among the objects, or failing those from the usual
    kubeconfig. `settings` has the scheduler's settings, or is their path.
    """
    if cluster is not None and kubeconfig is not None:
        raise InputError("give either a cluster file or a kubeconfig, not both")
    documents = _documents(objects)
    if isinstance(settings, Mapping):
        parsed_settings = Settings.parse(settings, "settings")
    else:
        parsed_settings = Settings.read(settings)
    scheduler = Scheduler(FallbackPredictor(ModelPredictor(as_model(model))), parsed_settings)
    if cluster is not None:
        cluster_documents = _documents(cluster)
        load_cluster(scheduler, cluster_documents)
        if missing_runtime_paths(documents):
            documents = [*runtimes_in(cluster_documents).values(), *documents]
    elif kubeconfig is not None or not any(document.kind == "Node" for document in documents):
        api = KubeClient.connect(kubeconfig)
        if api is None:
            check_manifests(documents, warnings.warn)  # It may show why a Node was not taken for one.
            raise InputError("no cluster to place on: give --cluster FILE or --kubeconfig FILE")
        list_once(api, scheduler)
        documents = in_namespace(documents, api.namespace)
        documents += _fetch_runtimes(api, documents)
    load_documents(scheduler, [each for each in documents if each.kind == CorrectionLog.resource.kind])
    if model:  # The caller's model overrides one that the cluster has adopted.
        scheduler.adopt_model(None)
    return place_documents(documents, scheduler.snapshot(), scheduler.predictor)


def load_cluster(scheduler: Scheduler, documents: Sequence[Document]) -> None:
    """Fill the scheduler from a cluster file, and refuse one that holds objects but no Node."""
    warn_of_cluster_file(documents, warnings.warn)
    if documents and not any(document.kind == "Node" for document in documents):
        raise InputError(
            f"{documents[0].source}: holds no Node;"
            " `kubectl get nodes,pods,jobprofiles -A -o yaml` prints a cluster"
        )
    load_documents(scheduler, documents)


def _fetch_runtimes(api: KubeClient, documents: Sequence[Document]) -> list[Document]:
    """Return the cluster's runtimes that these TrainJobs name. One that it lacks is reported later."""
    runtimes: list[Document] = []
    for path in missing_runtime_paths(documents):
        try:
            runtimes += as_documents(api.call("GET", path), "the cluster")
        except ApiError as error:
            if error.status != 404:
                raise InputError(f"{error}; give the TrainJob's runtime in a file") from None
    return runtimes


def _documents(source: Source) -> list[Document]:
    if isinstance(source, str | PathLike):
        return read_documents([source])
    if isinstance(source, Iterable) and not isinstance(source, JobProfile | Mapping | bytes):
        return [document for each in source for document in _documents(each)]
    return list(as_documents(source.to_dict() if isinstance(source, JobProfile) else source, "input"))


def place_documents(
    documents: Sequence[Document],
    cluster: Cluster,
    predictor: FallbackPredictor,
    warn: Callable[[str], None] = warnings.warn,
    limit_s: float = math.inf,
) -> list[Placement]:
    """Place the documents' pods in order, each counting against the next, within `limit_s` seconds.

    `cluster` is changed, so it must be the caller's own copy.
    """
    give_up_at = time.monotonic() + limit_s

    def check_time() -> None:
        if time.monotonic() > give_up_at:
            raise InputError(f"the dry run takes longer than the limit of {limit_s:g} s: give it fewer pods")

    for document in documents:
        check_time()
        _override(cluster, document, warn)
    workloads = _workloads(documents, cluster, warn)
    pods: list[Pod] = []
    workload_of: dict[ObjectKey, Workload] = {}
    for workload in workloads:
        for pod in _pods(workload, cluster):
            pods.append(pod)
            workload_of[pod.key] = workload

    _replace_namesakes(pods, cluster)
    gangs: defaultdict[NamespacedName, list[Pod]] = defaultdict(list)
    for pod in pods:
        if pod.gang and not pod.node_name and not pod.finished:
            gangs[pod.gang].append(pod)

    node_predictor = NodePredictor(predictor)
    decisions: dict[ObjectKey, Decision] = {}
    for pod in sorted(pods, key=lambda each: workload_of[each.key].turn):
        if pod.key in decisions:  # A gang is placed when its first member's turn comes.
            continue
        check_time()
        workload = workload_of[pod.key]
        obstacle = workload.obstacle or _unmet_prerequisite(workload, decisions)
        if not obstacle:
            _end_predecessors(workload, decisions, cluster)
        if obstacle:
            made = [Decision(pod, notes=pod.notes, obstacle=obstacle)]
        elif pod.node_name:
            made = [_evaluate_bound(pod, pod.node_name, cluster, node_predictor)]
        elif pod.gang and not pod.finished:
            members = {each.key: each for each in gangs[pod.gang] if each.key not in decisions}
            made = _place_gang(pod.gang, members, workload_of, decisions, cluster, node_predictor)
        else:
            made = [decide(pod, cluster, node_predictor)]
        for decision in made:
            decisions[decision.pod.key] = decision
            if decision.candidates and not decision.pod.finished:
                node = decision.nodes[0]
                cluster.add_pod(replace(decision.pod, node_name=node), node)
    return [explain(decisions[pod.key]) for pod in pods]


def _replace_namesakes(pods: Sequence[Pod], cluster: Cluster) -> None:
    """Remove the cluster's pods that have the names of these, and add those of these that name their node."""
    names = {pod.key.namespaced_name for pod in pods}
    for node, present in list(cluster.pods_by_node.items()):
        for key in present:
            if key.namespaced_name in names:
                cluster.remove_pod(key, node)
    for pod in pods:
        if pod.node_name and not pod.finished:
            cluster.add_pod(pod, pod.node_name)


def _override(cluster: Cluster, document: Document, warn: Callable[[str], None]) -> None:
    """Let an object that starts no pod, such as a Node, replace the cluster's of the same name."""
    body = document.body
    where = document.where
    if document.kind == "Node":
        node = parse_node(body, where)
        cluster.set_node(node.name, node)
        for note in misspelt_node_labels(node.labels):
            warn(f"{where}: {note}")
    elif document.kind == "JobProfile":
        profile = JobProfile.parse(body, where)
        cluster.set_profile(NamespacedName(profile.namespace, profile.name), ProfileSummary.of(profile.spec))
    elif document.kind == "PodGroup":
        cluster.set_pod_group(key_of(body).namespaced_name, parse_pod_group(body, where))
    elif document.kind == "Namespace":
        cluster.set_namespace_labels(key_of(body).name, parse_namespace_labels(body, where))
    elif document.kind == "DeviceClass":
        cluster.set_device_class(key_of(body).name, parse_device_class(body, where))
    elif document.kind == "NodeLoad":
        cluster.set_usage(key_of(body).name, usage_of(NodeLoad.parse(body, where).spec), time.time())


def _workloads(
    documents: Sequence[Document], cluster: Cluster, warn: Callable[[str], None]
) -> list[Workload]:
    """Return the documents' workloads, and refuse an input that has no kind that starts pods."""
    workloads = read_workloads(documents, cluster.pod_groups, warn=warn)
    if not any(document.kind in TEMPLATES for document in documents):
        sources = ", ".join(dict.fromkeys(document.source for document in documents)) or "the input"
        kinds = ", ".join(sorted({document.kind for document in documents})) or "nothing"
        raise InputError(
            f"{sources}: no pods to place: expected a Pod, a Job, a RayJob or their like, found {kinds}"
        )
    return workloads


def _pods(workload: Workload, cluster: Cluster) -> list[Pod]:
    """Return the pods that a workload would start, and give the cluster the PodGroup that would come too."""
    template = replace(to_pod(workload.template), namespace=workload.namespace)
    if template.problem:
        raise InputError(workload.where + template.problem)
    for name, group in workload.pod_groups.items():
        cluster.set_pod_group(NamespacedName(workload.namespace, name), group)
    if template.gang and not template.gang_size and cluster.pod_groups.get(template.gang) is NO_GANG:
        template = replace(template, gang_name=None)
    notes = (*template.notes, *workload.notes)
    if unchecked := cluster.left_to_kube_scheduler(template):
        notes += (f"not checked in a dry run, though kube-scheduler will: {', '.join(unchecked)}",)
    return [replace(template, name=name, notes=notes) for name in workload.pod_names]


def _place_gang(
    gang: NamespacedName,
    members: Mapping[ObjectKey, Pod],
    workload_of: Mapping[ObjectKey, Workload],
    decisions: dict[ObjectKey, Decision],
    cluster: Cluster,
    node_predictor: NodePredictor,
) -> list[Decision]:
    """Plan a gang, but leave to their own turn the members that wait for a pod which gets no node."""
    while True:
        plan = dict(plan_gang(gang, list(members.values()), cluster, node_predictor).decisions)
        known = ChainMap(plan, decisions)
        unmade = {key for key in plan if _unmet_prerequisite(workload_of[key], known)}
        if not any(plan[key].candidates for key in unmade):
            return list(plan.values())
        members = {key: pod for key, pod in members.items() if key not in unmade}


def _unmet_prerequisite(workload: Workload, decisions: Mapping[ObjectKey, Decision]) -> str | None:
    """Return why a workload's pods would never be made, if too few of those that it waits for have a node."""
    for prerequisite in workload.prerequisites:
        made = (decisions.get(ObjectKey(workload.namespace, name)) for name in prerequisite.names)
        unplaced = [decision.pod.name for decision in made if decision and not decision.candidates]
        if unplaced and len(prerequisite.names) - len(unplaced) < prerequisite.count_needed:
            state = "has ended" if prerequisite.must_end else "is ready"
            return f"it is made only once {unplaced[0]} {state}, which found no node"
    return None


def _end_predecessors(workload: Workload, decisions: Mapping[ObjectKey, Decision], cluster: Cluster) -> None:
    """Free the room of the pods that end before a workload's are made, such as a TrainJob's initializers."""
    ended = (name for each in workload.prerequisites if each.must_end for name in each.names)
    for name in ended:
        decision = decisions.get(ObjectKey(workload.namespace, name))
        if decision and decision.candidates:
            cluster.remove_pod(decision.pod.key, decision.nodes[0])


def _evaluate_bound(pod: Pod, node: str, cluster: Cluster, node_predictor: NodePredictor) -> Decision:
    """Predict the speed of a pod that names its node, and so meets no scheduler's filters."""
    cluster.remove_pod(pod.key, node)
    decision = evaluate_on(pod, node, cluster, node_predictor)
    return replace(decision, notes=("spec.nodeName fixes the node, so no filter applies", *decision.notes))
