"""Which of a sweep's jobs start, on a machine that the tests describe. No process runs."""

import pytest

from rlsched.common.objects.values import GPU, Node
from rlsched.predictor.sharing.fallback import FallbackPredictor, PriorPredictor
from rlsched.predictor.sharing.profile_summary import ProfileSummary
from rlsched.sweep.gpus import GpuSharing
from rlsched.sweep.groups import Family
from rlsched.sweep.memory import MemoryWatch
from rlsched.sweep.planner import Planner
from rlsched.sweep.workstation import Workstation
from tests.support.sweeps import GIB, idle_gpus
from tests.support.sweeps import planned_job as job


def planner_for(cpus, gpus=0):
    node = Node("here", cpus, {"cpu": 1000 * cpus, "memory": 8 * GIB, "pods": 100})
    workstation = Workstation(node, idle_gpus(gpus), 100)
    return Planner(
        workstation, FallbackPredictor(PriorPredictor()), MemoryWatch(None), GpuSharing(workstation.gpus)
    )


def started(planner, *jobs, alive=()):
    planner.sync(alive)
    return [each.name for each in planner.choose(jobs, 0.0)]


def test_a_cpu_request_counts_only_until_the_job_is_measured():
    unknown = [job(name, {"cpu": 3000}) for name in "ab"]
    assert started(planner_for(4), *unknown) == ["a"]
    assert unknown[1].wait_reason == "insufficient CPU for its request"
    assert started(planner_for(4), *(job(name, {"cpu": 3000}, cores=1) for name in "ab")) == ["a", "b"]


def test_jobs_share_the_cpus_equally_whatever_they_request():
    planner = planner_for(2)
    jobs = [job("a", {"cpu": 1000}), job("b", {"cpu": 100}), job("c"), job("d")]
    planner.sync(jobs)
    planner.predict_retentions()
    assert [round(each.current_retention, 3) for each in jobs] == [0.5] * 4


def test_a_request_beyond_the_machine_is_explained_in_cores():
    large = job("large", {"cpu": 8000})
    assert started(planner_for(2), large) == []
    assert large.cause.startswith("insufficient CPU for its request (needs 8, 2 free): lower the request")


def test_a_paused_job_frees_its_cores_and_keeps_its_memory():
    paused = job("paused", cores=2, peak_gib=6)
    paused.state = "paused"
    large = job("large", cores=2, peak_gib=3)
    assert started(planner_for(2), large, job("small", cores=2, peak_gib=1), alive=[paused]) == ["small"]
    assert "insufficient memory" in large.wait_reason


def test_two_shares_of_one_gpu_do_not_pass_for_two_gpus():
    both = job("both", {GPU: 2})
    assert started(planner_for(4, gpus=1), both) == []
    assert both.cause == "insufficient nvidia.com/gpu (needs 2, and the machine has 1)"
    assert started(planner_for(4, gpus=2), job("both", {GPU: 2})) == ["both"]


def test_a_paused_job_that_waits_in_the_queue_still_counts_as_idle():
    paused = job("paused", cores=2)
    paused.group.summary = paused.group.summary._replace(pool=2)
    paused.state = "paused"
    light = [job(name, cores=0.3) for name in "abc"]
    running = job("running", cores=1)
    assert started(planner_for(2), paused, *light, alive=[running, paused])[:3] == ["a", "b", "c"]
    assert all(each.wait_reason == "" for each in light)


def test_a_job_that_needs_a_gpu_where_there_is_none_does_not_wait_for_others_to_end():
    on_gpu = job("on-gpu", {GPU: 1})
    assert started(planner_for(4), on_gpu, alive=[job("running", cores=1)]) == []
    assert on_gpu.cause == "insufficient nvidia.com/gpu (needs 1, and the machine has 0)"


@pytest.mark.parametrize(("other_cores", "count"), [(0, 8), (3, 5), (8, 1), (30, 1)])
@pytest.mark.parametrize("cores", [None, 1])
def test_51_other_work_leaves_fewer_jobs_but_always_one(other_cores, count, cores):
    planner = planner_for(8)
    planner.set_other_work(other_cores)
    assert len(started(planner, *(job(f"j{index}", cores=cores) for index in range(30)))) == count


def test_49_a_light_profile_from_an_earlier_sweep_is_not_believed_at_first():
    jobs = [job(f"j{index}", cores=0.1) for index in range(14)]
    assert len(started(planner_for(2), *jobs)) == 14
    for each in jobs:
        each.group.is_profile_doubted = True
    assert len(started(planner_for(2), *jobs)) == 2


def test_unprofiled_seeds_fill_the_cores_at_once_only_if_their_threads_are_known():
    jobs = [job(f"j{index}") for index in range(9)]
    for each in jobs:
        each.group = jobs[0].group
    assert len(started(planner_for(4), *jobs)) == 2
    jobs[0].group.threads = 1
    assert len(started(planner_for(4), *jobs)) == 4


def test_a_light_point_of_a_grid_is_a_guess_for_a_few_others_and_one_that_belies_it_is_paused():
    family = Family(ProfileSummary.of_use(0.1))
    jobs = [job(f"j{index}") for index in range(14)]
    for each in jobs:
        each.group.family = family
    planner = planner_for(2)
    assert len(started(planner, *jobs)) == 4
    for each in jobs[:4]:
        each.may_be_paused = each.group.is_profile_stable = True
        each.group.summary = ProfileSummary.of_use(2.0)
    planner.sync(jobs[:4])
    assert planner.find_job_to_pause() is jobs[3]
