"""A pod that stays below its floor closes its node, and is moved if it allows that and would clearly gain."""

from types import SimpleNamespace

import pytest

from rlsched.common.objects.pods import parse_pod
from rlsched.common.objects.values import AffinityTerm, Requirement
from rlsched.scheduler.controllers.eviction import why_not_all_replaced
from rlsched.scheduler.controllers.moving import move_once
from tests.support.measured import OURS, Lab, starved
from tests.support.objects import in_gang, marked, node, pod, profile

IGNORE = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}
HOG = {"uid": "hog", "cpuCores": 1.9}


def movable(name, job="busy", **fields):
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "job", "uid": name[0], "controller": True}
    body = pod(name, job, "50m", metadata={"ownerReferences": [owner]}, **(OURS | fields))
    return marked(body, annotations={"rlsched.io/movable": "true"})


def beside_a_hog(*bodies, nodes="ab", **settings):
    lab = Lab(nodes, **settings)
    lab.put(pod("hog", cpu="100m", on="a"), *bodies)
    return lab


def measure(lab, minutes, **by_node):
    by_node = {"a": [starved("slow", 0.1, "hog"), HOG]} | by_node
    for _ in range(minutes):
        lab.wait(60)
        for name in lab.nodes:
            lab.report(name, *by_node.get(name, ()))


def moves(lab, volumes=()):
    """Does as the controller does, and returns the names and new nodes of all the moves that are due."""
    mover = lab.scheduler.mover
    made = []
    for _ in range(5):
        crawler = mover.next_crawler()
        move = crawler and mover.plan(crawler, {each.key: volumes for each in crawler.members})
        if move and mover.begin(move):
            made.append((sorted(each.name for each in move.members), sorted(move.nodes)))
    return made


def is_closed(lab):
    probe = pod(f"probe-{len(lab.bodies)}", cpu="0", **OURS)
    result = lab.filter(probe)
    lab.delete(probe)
    return "a pod on the node is measured below its floor" in result.decision.rules


def test_a_node_closes_after_a_while_names_the_cause_and_opens_when_that_has_gone():
    lab = beside_a_hog(pod("slow", "busy", "50m", on="a"))
    measure(lab, 2)
    assert not is_closed(lab)
    measure(lab, 1)
    assert is_closed(lab)
    assert "The likely cause is default/hog" in lab.events("BelowFloor")["slow"]
    assert moves(lab) == []
    lab.delete(lab.bodies["hog"])
    assert not is_closed(lab)


def test_one_good_report_or_a_silence_starts_the_count_again():
    lab = beside_a_hog(movable("slow", on="a"))
    measure(lab, 2)
    measure(lab, 1, a=[HOG])
    measure(lab, 2)
    assert not is_closed(lab)
    measure(lab, 1)
    lab.wait(40)
    assert (is_closed(lab), moves(lab)) == (True, [])
    lab.wait(60)
    assert not is_closed(lab)
    measure(lab, 1)
    assert (is_closed(lab), moves(lab)) == (False, [])


@pytest.mark.parametrize("job", ["busy", "spinning"])
def test_false_steps_close_no_node(job):
    lab = beside_a_hog(movable("slow", job, on="a"))
    liar = {"uid": "slow", "cpuCores": 1.0, "lately": {"cpuCores": 1.0, "stepsPerS": 0.001}}
    measure(lab, 10, a=[liar])
    assert (is_closed(lab), moves(lab)) == (False, [])


def test_nor_do_they_for_a_job_that_waits_a_little_for_the_cpus():
    body = profile("here", like="busy")
    body["spec"]["machine"]["cpuModel"] = "test"
    lab = beside_a_hog(body, movable("slow", "here", on="a"))
    measure(lab, 10, a=[starved("slow", 0.7, "hog", stepsPerS=0.001)])
    assert not is_closed(lab)


def test_a_spinning_job_is_judged_by_its_steps_once_the_kernel_shows_that_it_starves():
    body = profile("here", like="spinning")
    body["spec"]["machine"]["cpuModel"] = "test"
    lab = beside_a_hog(body, pod("slow", "here", on="a"))
    measure(lab, 3, a=[starved("slow", 1.3, "hog", stepsPerS=0.03 * body["spec"]["stepsPerS"]), HOG])
    assert "runs at 0.03 of its speed" in lab.events("BelowFloor")["slow"]


def test_a_floor_that_is_not_paid_for_closes_no_node():
    lab = beside_a_hog(pod("slow", "busy", "50m", on="a", floor=1))
    measure(lab, 5, a=[starved("slow", 0.7, "hog")])
    assert not is_closed(lab)


def test_a_move_keeps_the_new_node_for_the_replacement_which_is_then_marked():
    lab = beside_a_hog(movable("slow", on="a"))
    measure(lab, 3)
    assert moves(lab) == [(["slow"], ["b"])]
    lab.delete(lab.bodies["slow"])
    lab.wait(20)
    assert lab.place(pod("rival", **OURS)) is None
    assert lab.place(movable("slow-again")) == "b"
    assert [key.name for key in lab.scheduler.mover.take_replacements_to_mark()] == ["slow-again"]
    assert lab.place(pod("rival", **OURS))


def test_each_pod_that_may_be_the_replacement_is_marked_until_the_mark_shows():
    lab = beside_a_hog(movable("slow", on="a"))
    measure(lab, 3)
    assert moves(lab)
    lab.put(movable("sibling"), movable("second"), movable("unrelated"))

    def to_mark():
        lab.wait(11)
        return [key.name for key in lab.scheduler.mover.take_replacements_to_mark()]

    assert to_mark() == ["sibling", "second"]
    lab.put(marked(lab.bodies["sibling"], annotations={"rlsched.io/moved-at": "now"}))
    assert to_mark() == ["second"]


def test_a_pod_that_is_leaving_anyway_is_not_moved():
    lab = beside_a_hog(movable("slow", on="a"))
    measure(lab, 3)
    lab.bodies["slow"]["metadata"]["deletionTimestamp"] = "2027-01-01T00:00:00Z"
    lab.put(lab.bodies["slow"])
    assert moves(lab) == []


@pytest.mark.parametrize(("utilisation", "closes"), [(0.9, False), (0.2, True)])
def test_a_job_on_a_gpu_is_judged_by_its_time_there_and_not_by_false_steps(utilisation, closes):
    body = profile("here", like="busy")
    body["spec"]["machine"]["cpuModel"] = "test"
    body["spec"]["gpu"] = {"model": "T4", "memoryBytes": 1, "utilisation": 0.95}
    lab = beside_a_hog(body, pod("slow", "here", on="a"))
    measure(lab, 3, a=[starved("slow", 1.0, "hog", stepsPerS=0.001, gpuUtilisation=utilisation)])
    assert is_closed(lab) == closes


@pytest.mark.parametrize(
    ("rules", "is_moved"),
    [
        ([IGNORE], True),
        ([{"action": "Count", "onExitCodes": {"operator": "In", "values": [143]}}, IGNORE], False),
        ([], False),
    ],
)
def test_only_a_job_that_cannot_fail_for_it_counts_as_coming_back(rules, is_moved):
    job = {"metadata": {"uid": "s"}, "spec": {"backoffLimit": 0, "podFailurePolicy": {"rules": rules}}}
    api = SimpleNamespace(call=lambda *_: job)
    assert (why_not_all_replaced(api, [parse_pod(movable("slow"), "test")]) is None) == is_moved


def test_the_new_node_is_given_up_if_no_replacement_comes():
    lab = beside_a_hog(movable("slow", on="a"))
    measure(lab, 3)
    assert moves(lab)
    lab.delete(lab.bodies["slow"])
    lab.wait(1)
    lab.wait(421)
    assert lab.place(pod("rival", **OURS))


def estimated():
    body = profile("guess", like="busy")
    body["spec"] |= {"basis": "estimated", "estimation": {}}
    return body


@pytest.mark.parametrize(
    ("bodies", "cause"),
    [
        (lambda: [estimated(), movable("slow", "guess", on="a")], "only an estimate"),
        (lambda: [movable("slow", on="a", nodeSelector={"zone": "x"})], "no other node has room"),
        (lambda: [movable("slow", on="a", resourceClaims=[{"resourceClaimName": "c"}])], "cannot tell where"),
        (lambda: [marked(movable("slow", on="a"), annotations={"rlsched.io/moved-at": "x"})], None),
        (
            lambda: [
                in_gang(movable("slow", on="a"), "g", 2),
                in_gang(pod("peer", "waiting", on="b"), "g", 2),
            ],
            "peer",
        ),
    ],
)
def test_a_pod_stays_and_is_told_why(bodies, cause):
    lab = beside_a_hog(*bodies())
    measure(lab, 3)
    assert (is_closed(lab), moves(lab)) == (True, [])
    assert cause in lab.events("NotMoved")["slow"] if cause else lab.events("NotMoved") == {}


def test_a_pod_goes_only_where_its_volumes_are_and_an_agent_reports():
    lab = beside_a_hog(movable("slow", on="a"), nodes="abc")
    lab.put(
        node("c", labels={"zone": "x"}),
        node("unwatched", labels={"zone": "x"}),
        pod("light", "waiting", on="c"),
    )
    measure(lab, 3)
    assert moves(lab, [[AffinityTerm((Requirement("zone", "In", ("x",)),), ())]]) == [(["slow"], ["c"])]


def test_a_gang_moves_whole():
    lab = beside_a_hog(
        *(in_gang(movable(name, on=on), "g", 2) for name, on in (("slow", "a"), ("second", "b")))
    )
    measure(lab, 3)
    assert moves(lab) == [(["second", "slow"], ["b"])]


def test_56_two_pods_that_would_each_gain_in_the_others_place_make_at_most_one_move():
    lab = beside_a_hog(
        movable("slow", "spinning", on="a"), movable("other", on="b"), pod("hog-b", cpu="1", on="b")
    )
    made = []
    for _ in range(9):
        on_b = [starved("other", 0.3, "hog-b"), {"uid": "hog-b", "cpuCores": 0.1}]
        measure(lab, 1, a=[starved("slow", 0.2, "hog"), {"uid": "hog", "cpuCores": 0.6}], b=on_b)
        made += moves(lab)
    assert len(lab.events("BelowFloor")) == 2
    assert len(made) <= 1


def test_56_nothing_is_moved_when_every_node_is_equally_bad():
    lab = beside_a_hog(movable("slow", on="a"), pod("hog-b", cpu="100m", on="b"))
    for _ in range(30):
        measure(lab, 1, b=[{"uid": "hog-b", "cpuCores": 1.9}])
        assert moves(lab) == []
    assert lab.events("NotMoved")


@pytest.mark.parametrize(("per_hour", "expected"), [(0, 0), (6, 1), (60, 2)])
def test_the_rate_of_moves_is_capped(per_hour, expected):
    others = [movable("other", on="b"), pod("hog-b", cpu="100m", on="b")]
    lab = beside_a_hog(movable("slow", on="a"), *others, nodes="abcd", moves_per_hour=per_hour)
    made = []
    for _ in range(8):
        measure(lab, 1, b=[starved("other", 0.1, "hog-b"), {"uid": "hog-b", "cpuCores": 1.9}])
        made.append(len(moves(lab)))
    assert (sum(made), max(made)) == (expected, min(1, expected))


def test_shadow_mode_only_reports_a_move():
    def call(method, path, *_):
        assert method == "GET"
        return {"metadata": {"uid": "s"}, "spec": {"backoffLimit": 6}}

    lab = beside_a_hog(movable("slow", on="a", schedulerName="default-scheduler"))
    measure(lab, 3)
    move_once(SimpleNamespace(call=call), lab.scheduler.mover, None, only_report=True)
    assert "would move the pod from a, where it keeps 0.10" in lab.events("ShadowMove")["slow"]
    assert lab.place(pod("rival", **OURS)) == "b"
