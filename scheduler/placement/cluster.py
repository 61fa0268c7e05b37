"""The cluster as placement sees it: its nodes, the pods on them, and what is known of both."""

import math
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from typing import NamedTuple, Self, TypeVar

from rlsched.common.objects.device_classes import IMPLICIT_RESOURCE_PREFIX
from rlsched.common.objects.gpus import with_gpus
from rlsched.common.objects.processors import NO_PROCESSOR_REPORT, ProcessorReport, with_processor
from rlsched.common.objects.values import (
    NO_GPU_REPORT,
    GpuReport,
    NamespacedName,
    Node,
    ObjectKey,
    Pod,
    PodGroup,
    Rank,
)
from rlsched.predictor.correction.table import Corrections
from rlsched.predictor.sharing.profile_summary import ProfileSummary

from .accounting import PodAccounting
from .node_info import NodeInfo
from .node_table import NodeTable
from .settings import Settings
from .speeds import MeasuredSpeed
from .usage import NodeUsage

_NO_PODS: Mapping[ObjectKey, Pod] = {}
Key = TypeVar("Key")
Value = TypeVar("Value")


class GangMember(NamedTuple):
    """A GangMember is a pod of a gang, with the node that it is bound to or assumed on."""

    pod: Pod
    node: str


class ReservedNodes(NamedTuple):
    """ReservedNodes are kept for a pending pod or gang, and take no other pod of lower rank."""

    nodes: frozenset[str]
    rank: Rank
    owner: ObjectKey | NamespacedName  # a pod, or a gang
    rule: str  # what a rejected pod is told


class Cluster(PodAccounting):
    """A Cluster is the state that pods are placed against.

    Read its attributes freely. Change them only through its methods, which keep `table` in step; `reserved`
    alone may be assigned. The inner mappings are replaced and never changed, so `copy` is cheap.
    """

    def __init__(self, settings: Settings | None = None, *, requests_are_weights: bool = True) -> None:
        """Start with no nodes.

        A kubelet turns each pod's CPU request into its cgroup's weight. Turn `requests_are_weights` off where
        jobs run as plain processes, which all weigh the same.
        """
        super().__init__(settings or Settings(), requests_are_weights=requests_are_weights)
        self.nodes: dict[str, Node] = {}
        self.usage: dict[str, NodeUsage] = {}  # by node, for as long as it has not expired
        self.device_classes: dict[str, str] = {}  # the extended resource that each one serves
        self.pods_by_node: dict[str, Mapping[ObjectKey, Pod]] = {}  # both bound and assumed pods
        self.gangs: dict[NamespacedName, Mapping[ObjectKey, str]] = {}  # the node of each member that has one
        self.succeeded: dict[NamespacedName, Mapping[ObjectKey, Pod]] = {}  # each gang's members that have
        self.crawling: dict[str, Sequence[MeasuredSpeed]] = {}  # by node, the pods below their floors
        self.reserved: tuple[ReservedNodes, ...] = ()
        self._processor_reports: dict[str, ProcessorReport] = {}  # by node; they do not expire
        self._gpu_reports: dict[str, GpuReport] = {}  # by node; they outlast the usage that held them
        self._node_infos: dict[str, NodeInfo] = {}
        self._stale_nodes: set[str] = set()
        self._table: NodeTable | None = None

    def copy(self) -> Self:
        """Return a cluster that can be changed without changing this one."""
        table = self.table
        cluster = copy(self)
        for name, value in vars(self).items():
            if isinstance(value, dict | set):
                setattr(cluster, name, value.copy())
        cluster._table = table.copy()
        return cluster

    @property
    def table(self) -> NodeTable:
        """Return the nodes as columns, with every change so far."""
        self.refresh()
        if self._table is None:
            self._table = NodeTable(self._node_infos.values())
        return self._table

    def refresh(self) -> None:
        """Rebuild the NodeInfo of each node that has changed. Otherwise the next reader of `table` does."""
        for name in self._stale_nodes:
            if node := self.nodes.get(name):
                info = self._node_info(node)
                self._node_infos[name] = info
                if self._table is not None:
                    self._table.update(info)
        self._stale_nodes.clear()

    # Changes. For each setter, None removes what was set.

    def set_node(self, name: str, node: Node | None) -> None:
        """Set a node. Its GPUs and CPUs are worked out again if more is known than the node itself says."""
        earlier = self.nodes.get(name)
        gpus_have_changed = node and earlier and node.gpu_capacity != earlier.gpu_capacity
        if node is None or (gpus_have_changed and name not in self.usage):
            self._gpu_reports.pop(name, None)
        if node and (node.gpu_capacity or node.other_gpus) and (earlier or name in self._gpu_reports):
            node = with_gpus(node, self._gpu_reports.get(name, NO_GPU_REPORT), earlier)
        if node is None:
            self._processor_reports.pop(name, None)
        elif name in self._processor_reports:
            node = with_processor(node, self._processor_reports[name])
        _set_or_remove(self.nodes, name, node)
        self._table = None
        self._node_infos.pop(name, None)
        self._stale_nodes.add(name)

    def set_processor(self, node: str, report: ProcessorReport) -> None:
        """Set what a node's agent says of its CPUs."""
        if report != self._processor_reports.get(node, NO_PROCESSOR_REPORT):
            self._processor_reports[node] = report
            if node in self.nodes:
                self.set_node(node, self.nodes[node])

    def set_corrections(self, corrections: Corrections) -> list[str]:
        """Use these corrections for new pods. Return the nodes whose own pods `recorrect` must yet update."""
        old = self.corrections.by_type
        new = corrections.by_type
        changed = {
            node_type for node_type in old.keys() | new.keys() if old.get(node_type) != new.get(node_type)
        }
        self.corrections = corrections
        return [name for name, node in self.nodes.items() if node.processor.node_type in changed]

    def recorrect(self, nodes: Iterable[str]) -> None:
        """Give the pods on these nodes their present corrections. In a large cluster, do a few at a time."""
        for name in nodes:
            info = self._node_infos.get(name)
            if info and any(
                each.pod and each.job.correction != self.correction_of(each.pod, each.profile, info.node)
                for each in info.pods
            ):
                self._stale_nodes.add(name)
        self.refresh()

    def set_profile(self, key: NamespacedName, profile: ProfileSummary | str | None) -> None:
        """Set a JobProfile that pods can name, or the reason why it cannot be used."""
        _set_or_remove(self.profiles, key, profile)
        self._stale_nodes.update(
            node
            for node, pods in self.pods_by_node.items()
            for pod in pods.values()
            if pod.namespace == key.namespace and pod.profile == key
        )

    def set_pod_profile(self, key: ObjectKey, profile: ProfileSummary | None) -> None:
        """Say what one pod uses, in place of any JobProfile that it names.

        This is for a caller that measures its own jobs as they run, as `rlsched run` does.
        """
        _set_or_remove(self._pod_profiles, key, profile)
        self._stale_nodes.update(node for node, pods in self.pods_by_node.items() if key in pods)

    def set_usage(self, node: str, usage: NodeUsage | None, now: float = math.inf) -> None:
        """Set what a node's agent reported, unless that has expired by `now`. Its hardware stays."""
        if usage and usage.processor_report != NO_PROCESSOR_REPORT:
            self.set_processor(node, usage.processor_report)
        if usage and usage.gpu_report.cards and usage.gpu_report != self._gpu_reports.get(node):
            self._gpu_reports[node] = usage.gpu_report
            if node in self.nodes:
                self.set_node(node, self.nodes[node])
        elif usage is None and node not in self.nodes:
            self._gpu_reports.pop(node, None)
            self._processor_reports.pop(node, None)
        if usage and now - usage.observed_at >= self.settings.load_expiry_s:
            usage = None
        elif usage:  # An agent whose clock runs ahead must not be believed for longer.
            usage = usage._replace(observed_at=min(now, usage.observed_at))
        _set_or_remove(self.usage, node, usage)
        self._stale_nodes.add(node)

    def set_namespace_labels(self, name: str, labels: Mapping[str, str] | None) -> None:
        was_managed = self._is_managed(name)
        _set_or_remove(self.namespace_labels, name, labels)
        if was_managed != self._is_managed(name):
            self._stale_nodes.update(
                node for node, pods in self.pods_by_node.items() if any(key.namespace == name for key in pods)
            )

    def set_crawling(self, node: str, speeds: Sequence[MeasuredSpeed]) -> None:
        _set_or_remove(self.crawling, node, speeds or None)
        self._stale_nodes.add(node)

    def set_device_class(self, name: str, resource: str | None) -> None:
        _set_or_remove(self.device_classes, name, resource)

    def set_pod_group(self, gang: NamespacedName, group: PodGroup | None) -> None:
        _set_or_remove(self.pod_groups, gang, group)
        self._stale_nodes.update(self.gangs.get(gang, {}).values())

    def set_succeeded(self, gang: NamespacedName, key: ObjectKey, pod: Pod | None) -> None:
        """Record that a member of a gang has succeeded, which still counts towards the gang's size."""
        _set_inner(self.succeeded, gang, key, pod)

    def add_pod(self, pod: Pod, node: str) -> None:
        """Count a pod on a node, in place of any earlier version of it there."""
        _set_inner(self.pods_by_node, node, pod.key, pod)
        self._stale_nodes.add(node)
        if gang := pod.gang:
            _set_inner(self.gangs, gang, pod.key, node)

    def remove_pod(self, key: ObjectKey, node: str) -> None:
        """Stop counting a pod on a node. Nothing happens if it is not there."""
        pod = self.pods_on(node).get(key)
        if pod is None:
            return
        _set_inner(self.pods_by_node, node, key, None)
        self._stale_nodes.add(node)
        if gang := pod.gang:
            _set_inner(self.gangs, gang, key, None)

    # Questions

    @property
    def has_agents(self) -> bool:
        """Return whether any node's agent reports, or has described its node's GPUs."""
        return bool(self.usage or self._gpu_reports)

    def pods_on(self, node: str) -> Mapping[ObjectKey, Pod]:
        return self.pods_by_node.get(node, _NO_PODS)

    def node_info(self, node: str) -> NodeInfo | None:
        """Return a node with its pods, as they are now."""
        self.refresh()
        return self._node_infos.get(node)

    def crawling_on(self, node: str) -> list[MeasuredSpeed]:
        """Return the pods that crawl on a node, as long as they and the cause of it are still there."""
        pods = self.pods_on(node)
        speeds = self.crawling.get(node, ())
        staying = {key for key, pod in pods.items() if not pod.terminating} if speeds else set()
        return [
            each for each in speeds if each.pod.key in staying and (each.cause or each.pod).key in staying
        ]

    def gang_members(self, gang: NamespacedName) -> list[GangMember]:
        """Return a gang's members that have a node and are not being deleted."""
        members = (
            GangMember(self.pods_on(node)[key], node) for key, node in self.gangs.get(gang, {}).items()
        )
        return [member for member in members if not member.pod.terminating]

    def is_served_by_device_class(self, resource: str) -> bool:
        """Return whether kube-scheduler may allocate this resource on a node that does not list it."""
        return resource in self.device_classes.values() or resource.startswith(IMPLICIT_RESOURCE_PREFIX)

    def left_to_kube_scheduler(self, pod: Pod) -> tuple[str, ...]:
        """Name the pod's rules that placement does not check."""
        if any(map(self.is_served_by_device_class, pod.requests)):
            return (*pod.left_to_kube_scheduler, "devices of a DeviceClass")
        return pod.left_to_kube_scheduler

    def _node_info(self, node: Node) -> NodeInfo:
        usage = self.usage.get(node.name)
        by_uid = usage.by_uid if usage else {}
        pods = self.pods_on(node.name).values()
        infos = [self.pod_info(pod, node, by_uid.get(pod.uid)) for pod in pods]
        return NodeInfo(node, infos, usage, is_closed=bool(self.crawling and self.crawling_on(node.name)))


def _set_or_remove(mapping: dict[Key, Value], key: Key, value: Value | None) -> None:
    if value is None:
        mapping.pop(key, None)
    else:
        mapping[key] = value


def _set_inner(
    outer: dict[Key, Mapping[ObjectKey, Value]], outer_key: Key, key: ObjectKey, value: Value | None
) -> None:
    """Replace an inner mapping by a changed copy, since copies of the cluster share it. Drop an empty one."""
    inner = dict(outer.get(outer_key, {}))
    _set_or_remove(inner, key, value)
    _set_or_remove(outer, outer_key, inner or None)
