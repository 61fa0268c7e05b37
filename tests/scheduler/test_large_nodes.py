"""Placement is right on nodes with many cores, shared cores and exclusive CPUs."""

from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlsched.common.objects.pods import parse_pod
from rlsched.scheduler import place
from tests.support.objects import container, node, node_load, pod, profile, profiles

MULTITHREADING = {"feature.node.kubernetes.io/cpu-hardware_multithreading": "true"}
STATIC = {"rlsched.io/cpu-manager-policy": "static"}
PYTORCH = profile("pytorch", like="spinning", followHost=True)


def job(name, like, limit=None, cpu="100m", **options):
    main = container(limits={"cpu": str(limit)} if limit else None, cpu=cpu)
    return pod(name, like, containers=[main], restartPolicy="Never", **options)


def guaranteed(name, like, cpus=1, **options):
    return pod(name, like, containers=[container(limits={"cpu": str(cpus), "memory": "1Gi"})], **options)


def admitted(pods, cpus, labels=None):
    only = node("a", cpus, "4Ti", labels, {"pods": "1000"})
    return sum(each.node is not None for each in place(pods, cluster=[only, PYTORCH, *profiles()]))


@pytest.mark.parametrize("labels", [None, MULTITHREADING])
def test_row_41_jobs_with_default_threads_and_a_limit_are_admitted_in_step_with_the_node(labels):
    pods = [job(f"p{index}", "pytorch", limit=2) for index in range(60)]
    per_cpu = [admitted(pods, cpus, labels) / cpus for cpus in (32, 40, 48, 56, 64, 96)]
    assert 0.25 < min(per_cpu) <= max(per_cpu) < 0.6
    assert max(per_cpu) < 1.2 * min(per_cpu)


@pytest.mark.parametrize(
    "described",
    [
        [node("a", 192, labels=MULTITHREADING)],
        [node("a", 192), node_load("a", 0, topology={"cpuModel": "x", "threads": 192, "cores": 96})],
    ],
    ids=["by a label", "by its agent"],
)
@pytest.mark.parametrize("limit", [None, 2])
def test_row_42_one_small_pod_does_not_bar_pytorch_from_a_large_node(described, limit):
    (placed,) = place(
        job("new", "pytorch", limit), cluster=[*described, PYTORCH, pod("small", cpu=1, on="a")]
    )
    assert placed.node == "a"
    assert placed.retention > 0.9


def test_the_agent_overrules_the_label_on_multithreading():
    load = node_load("a", 0, topology={"cpuModel": "x", "threads": 192, "cores": 192})
    cluster = [node("a", 192, labels=MULTITHREADING), load, PYTORCH, pod("small", cpu=1, on="a")]
    assert place(job("new", "pytorch"), cluster=cluster)[0].node is None


@pytest.mark.parametrize(
    "described",
    [[node("a", 4, labels=STATIC)], [node("a", 4), node_load("a", 0, age_s=999, cpuManagerPolicy="static")]],
    ids=["by a label", "by its agent, however long ago"],
)
def test_row_43_pods_with_exclusive_cpus_are_unharmed_by_a_spinning_job(described):
    crowd = [job(f"spinning{index}", "spinning", floor=0, on="a") for index in range(3)]
    pods = [guaranteed("two", "spinning", cpus=2, on="a"), guaranteed("one", "busy", on="a")]
    apart = place(pods, cluster=[*described, *profiles(), *crowd])
    sharing = place(pods, cluster=[node("a", 4), *profiles(), *crowd])
    assert [each.retention for each in apart] == [1, 1]
    assert max(each.retention for each in sharing) < 0.95


def test_exclusive_cpus_are_lost_to_other_pods_even_while_they_idle():
    cluster = [*profiles(), guaranteed("idle", "waiting", cpus=3, on="a"), job("first", "busy", on="a")]
    second = job("second", "busy", on="a")
    assert place(second, cluster=[node("a", 4, labels=STATIC), *cluster])[0].retention < 0.55
    assert place(second, cluster=[node("a", 4), *cluster])[0].retention > 0.9


def test_a_pool_that_has_sized_itself_does_not_shrink_for_a_later_exclusive_pod():
    cluster = [node("a", 16, labels=STATIC), PYTORCH, *profiles()]
    assert (
        place(job("new", "pytorch"), cluster=[*cluster, guaranteed("old", "busy", 4, on="a")])[0].node == "a"
    )
    (refused,) = place(guaranteed("new", "busy", 4), cluster=[*cluster, job("old", "pytorch", on="a")])
    assert "neighbour's retention" in " ".join(refused.reasons)


@pytest.mark.parametrize(("exclusive_started_at", "is_stalled"), [("09", False), ("10", False), ("11", True)])
def test_a_pool_keeps_its_size_when_another_scheduler_has_taken_its_cpus(exclusive_started_at, is_stalled):
    def since(hour):
        running = {"running": {"startedAt": f"2026-01-01T{hour}:00:00Z"}}
        return {"status": {"containerStatuses": [{"name": "main", "state": running}]}}

    pool = job("pool", "pytorch", floor=0, on="a") | since("10")
    exclusive = guaranteed("exclusive", "busy", 4, on="a") | since(exclusive_started_at)
    cluster = [node("a", 16, labels=STATIC), PYTORCH, *profiles(), pool, exclusive]
    (placed,) = place(guaranteed("onlooker", "busy", 1, on="a"), cluster=cluster)
    lost = placed.neighbours["default/pool"]
    assert (lost < 0.1) == is_stalled, "a pool that has stalled already has nothing left to lose"


@pytest.mark.parametrize(
    ("resources", "sidecar", "cpus"),
    [
        ({"limits": {"cpu": 2, "memory": "1Gi"}}, None, 2),
        ({"limits": {"cpu": "2000m", "memory": "1Gi"}}, {"limits": {"cpu": "100m", "memory": "1Gi"}}, 2),
        ({"limits": {"cpu": 2, "memory": "1Gi"}}, {"limits": {"cpu": 1, "memory": "1Gi"}}, 3),
        ({"limits": {"cpu": 2, "memory": "1Gi"}}, {}, 0),
        ({"limits": {"cpu": 1.5, "memory": "1Gi"}}, None, 0),
        ({"limits": {"cpu": 2}}, None, 0),
        ({"limits": {"cpu": 2, "memory": "1Gi"}, "requests": {"cpu": 1}}, None, 0),
    ],
)
def test_only_guaranteed_pods_with_whole_cpus_qualify(resources, sidecar, cpus):
    containers = [{"name": "main", "resources": resources}]
    if sidecar is not None:
        containers.append({"name": "sidecar", "resources": sidecar})
    assert parse_pod(pod("p", containers=containers), "test").whole_cpus == cpus


def test_a_label_with_no_meaning_is_named():
    with pytest.warns(UserWarning, match="cpu-manager-policy has no effect: expected none or static"):
        place(pod("p"), node("a", labels={"rlsched.io/cpu-manager-policy": "Static"}))


@settings(max_examples=10)
@given(
    st.sampled_from(["pytorch", "spinning", "passive", "busy"]),
    st.sampled_from([None, 2]),
    st.sampled_from([None, MULTITHREADING]),
)
def test_more_cores_never_admit_fewer_jobs(like, limit, labels):
    counts = [
        admitted([job(f"p{index}", like, limit, "1m") for index in range(min(100, 2 * cpus))], cpus, labels)
        for cpus in (2, 4, 6, 8, 16, 32, 56, 64, 256)
    ]
    assert all(fewer <= more for fewer, more in pairwise(counts)), counts
