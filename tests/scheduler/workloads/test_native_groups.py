"""Kubernetes' own PodGroup makes a gang."""

import copy

import pytest

from rlsched.common.objects.nodes import parse_node
from rlsched.common.objects.pods import parse_pod
from rlsched.common.objects.values import PodGroup
from rlsched.predictor.model import ModelPredictor
from rlsched.predictor.sharing.fallback import FallbackPredictor
from rlsched.profiler import InputError
from rlsched.scheduler import place
from rlsched.scheduler.placement.cluster import Cluster
from rlsched.scheduler.placement.node_predictor import NodePredictor
from rlsched.scheduler.placement.settings import Settings
from rlsched.scheduler.placement.victims import VictimSearch
from tests.support.objects import in_gang, node, pod, profiles, workload
from tests.support.workloads import custom, nodes_of, reasons_of

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def native_group(policy, version="v1beta1"):
    return custom(f"scheduling.k8s.io/{version}", "PodGroup", "g", schedulingPolicy=policy)


MEMBERS = [pod(f"p{index}", cpu=1, schedulingGroup={"podGroupName": "g"}) for index in range(3)]


@pytest.mark.parametrize("version", ["v1alpha2", "v1alpha3", "v1beta1"])
def test_row_33_a_native_pod_group_is_a_gang(version):
    group = native_group({"gang": {"minCount": 3}}, version)
    assert nodes_of(group, MEMBERS, node("a", 3)) == ["a"] * 3
    assert nodes_of(MEMBERS, cluster=[group, node("a", 2)]) == [None] * 3
    assert nodes_of(group, MEMBERS[:2], node("a", 3)) == [None] * 2


def test_a_basic_pod_group_is_no_gang_and_a_missing_one_is_waited_for():
    placed = place(native_group({"basic": {}}), MEMBERS, node("a", 2))
    assert [each.node for each in placed] == ["a", "a", None]
    assert "gang" not in reasons_of(placed[0])
    assert "create its PodGroup" in reasons_of(place(MEMBERS, node("a", 3))[0])


@pytest.mark.parametrize(
    ("group", "message"),
    [
        (native_group({"gang": {}}), "gang.minCount: missing"),
        (native_group({"gang": {"minCount": 0}}), "gang.minCount: should be greater than or equal to 1"),
        (native_group({"gang": {"minCount": 1}, "basic": {}}), "expected either `gang` or `basic"),
        (custom("scheduling.k8s.io/v1beta1", "PodGroup", minMember=3), "expected either `gang` or `basic"),
        (native_group({"basic": {}}) | {"apiVersion": "scheduling.x-k8s.io/v1alpha1"}, "give spec.minMember"),
    ],
)
def test_a_broken_pod_group_is_named(group, message):
    with pytest.raises(InputError, match=message):
        place(group, MEMBERS, node("a"))


@pytest.mark.parametrize(("gang", "placed"), [({}, 0), ({"minCount": 2}, 2)])
def test_a_job_may_ask_for_a_gang_itself(gang, placed):
    job = workload(
        "Job", "j", pod("t", cpu=1), parallelism=3, scheduling={"schedulingPolicy": {"gang": gang}}
    )
    assert nodes_of(job, node("a", 2)).count("a") == placed


IN_ONE_RACK = {"topology": [{"key": "rack"}]}


def racks(*cpus_of_nodes):
    """Return the nodes a0, a1 and so on in the first rack, and b0, b1 and so on in the second."""
    return [
        node(f"{rack}{index}", cpus, labels={"rack": rack})
        for rack, of_rack in zip("abcdefghijklmnop", cpus_of_nodes, strict=False)
        for index, cpus in enumerate(of_rack)
    ]


def group_in_one_rack(policy):
    return custom(
        "scheduling.k8s.io/v1beta1",
        "PodGroup",
        "g",
        schedulingPolicy=policy,
        schedulingConstraints=IN_ONE_RACK,
    )


def test_a_gang_goes_to_the_one_rack_that_holds_it():
    nodes = [*racks(*[[2]] * 12, [1, 1, 1]), node("no-rack", 8)]
    assert sorted(nodes_of(group_in_one_rack({"gang": {"minCount": 3}}), MEMBERS, nodes)) == [
        "m0",
        "m1",
        "m2",
    ]


@pytest.mark.parametrize("nodes", [racks([2], [2]), [node("no-rack", 8)]])
def test_a_gang_that_no_rack_holds_waits_and_is_told_why(nodes):
    group = group_in_one_rack({"gang": {"minCount": 3}})
    assert nodes_of(group, MEMBERS, nodes) == [None] * 3
    assert "on nodes with the same rack" in str(place(group, MEMBERS, nodes))


@pytest.mark.parametrize("policy", [{"gang": {"minCount": 1}}, {"basic": {}}])
def test_later_members_join_the_rack_of_those_that_run(policy):
    running = pod("first", cpu=1, on="a0", schedulingGroup={"podGroupName": "g"})
    cluster = [*racks([1, 1], [8]), running, group_in_one_rack(policy)]
    assert nodes_of(MEMBERS[:2], cluster=cluster) == ["a1", None]


def test_a_job_asks_for_one_rack_in_its_own_spec():
    scheduling = {"schedulingPolicy": {"gang": {}}, "schedulingConstraints": IN_ONE_RACK}
    job = workload("Job", "j", pod("t", cpu=1), parallelism=3, scheduling=scheduling)
    assert sorted(nodes_of(job, racks([2], [1, 1, 1]))) == ["b0", "b1", "b2"]


def test_the_rack_holds_for_pods_whose_label_gives_the_gang_another_name():
    members = [in_gang(member, "pong", 3) for member in copy.deepcopy(MEMBERS)]
    assert nodes_of(group_in_one_rack({"basic": {}}), members, racks([2], [2])) == [None] * 3


def test_an_idle_rack_wins_over_a_busy_one_with_more_room_for_requests():
    busy = [pod(f"busy{index}", "busy", cpu="100m", on="a0") for index in range(8)]
    members = [pod(name, "busy", cpu="250m", schedulingGroup={"podGroupName": "g"}) for name in "pq"]
    cluster = [*racks([8], [2]), *busy, *profiles(), group_in_one_rack({"gang": {"minCount": 2}})]
    assert nodes_of(members, cluster=cluster) == ["b0", "b0"]


def test_victims_are_sought_in_one_rack_of_a_large_cluster():
    cluster = Cluster(Settings())
    for index in range(320):
        name = f"n{index}"
        cluster.set_node(name, parse_node(node(name, labels={"rack": str(index % 40)}), name))
        cluster.add_pod(parse_pod(pod(f"low{index}", cpu=2, on=name), name), name)
    bodies = [
        pod(f"p{index}", cpu=2, priority=1, schedulingGroup={"podGroupName": "g"}) for index in range(6)
    ]
    members = [parse_pod(body, "a member") for body in bodies]
    cluster.set_pod_group(members[0].gang, PodGroup(6, topology_key="rack"))
    found = VictimSearch(members, {}, cluster, NodePredictor(FallbackPredictor(ModelPredictor()))).run(
        lambda pod: True
    )
    assert len(found.victims) == 6
    assert len({cluster.nodes[name].labels["rack"] for name in found.nodes}) == 1
