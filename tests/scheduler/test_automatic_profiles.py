"""Profiles make themselves from what agents measure, and managed jobs count as busy until then."""

import json

import pytest

from rlsched.scheduler.core.automatic_profiles import MAX_IN_A_NAMESPACE
from tests.support.measured import OURS, Lab, seen_alone
from tests.support.objects import container, in_gang, marked, pod, profile

DAY_S = 86400


def job(name, *arguments, **fields):
    main = container(cpu="100m", env={"API_KEY": "hunter2"}) | {
        "command": ["train", "--token=hunter3", *arguments]
    }
    return pod(name, containers=[main], **(OURS | fields))


def lab_with_profile(cores=0.2, **fields):
    lab = Lab("a")
    lab.put(job("first", on="a"))
    lab.report("a", seen_alone("first", cores, stepsPerS=100, **fields))
    (write,) = lab.store_profiles()
    return lab, write.body


def after_report(lab, seconds, *pods):
    lab.wait(seconds)
    lab.report("a", *pods)
    return [write.body and write.body["spec"] for write in lab.store_profiles()]


def test_the_first_wave_cannot_flood_a_managed_namespace_and_later_seeds_use_its_profile():
    lab = Lab()
    lab.manage()
    jobs = [job(f"p{seed}", f"--seed={seed}") for seed in range(40)]
    assert sum(lab.place(body) is not None for body in jobs) == 4
    assert lab.events("ProfileNotFound") == {}

    lab.report(jobs[0]["spec"]["nodeName"], seen_alone("p0", 0.2, stepsPerS=50))
    (write,) = lab.store_profiles()
    assert "hunter" not in json.dumps(write.body)
    assert lab.filter(jobs[4]).decision.prediction.basis == "measured"
    assert 10 <= sum(lab.place(body) is not None for body in jobs[4:]) <= 24


def test_a_brief_look_admits_only_a_few_jobs_for_each_core():
    lab, stored = lab_with_profile(0.02, is_quiet=False, isBrief=True)
    assert (stored["spec"]["cpu"]["cores"], stored["spec"]["stepsPerS"]) == (0.25, 100)
    assert 4 <= sum(lab.place(job(f"p{seed}")) is not None for seed in range(19)) <= 12


@pytest.mark.parametrize("is_quiet", [True, False])
@pytest.mark.parametrize("cores", [0.02, 0.4])
def test_any_longer_look_replaces_a_brief_one_and_never_the_reverse(cores, is_quiet):
    lab, _ = lab_with_profile(0.3, is_quiet=False, isBrief=True)
    (renewed,) = after_report(lab, 31, seen_alone("first", cores, is_quiet=is_quiet, stepsPerS=100))
    assert renewed["cpu"]["cores"] == cores
    assert after_report(lab, 31, seen_alone("first", 1.0, is_quiet=False, isBrief=True, stepsPerS=9)) == []


@pytest.mark.parametrize(
    ("is_managed", "make"),
    [
        (False, job),
        (True, lambda name: job(name, restartPolicy="Always")),
        (True, lambda name: marked(job(name), {"rlsched.io/managed": "false"})),
    ],
)
def test_other_pods_go_by_their_requests(is_managed, make):
    lab = Lab()
    if is_managed:
        lab.manage()
    assert all(lab.place(make(f"p{index}")) for index in range(20))


def test_a_large_gang_starts_before_it_is_known_and_after():
    lab = Lab()
    lab.manage()
    for run in ("first", "second"):
        members = [in_gang(job(f"{run}{index}"), run, 12, "actor") for index in range(12)]
        lab.put(*members)
        assert all(list(map(lab.place, members)))
        lab.report(members[0]["spec"]["nodeName"], seen_alone(f"{run}0", 1.0))
        lab.store_profiles()
        for body in members:
            lab.delete(body)
    assert lab.scheduler.counts()["profiles"] == 5


def test_a_speed_from_busy_periods_is_an_estimate_until_a_quiet_one_comes():
    lab, stored = lab_with_profile(0.5, is_quiet=False, wantedCores=1.0)
    assert (stored["spec"]["basis"], stored["spec"]["stepsPerS"]) == ("estimated", 200)
    (spec,) = after_report(lab, 60, seen_alone("first", 0.9, stepsPerS=230))
    assert (spec["basis"], spec["stepsPerS"]) == ("measured", 230)
    assert (
        after_report(lab, 3600, seen_alone("first", 0.3, is_quiet=False, wantedCores=2.0, stepsPerS=9)) == []
    )


def test_a_job_with_no_readable_progress_gets_a_profile_of_what_it_uses():
    lab = Lab("a")
    lab.put(job("first", on="a"))
    (spec,) = after_report(lab, 0, seen_alone("first", 0.7))
    assert ("stepsPerS" in spec, spec["cpu"]["cores"], spec["memory"]) == (False, 0.7, {"peakBytes": 2**28})
    assert lab.filter(job("second")).decision.prediction.steps_per_s is None


def test_a_heavier_job_is_renewed_at_once_and_a_lighter_only_when_no_pod_bears_the_profile_out():
    lab, _ = lab_with_profile(0.2)
    lab.put(job("second", on="a"))
    heavy = seen_alone("first", 1.0, stepsPerS=100)
    light = seen_alone("second", 0.2, stepsPerS=100)
    assert [spec["cpu"]["cores"] for spec in after_report(lab, 60, heavy, light)] == [1.0]
    assert not any(after_report(lab, 60, heavy, light) for _ in range(30))
    renewals = [after_report(lab, 60, light) for _ in range(30)]
    assert [(minute, each[0]["cpu"]["cores"]) for minute, each in enumerate(renewals, 1) if each] == [
        (10, 0.2)
    ]


def test_memory_follows_a_buffer_up_and_falls_only_with_a_new_image():
    lab, _ = lab_with_profile(imageDigest="old")

    def peaks(seconds, gibibytes, image):
        seen = seen_alone("first", 0.2, stepsPerS=100, imageDigest=image, peakMemoryBytes=gibibytes * 2**30)
        return [spec["memory"]["peakBytes"] / 2**30 for spec in after_report(lab, seconds, seen)]

    assert [peaks(60, 4, "old"), peaks(3600, 1, "old")] == [[4], []]
    assert [peaks(60, 1, "new") for _ in range(11)] == [[]] * 10 + [[1]]


def test_one_young_pod_does_not_refute_a_profile_that_has_lain_unused():
    lab, _ = lab_with_profile(1.0)
    assert [after_report(lab, 3600, seen_alone("first", 0.05)) for _ in range(3)] == [[]] * 3


def test_a_light_pod_that_is_quiet_and_a_heavy_one_that_is_not_do_not_take_turns():
    lab, _ = lab_with_profile(0.3)
    lab.put(job("second", on="a"))
    reports = [seen_alone("second", 1.0, is_quiet=False), seen_alone("first", 0.3, stepsPerS=100)] * 15
    specs = [spec for each in reports for spec in after_report(lab, 40, each)]
    assert [(spec["basis"], spec["cpu"]["cores"]) for spec in specs] == [("measured", 1.0)]


def test_a_projection_is_taken_back_once_the_job_has_stopped_growing():
    lab, _ = lab_with_profile(projectedMemoryBytes=2**32)
    assert after_report(lab, 60, seen_alone("first", 0.2)) == []
    (spec,) = after_report(lab, 60, seen_alone("first", 0.2, projectedMemoryBytes=2**28))
    assert spec["memory"] == {"peakBytes": 2**28}


def test_a_projection_never_makes_a_job_too_large_for_the_node_that_it_ran_on():
    lab, _ = lab_with_profile(projectedMemoryBytes=10**15)
    lab.delete(lab.bodies["first"])
    assert lab.place(job("second")) == "a"


@pytest.mark.parametrize("how", ["written", "edited", "broken"])
def test_a_users_profile_is_never_overwritten_or_deleted(how):
    lab, stored = lab_with_profile()
    if how == "written":
        lab.put(profile(stored["metadata"]["name"], like="waiting"))
    elif how == "edited":
        stored["spec"]["cpu"]["cores"] = 0.21
        lab.put(stored)
    else:
        with pytest.raises(ValueError, match="cpu"):
            lab.put(stored | {"spec": {}})
    assert after_report(lab, 3600, seen_alone("first", 2.0)) == []
    lab.delete(lab.bodies["first"])
    lab.wait(100 * DAY_S)
    lab.scheduler.profiles.review_use()
    assert lab.store_profiles() == []


def test_a_profile_expires_only_once_it_is_unused():
    lab, _ = lab_with_profile()

    def writes_in(days):
        found = []
        for _ in range(days):
            lab.wait(DAY_S)
            lab.scheduler.profiles.review_use()
            found += ["renewed" if write.body else "deleted" for write in lab.store_profiles()]
        return found

    assert writes_in(30) == ["renewed"] * 15
    lab.delete(lab.bodies["first"])
    assert (writes_in(14), writes_in(1)) == ([], ["deleted"])


def test_a_namespace_keeps_only_so_many():
    lab = Lab("a")
    for index in range(MAX_IN_A_NAMESPACE + 3):
        lab.put(job("p", f"--size={index}", on="a"))
        after_report(lab, 1, seen_alone("p", 0.1))
    lab.wait(60)
    lab.scheduler.profiles.review_use()
    assert [write.body for write in lab.store_profiles()] == [None] * 3


def test_a_report_reaches_only_the_profiles_of_pods_on_its_own_node_and_only_while_it_is_fresh():
    lab = Lab()
    lab.put(job("theirs", on="b", metadata={"namespace": "other"}), job("ours", on="a"))
    lab.report("a", seen_alone("theirs", 1.0))
    lab.report("a", seen_alone("ours", 1.0), age_s=120)
    assert lab.store_profiles() == []
    lab.report("a", seen_alone("ours", 1.0))
    assert [write.name.namespace for write in lab.store_profiles()] == ["default"]
