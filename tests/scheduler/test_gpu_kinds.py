"""Mixed cards, unlabelled time slices, MIG, MPS and NUMA nodes, in dry runs. No GPU takes part."""

import random
from dataclasses import replace

import pytest

from rlsched.common.api.node_load import NodeLoad
from rlsched.common.objects.nodes import parse_node
from rlsched.common.objects.pods import parse_pod
from rlsched.scheduler import place
from rlsched.scheduler.placement.cluster import Cluster
from rlsched.scheduler.placement.context import Context
from rlsched.scheduler.placement.decide import fitting_nodes
from rlsched.scheduler.placement.usage import usage_of
from tests.scheduler.test_gpus import on_gpu
from tests.support.gpu_cases import GIB, card, mixed_node, pod_for, report, unlabelled_node
from tests.support.objects import gpu_node, gpu_pod, node, node_load

GPU = "nvidia.com/gpu"
SLICE = "nvidia.com/mig-1g.10gb"
HAS_NUMA = {"feature.node.kubernetes.io/memory-numa": "true"}
PCI_CARD = {}  # Without NVML, the agent can only count it.
POLICY = "rlsched.io/topology-manager-policy"
GKE = "cloud.google.com/gke-"


def parse_usage(body, where):
    return usage_of(NodeLoad.parse(body, where).spec)


def divided(*mebibytes):
    return {"model": "A100", "mig": True, "migSliceBytes": [size * 2**20 for size in mebibytes]}


def admitted(cluster, memory, resource=GPU, tried=20):
    """Return how many equal pods are placed."""
    pods = [pod_for(resource, f"p{index}", memory) for index in range(tried)]
    return sum(each.node is not None for each in place(pods, cluster=cluster))


def fits(cluster, body):
    return fitting_nodes(Context(parse_pod(body, "test"), cluster)).mask.any()


def cluster_of(body):
    cluster = Cluster()
    cluster.set_node("a", parse_node(body, "test"))
    return cluster


# Mixed cards


def test_34_three_cards_of_two_models_take_a_pod_each():
    placements = place(mixed_node("a", 3), *(gpu_pod(name, "14Gi") for name in "wxyz"))
    assert [each.node for each in placements] == ["a", "a", "a", None]
    assert all(each.retention > 0.97 for each in placements[:3])
    assert "the memory of the others was not checked" in placements[0].reasons[-1]


@pytest.mark.parametrize(
    ("replicas", "cards", "memory", "count"),
    [
        (4, [], "14Gi", 3),
        (1, [PCI_CARD] * 3, "14Gi", 3),
        (1, [card(24), card(16), card(16)], "14Gi", 3),
        (1, [card(24), card(24), card(8)], "14Gi", 0),
        (4, [card(24), card(24), card(8)], "4Gi", 6),
        (1, [card(24), card(24)], "14Gi", 2),  # One has fallen off the bus.
    ],
)
def test_a_pod_must_fit_the_smallest_card_that_is_known(replicas, cards, memory, count):
    assert admitted([mixed_node("a", 3, replicas), report("a", *cards)], memory) == count


@pytest.mark.parametrize(("product", "left"), [("Tesla-V100", 1), ("Tesla-T4", 4)])
def test_a_count_that_falls_means_lost_cards_unless_it_is_of_another_model(product, left):
    cluster = cluster_of(gpu_node("a", 4))
    changed = gpu_node("a", 4, model=product, labels={f"{GPU}.count": "1"})
    for cordoned in (True, False):  # The loss is remembered through other changes.
        changed["spec"]["unschedulable"] = cordoned
        cluster.set_node("a", parse_node(changed, "test"))
    assert fits(cluster, gpu_pod("p", gpus=left))
    assert not fits(cluster, gpu_pod("p", gpus=left + 1))
    cluster.set_node("a", parse_node(gpu_node("a", 4), "test"))
    assert fits(cluster, gpu_pod("p", gpus=4))


def test_a_card_that_the_agent_missed_once_counts_again():
    cluster = cluster_of(mixed_node("a", 3))
    for cards in (1, 3):
        cluster.set_usage("a", parse_usage(report("a", *[card(24)] * cards), "test"))
        assert fits(cluster, gpu_pod("p", gpus=3)) == (cards == 3)


@pytest.mark.parametrize("replicas", [None, "1"])
@pytest.mark.parametrize("counts", [[1], [3], [1, 1], [3, 1], [3, 1, 1], [3, 1, 3], [2, 1]])
@pytest.mark.parametrize("cards", [[PCI_CARD] * 3, [card(24)] * 3, [card(24), card(16), card(16)]])
def test_it_does_not_matter_when_the_agents_report_arrives(replicas, counts, cards):
    outcomes = set()
    for position in range(len(counts) + 1):
        cluster = Cluster()
        for index, count in enumerate([*counts, None]):
            if index == position:
                cluster.set_usage("a", parse_usage(report("a", *cards), "test"))
            if count:
                labels = {f"{GPU}.count": str(count), f"{GPU}.product": "A5000"}
                labels |= {f"{GPU}.replicas": replicas} if replicas else {}
                cluster.set_node("a", parse_node(unlabelled_node("a", 3, labels=labels), "test"))
        outcomes.add(cluster.nodes["a"].gpus)
    (gpus,) = outcomes
    assert gpus.physical == (counts[-1] if counts[0] == 3 else 3)


@pytest.mark.parametrize("model", ["DGX Display", "NVIDIA DGX Display"])
def test_a_dgx_display_card_is_not_counted(model):
    cards = report("a", *[card(80)] * 4, card(4) | {"model": model})
    assert admitted([unlabelled_node("a", 4), cards], "14Gi") == 4
    assert admitted([unlabelled_node("a", 20), cards], "60Gi") == 4


@pytest.mark.parametrize(
    ("product", "cards", "count"),
    [
        ("Tesla-V100-SHARED", [card(16), card(16), card(4) | {"model": "T400"}], 2),
        ("Tesla-V100", [card(16), card(16) | {"model": "T4"}], 1),  # One of the two has been lost.
        ("renamed", [card(16), card(16), card(4)], 2),
        ("renamed", [card(8), card(8)], 0),
        ("A100-MIG-2g.20gb", [divided(19_968, 19_968), card(4)], 2),
    ],
)
def test_where_labels_cover_all_units_only_their_cards_count(product, cards, count):
    assert admitted([gpu_node("a", 2, model=product), report("a", *cards)], "14Gi") == count


# No labels


@pytest.mark.parametrize(
    ("cards", "memory", "count"),
    [
        ([card(16)], "12Gi", 1),
        ([card(16)], "5Gi", 3),
        ([card(16)], "17Gi", 0),
        ([card(16)] * 2, "12Gi", 2),
        ([card(16)] * 4, "12Gi", 4),
        ([PCI_CARD], "12Gi", 1),
        ([PCI_CARD] * 4, "12Gi", 4),
        ([{"mig": True, "migSliceBytes": [10 * GIB] * 4}], "9Gi", 4),
        ([{"mig": True, "migSliceBytes": [10 * GIB] * 4}], "12Gi", 0),
        ([{"mig": True, "memoryBytes": 80 * GIB}], "12Gi", 1),
    ],
)
@pytest.mark.parametrize("age_s", [0, 3600])
def test_35_the_agents_cards_tell_slices_from_gpus_even_once_its_report_expires(cards, memory, count, age_s):
    assert admitted([report("a", *cards, age_s=age_s), unlabelled_node("a", 4)], memory, tried=5) == count


def test_in_a_cluster_without_agents_unlabelled_gpus_are_whole():
    assert admitted(unlabelled_node("a", 4), "12Gi") == 4


def test_with_no_label_and_no_report_yet_only_a_pod_that_declares_memory_is_kept_apart():
    unknown = [unlabelled_node("a", 4), node("other"), node_load("other", 0)]
    first, second = place(unknown, gpu_pod("x", "12Gi"), gpu_pod("y", "12Gi"))
    assert (first.node, second.node) == ("a", None)
    assert "may be time slices of one" in " ".join(second.reasons)
    assert admitted(unknown, None) == 4
    assert admitted(unlabelled_node("a", 4, labels={f"{GPU}.count": "4"}), "12Gi") == 4

    large = on_gpu("large", 0.98, 10 * GIB)
    profiled = [gpu_pod(name, job="large") for name in "yz"]
    assert [each.node for each in place(unknown, large, *profiled)] == ["a", "a"]
    assert [each.node for each in place(unknown, large, gpu_pod("x", "12Gi"), profiled[0])] == ["a", None]


def test_the_slices_of_an_unhealthy_card_do_not_make_the_rest_look_whole():
    body = unlabelled_node("a", 4)
    body["status"]["allocatable"] = body["status"]["capacity"] | {GPU: "2"}
    assert admitted([body, report("a", card(16), card(16))], "12Gi") == 1


@pytest.mark.parametrize("change", [None, unlabelled_node("a", 8)])
def test_cards_are_forgotten_with_their_node_or_if_it_changes_while_the_agent_is_silent(change):
    cluster = cluster_of(unlabelled_node("a", 4))
    cluster.set_usage("a", parse_usage(report("a", card(16)), "test"))
    cluster.set_usage("a", None)
    assert not fits(cluster, gpu_pod("p", "20Gi"))
    cluster.set_node("a", change and parse_node(change, "test"))
    cluster.set_node("a", parse_node(unlabelled_node("a", 8), "test"))
    assert fits(cluster, gpu_pod("p", "20Gi"))


# MIG and MPS


@pytest.mark.parametrize(
    ("resource", "labels", "has"),
    [
        (SLICE, {}, "1g.10gb MIG slice has at most 10,240 MiB"),
        (f"{SLICE}.me", {}, "1g.10gb MIG slice has at most 10,240 MiB"),
        (f"{SLICE}-me", {}, "1g.10gb MIG slice has at most 10,240 MiB"),
        (f"{SLICE}.shared", {f"{SLICE}.memory": "9984"}, "1g.10gb MIG slice has 9,984 MiB"),
        ("nvidia.com/mig-1c.2g.10gb", {}, "1c.2g.10gb MIG slice has at most 10,240 MiB"),
        (GPU, {f"{GPU}.product": "A100-SXM4-80GB-MIG-1g.10gbme"}, "1g.10gb MIG slice has at most 10,240 MiB"),
        (
            GPU,
            {f"{GPU}.product": "A100-SXM4-80GB-MIG-1g.10gb-SHARED", f"{GPU}.memory": "81920"},
            "1g.10gb MIG slice has at most 10,240 MiB",
        ),
    ],
)
def test_36_a_pod_that_is_larger_than_its_mig_slice_is_refused_with_both_sizes(resource, labels, has):
    sliced = [unlabelled_node("a", 7, resource, labels), on_gpu("large", 0.98, 20 * GIB)]
    declared, profiled, small = place(
        pod_for(resource, "declared", "20Gi"),
        pod_for(resource, "profiled", job="large"),
        pod_for(resource, "small", "9Gi"),
        cluster=sliced,
    )
    rule = f"insufficient GPU memory: the pod needs 20,480 MiB, and a {has}"
    assert declared.turned_away == profiled.turned_away == {rule: 1}
    assert small.node == "a"


@pytest.mark.parametrize(
    ("resource", "labels", "count"),
    [
        (SLICE, {}, 6),
        (SLICE, {f"{SLICE}.replicas": "3"}, 2),
        (f"{SLICE}.shared", {f"{SLICE}.replicas": "2"}, 3),
        (f"{SLICE}.shared", {}, 1),
        (GPU, {f"{GPU}.product": "A100-MIG-1g.10gb"}, 6),
        (GPU, {f"{GPU}.product": "A100-MIG-1c.3g.20gb"}, 6),
        (GPU, {f"{GPU}.product": "A100-MIG-1c.2g.10gb"}, 1),
    ],
)
def test_pods_that_may_share_a_mig_slice_must_fit_it_together(resource, labels, count):
    assert admitted(unlabelled_node("a", 6, resource, labels), "6Gi", resource, tried=7) == count


@pytest.mark.parametrize(
    ("units", "slices", "memory", "count"),
    [
        ({"3g.40gb": 4}, [40_192], "30Gi", 1),
        ({"3g.40gb": 4}, [40_192], "13Gi", 3),
        ({"3g.40gb": 2}, [40_192] * 2, "39Gi", 2),
        ({"3g.40gb": 2}, [40_192] * 2, "40Gi", 0),
        ({"3g.40gb": 4, "1g.10gb": 3}, [40_192, 9728, 9728, 9728], "30Gi", 1),
        ({"3g.40gb": 2, "4g.40gb": 2}, [40_192] * 4, "30Gi", 2),
        ({"3g.40gb": 2, "4g.40gb": 2}, [40_192] * 2, "30Gi", 1),
    ],
)
def test_the_agents_slices_count_under_the_mixed_strategy(units, slices, memory, count):
    room = {f"nvidia.com/mig-{name}": str(amount) for name, amount in units.items()}
    cluster = [node("a", 64, "512Gi", None, room), report("a", divided(*slices))]
    assert admitted(cluster, memory, "nvidia.com/mig-3g.40gb", tried=5) == count


@pytest.mark.parametrize(
    ("memory", "node", "has_note"), [("10G", "a", False), ("10Gi", "a", True), ("10241Mi", None, False)]
)
def test_a_pod_that_only_just_fits_its_slices_name_is_placed_with_a_note(memory, node, has_note):
    (placement,) = place(unlabelled_node("a", 7, SLICE), pod_for(SLICE, "p", memory))
    assert (placement.node, "may not fit" in " ".join(placement.reasons)) == (node, has_note)


def test_pods_share_a_slice_only_up_to_the_lower_reading_of_its_name():
    shared = unlabelled_node("a", 2, f"{SLICE}.shared")
    assert [admitted(shared, memory, f"{SLICE}.shared") for memory in ("5G", "5Gi")] == [2, 1]


def gke_node(units, partition=None, strategy=None, clients=None):
    facts = {"gpu-partition-size": partition, "gpu-sharing-strategy": strategy}
    facts["max-shared-clients-per-gpu"] = clients
    return unlabelled_node("a", units, labels={GKE + key: value for key, value in facts.items() if value})


@pytest.mark.parametrize(
    ("body", "cards", "memory", "count"),
    [
        (gke_node(7, "1g.5gb"), [PCI_CARD], "3Gi", 7),
        (gke_node(7, "1g.5gb"), [PCI_CARD], "6Gi", 0),
        (gke_node(7, "1g.5gb"), [divided(*[4864] * 7)], "5Gi", 0),
        (gke_node(14, "1g.5gb", "time-sharing", "2"), [PCI_CARD], "2Gi", 14),
        (gke_node(14, "1g.5gb", "time-sharing", "2"), [PCI_CARD], "3Gi", 1),
        (gke_node(4, None, "time-sharing", "4"), [], "12Gi", 1),
        (gke_node(4, None, "time-sharing", "4"), [], None, 4),
        (gke_node(8, None, "time-sharing", "4"), [card(16)] * 2, "12Gi", 1),  # Both could get one card.
        (gke_node(8, None, "mps", "4"), [card(16)] * 2, "4Gi", 8),
        (gke_node(8, None, "mps", "4"), [card(16)] * 2, "5Gi", 0),
    ],
)
def test_gkes_labels_give_slices_and_sharing(body, cards, memory, count):
    assert admitted([body, report("a", *cards)], memory) == count


@pytest.mark.parametrize(("cards", "node"), [(1, "a"), (2, None)])
def test_under_gkes_mps_a_pod_may_have_several_shares_of_a_nodes_only_gpu(cards, node):
    cluster = [gke_node(4 * cards, None, "mps", "4"), report("a", *[card(16)] * cards)]
    assert place(gpu_pod("p", "8Gi", gpus=2), cluster=cluster)[0].node == node


def test_a_node_with_slices_and_whole_cards_judges_each_by_its_own_size():
    both = gpu_node("a", 2, 81_920)
    both["status"]["allocatable"] |= {GPU: "1", SLICE: "7"}
    cluster = [both, report("a", card(80), {"mig": True, "migSliceBytes": [9 * GIB] * 7})]
    assert (admitted(cluster, "20Gi"), admitted(cluster, "20Gi", SLICE)) == (1, 0)
    assert admitted(cluster, "8Gi", SLICE) == 7


@pytest.mark.parametrize("label", [{f"{GPU}.sharing-strategy": "mps"}, {"nvidia.com/mps.capable": "true"}])
def test_under_mps_a_request_above_one_is_refused(label):
    mps = gpu_node("a", 2, replicas=4, labels=label)
    (refused,) = place(mps, gpu_pod("p", "1Gi", gpus=2))
    assert refused.turned_away == {"under MPS a pod may request only one nvidia.com/gpu": 1}
    (sliced,) = place(mps, gpu_node("b", 2, replicas=4), gpu_pod("p", "1Gi", gpus=2))
    assert sliced.node == "b"
    assert "failRequestsGreaterThanOne" in sliced.reasons[-1]


# The Topology Manager


@pytest.mark.parametrize(
    ("labels", "numa_nodes", "count"),
    [
        ({}, [], 8),
        (HAS_NUMA, [], 8),
        (HAS_NUMA, [0, 0, 0, 0], 8),
        (HAS_NUMA, [None] * 4, 8),
        ({}, [0, 0, 1, 1], 4),
        ({}, [0, 0, 0, 1], 2),
    ],
)
def test_pods_that_have_not_started_must_fit_any_one_numa_node(labels, numa_nodes, count):
    cards = [card(23, number) for number in numa_nodes]
    assert admitted([gpu_node("a", 4, 23 * 1024, 4, labels=labels), report("a", *cards)], "10Gi") == count


@pytest.mark.parametrize(
    ("reported", "label", "count"),
    [
        ("none", None, 4),
        ("restricted", None, 2),
        (None, None, 2),
        ("restricted", "none", 4),
        ("none", "restricted", 2),
    ],
)
@pytest.mark.parametrize("age_s", [0, 3600])
def test_the_agent_gives_the_policy_unless_a_label_does(reported, label, count, age_s):
    body = gpu_node("a", 4, 23 * 1024, 4, labels={POLICY: label} if label else {})
    cards = (card(23, number) for number in (0, 0, 1, 1))
    load = report("a", *cards, topologyManagerPolicy=reported, age_s=age_s)
    placements = place([gpu_pod(f"p{index}", "20Gi") for index in range(5)], cluster=[body, load])
    assert sum(each.node is not None for each in placements) == count
    names_label = f"{POLICY}=none" in " ".join(placements[-1].reasons)
    assert names_label == (reported is None)


def test_a_policy_that_the_agent_learns_later_counts():
    cluster = cluster_of(gpu_node("a", 2, replicas=4))
    cluster.add_pod(parse_pod(gpu_pod("x", "12Gi", on="a"), "test"), "a")
    for policy in (None, "none", "restricted"):
        load = report("a", card(16, 0), card(16, 1), topologyManagerPolicy=policy)
        cluster.set_usage("a", parse_usage(load, "test"))
        assert fits(cluster, gpu_pod("p", "12Gi")) == (policy == "none")


def test_whole_gpus_on_two_numa_nodes_are_all_used():
    assert admitted([gpu_node("a", 2, labels=HAS_NUMA), report("a", card(16, 0), card(16, 1))], "14Gi") == 2


@pytest.mark.parametrize(("policy", "has_room"), [("none", True), ("single-numa-node", False)])
def test_a_label_can_give_the_kubelets_policy(policy, has_room):
    labels = {POLICY: policy}
    cluster = cluster_of(gpu_node("a", 2, replicas=4, labels=labels))
    cluster.add_pod(parse_pod(gpu_pod("x", "12Gi", on="a"), "test"), "a")
    assert fits(cluster, gpu_pod("p", "12Gi")) == has_room


@pytest.mark.parametrize(("seen_on", "node"), [([0, 0, 1, 1], "a"), ([0, 0, 0, 0], None), ([None] * 4, None)])
def test_pods_that_the_agent_has_seen_count_only_on_their_own_numa_node(seen_on, node):
    running = [gpu_pod(f"r{index}", "10Gi", on="a") for index in range(4)]
    for body in running:
        body["metadata"]["uid"] = body["metadata"]["name"]
    seen = [{"uid": f"r{index}", "gpuNumaNode": number} for index, number in enumerate(seen_on)]
    load = report("a", *(card(23, number) for number in (0, 0, 1, 1)), pods=seen)
    (new,) = place(gpu_pod("new", "10Gi"), cluster=[gpu_node("a", 4, 23 * 1024, 4), load, *running])
    assert new.node == node
    assert node or "Topology Manager" in new.reasons[1]


@pytest.mark.parametrize("seed", range(40))
def test_no_choice_of_numa_node_overfills_a_card(seed):
    """A simulated kubelet confines each pod to any NUMA node, or to none, and the plugin picks within it."""
    rng = random.Random(seed)
    numa_of = [rng.randrange(3) for _ in range(rng.randint(2, 6))]
    gib_of = [rng.choice([16, 24]) for _ in numa_of]
    replicas = rng.randint(2, 5)
    cluster = cluster_of(unlabelled_node("a", len(numa_of) * replicas))
    on_card = [[] for _ in numa_of]
    held = []
    started = 0
    for step in range(60):
        seen = [
            {"uid": each.uid, "gpuNumaNode": number}
            for number, pods in zip(numa_of, on_card, strict=True)
            for each in pods
            if rng.random() < 0.8
        ]
        cluster.set_usage("a", parse_usage(report("a", *map(card, gib_of, numa_of), pods=seen), "test"))
        body = gpu_pod(f"p{step}", f"{rng.choice([2, 5, 9, 14])}Gi")
        body["metadata"]["uid"] = f"p{step}"
        if fits(cluster, body):
            held.append(parse_pod(body, "test"))
            cluster.add_pod(held[-1], "a")
        if held and rng.random() < 0.7:
            bound = replace(held.pop(rng.randrange(len(held))), node_name="a")
            cluster.add_pod(bound, "a")
            free = [index for index, pods in enumerate(on_card) if len(pods) < replicas]
            chosen = rng.choice([None, *(numa_of[index] for index in free)])
            allowed = [index for index in free if chosen in (None, numa_of[index])]
            index = min(allowed, key=lambda index: (len(on_card[index]), rng.random()))
            on_card[index].append(bound)
            started += 1
            assert sum(each.gpu_memory_bytes for each in on_card[index]) <= gib_of[index] * GIB
        if (pods := rng.choice(on_card)) and rng.random() < 0.5:
            cluster.remove_pod(pods.pop(rng.randrange(len(pods))).key, "a")
    assert started >= 3
