"""A pod or gang that only our own rules keep waiting preempts the fewest pods, or asks for a node."""

import random
from itertools import combinations

import pytest

from tests.support.measured import OURS, Lab, seen_alone
from tests.support.objects import gpu_node, gpu_pod, in_gang, node, pod, profile

HIGH = OURS | {"priority": 100}


def low(name, on, job="busy", **fields):
    return pod(name, job, "100m", on=on, **(OURS | fields))


def preempt(lab, *pending):
    """Returns the names of the victims, or None if there is no plan."""
    lab.put(*pending)
    assert not any(lab.filter(body).nodes for body in pending)
    lab.wait(3)
    planned = lab.scheduler.preemptor.plan()
    if planned is None:
        return None
    assert lab.scheduler.preemptor.begin(planned)
    lab.scheduler.preemptor.finish(planned)
    return sorted(victim.name for victim in planned.preemption.victims)


def test_53_the_fewest_pods_are_preempted_and_their_room_is_kept():
    lab = Lab()
    lab.put(
        low("a1", "a"),
        low("a2", "a"),
        low("b1", "b"),
        low("light", "b", "waiting"),
        low("b2", "b", priority=-1),
    )
    lab.put(low("a3", "a"))
    urgent = pod("urgent", "busy", "1", floor=0.8, **HIGH)
    assert preempt(lab, urgent) == ["b2"]
    lab.delete(lab.bodies["b2"])
    lab.wait(1)
    assert lab.place(pod("rival", "waiting", "0", **HIGH)) != "b"
    assert lab.place(urgent) == "b"
    assert list(lab.events("Preempted")) == ["b2"]


@pytest.mark.parametrize("seed", range(12))
def test_no_smaller_set_of_victims_would_do(seed):
    rng = random.Random(seed)
    jobs = {f"p{index}": (rng.choice("ab"), rng.choice(["busy", "busy", "waiting"])) for index in range(6)}
    jobs |= {"x": ("a", "busy"), "y": ("b", "busy")}

    def lab_without(names):
        lab = Lab()
        lab.put(*(low(name, *job) for name, job in jobs.items() if name not in names))
        return lab

    def urgent():
        return pod("urgent", "spinning", "100m", **HIGH)

    victims = preempt(lab_without(()), urgent())
    assert lab_without(victims).place(urgent())
    same_node = ([name for name in jobs if jobs[name][0] == on] for on in "ab")
    fewer = (each for names in same_node for each in combinations(names, len(victims) - 1))
    assert not any(lab_without(names).place(urgent()) for names in fewer)


def test_memory_that_a_profile_or_a_gpu_needs_is_made_by_preemption():
    lab = Lab("a")
    large = profile("large", like="waiting")
    large["spec"]["memory"] = {"peakBytes": 10 * 2**30}
    lab.put(large, low("small", "a", "waiting"), low("big", "a", "large"))
    assert preempt(lab, pod("urgent", "large", **HIGH)) == ["big"]

    lab = Lab("a")
    lab.put(gpu_node("a", replicas=4), gpu_pod("small", "2Gi", on="a"), gpu_pod("big", "10Gi", on="a"))
    assert preempt(lab, gpu_pod("urgent", "10Gi", **HIGH)) == ["big"]


@pytest.mark.parametrize(
    ("victim", "urgent"),
    [
        ({}, {"preemptionPolicy": "Never"}),
        ({"priority": 100}, {}),
        ({"metadata": {"ownerReferences": [{"kind": "DaemonSet"}]}}, {}),
        ({}, {"nodeSelector": {"no": "such"}}),
        ({}, {}),
    ],
)
def test_nobody_is_preempted_who_may_not_be(victim, urgent):
    lab = Lab("a")
    lab.put(low("equal", "a", None, priority=100), low("other", "a", **victim), low("idle", "a", None))
    assert preempt(lab, pod("urgent", "spinning", "100m", **(HIGH | urgent))) == (
        None if victim or urgent else ["other"]
    )


@pytest.mark.parametrize("age_s", [120, 400])
def test_nobody_is_preempted_while_the_nodes_agent_is_silent(age_s):
    lab = Lab("a")
    lab.put(low("hog", "a"))
    lab.report("a", {"uid": "hog", "cpuCores": 2.0}, age_s=age_s)
    urgent = pod("urgent", "spinning", **HIGH)
    assert preempt(lab, urgent) is None
    lab.wait(20)
    lab.report("a", {"uid": "hog", "cpuCores": 2.0})
    assert preempt(lab, urgent) == ["hog"]


@pytest.mark.parametrize(("cores", "victims"), [(0.05, None), (1.0, 1), (None, 1)])
def test_jobs_that_only_count_as_busy_are_measured_before_any_is_preempted(cores, victims):
    lab = Lab("a")
    lab.manage()
    lab.put(low("one", "a", None), low("two", "a", None))
    lab.report("a")
    urgent = pod("urgent", "busy", "100m", floor=0.7, **HIGH)
    assert preempt(lab, urgent) is None
    lab.wait(20 if cores else 120)  # Jobs that stay unknown are not waited for for ever.
    lab.report("a", *(seen_alone(name, cores) for name in ("one", "two") if cores))
    lab.store_profiles()
    planned = lab.scheduler.preemptor.plan()
    assert (planned and len(planned.preemption.victims)) == victims
    assert bool(lab.place(urgent)) == (victims is None)


def test_the_service_does_not_preempt_itself():
    lab = Lab("a")
    lab.scheduler.preemptor.own_namespace = "rlsched"
    lab.put(pod("service", cpu="1", on="a", metadata={"namespace": "rlsched"}))
    assert preempt(lab, pod("urgent", "spinning", **HIGH)) is None


def test_a_pod_with_a_volume_preempts_among_the_nodes_that_were_offered_however_many():
    lab = Lab([f"n{index}" for index in range(260)])
    lab.put(*(low(f"on-{name}", name, priority=-1) for name in lab.nodes))
    assert len(preempt(lab, pod("urgent", "spinning", volumes=[{"persistentVolumeClaim": {}}], **OURS))) == 1


def test_a_plan_is_void_if_room_has_come_by_itself_but_not_for_an_idle_newcomer():
    for change, goes_ahead in (("room", False), ("newcomer", True)):
        lab = Lab()
        lab.put(low("victim", "a"), low("equal", "b", priority=100))
        lab.filter(pod("urgent", "spinning", **HIGH))
        lab.wait(3)
        planned = lab.scheduler.preemptor.plan()
        if change == "room":
            lab.delete(lab.bodies["equal"])
        else:
            lab.put(pod("idle", cpu="0", on="a"))
        assert lab.scheduler.preemptor.begin(planned) == goes_ahead


def test_after_a_restart_victims_that_are_leaving_are_enough():
    lab = Lab()
    lab.put(low("leaving", "a", metadata={"deletionTimestamp": "2027-01-01T00:00:00Z"}), low("stays", "b"))
    assert preempt(lab, pod("urgent", "spinning", **HIGH)) == []


def test_a_pod_that_fails_to_start_all_the_same_does_not_go_on_preempting():
    lab = Lab("a")
    lab.put(low("first", "a"))
    urgent = pod("urgent", "spinning", **HIGH)
    assert preempt(lab, urgent) == ["first"]
    lab.delete(lab.bodies["first"])
    lab.put(pod("theirs", "busy", on="a"))
    for _ in range(8):
        lab.wait(60)
        assert preempt(lab, urgent) is None


def test_a_protected_victim_is_spared_for_another():
    lab = Lab()
    lab.put(low("protected", "a"), low("other", "b"))
    lab.filter(pod("urgent", "spinning", **HIGH))
    lab.wait(3)
    preemptor = lab.scheduler.preemptor
    planned = preemptor.plan()
    preemptor.spare(planned, planned.preemption.victims[0], "a budget")
    assert [each.name for each in (*planned.preemption.victims, *preemptor.plan().preemption.victims)] == [
        "protected",
        "other",
    ]


def gang(size):
    return [in_gang(pod(f"m{index}", "spinning", **HIGH), "urgent", size) for index in range(size)]


def test_54_a_gang_gets_its_victims_on_two_nodes_and_spares_the_third():
    lab = Lab("abc")
    lab.put(low("a1", "a"), low("b1", "b"), low("b2", "b"), low("c1", "c"))
    members = gang(2)
    assert preempt(lab, *members) == ["a1", "c1"]
    lab.delete(lab.bodies["a1"])
    lab.delete(lab.bodies["c1"])
    assert sorted(map(lab.place, members)) == ["a", "c"]


def test_54_nobody_is_evicted_for_a_gang_that_could_not_start():
    lab = Lab()
    lab.put(low("a1", "a"), low("b1", "b", priority=100))
    assert preempt(lab, *gang(2)) is None


def demands(lab, *pending):
    lab.put(*pending)
    for body in pending:
        lab.filter(body)
    lab.wait(61)
    return {each.pod.name: each for each in lab.scheduler.demand.current()}


def full(**settings):
    lab = Lab(**settings)
    lab.put(low("a1", "a"), low("b1", "b"))
    return lab


def test_55_a_node_is_asked_for_by_what_the_pod_uses_until_the_pod_starts():
    lab = full(scale_up_to_nodes=3)
    waiting = pod("waits", "spinning", "100m", **OURS)
    (demand,) = demands(lab, waiting).values()
    assert (1500 < demand.needs["cpu"] <= 2000, demand.busy_namespaces) == (True, ["default"])
    lab.put(node("new", taints=[{"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}]))
    lab.nodes.append("new")
    assert list(demands(lab, waiting)) == ["waits"]
    lab.put(node("new"))
    assert lab.place(waiting) == "new"
    assert demands(lab, pod("next", "spinning", **OURS)) == {}, "the cluster has all the nodes that it may"


def test_a_new_node_that_stays_useless_counts_towards_the_cap():
    lab = full(scale_up_to_nodes=3)
    waiting = pod("waits", "spinning", **OURS)
    assert demands(lab, waiting)
    lab.put(node("broken", unschedulable=True))
    assert [bool(demands(lab, waiting)) for _ in range(12)] == [True] * 10 + [False] * 2


def test_no_node_is_asked_for_by_default_or_beyond_the_cap_or_for_half_a_gang():
    def singles():
        return [pod(f"p{index}", "spinning", **OURS) for index in range(9)]

    assert demands(full(), *singles()) == {}
    assert len(demands(full(scale_up_to_nodes=5), *singles())) == 3
    assert len(demands(full(scale_up_to_nodes=5), *gang(3))) == 3
    assert demands(full(scale_up_to_nodes=4), *gang(3)) == {}


@pytest.mark.parametrize(
    "fields",
    [
        {"job": "huge"},
        {"job": "spinning", "cpu": "2"},  # An autoscaler sees this one by itself.
        {"job": "spinning", "nodeSelector": {"kubernetes.io/hostname": "a"}},
    ],
)
def test_no_node_is_asked_for_where_none_would_help(fields):
    lab = full(scale_up_to_nodes=10)
    huge = profile("huge", like="waiting")
    huge["spec"]["memory"] = {"peakBytes": 2**40}
    lab.put(huge, node("a", labels={"kubernetes.io/hostname": "a"}))
    assert demands(lab, pod("waits", **(OURS | fields))) == {}
