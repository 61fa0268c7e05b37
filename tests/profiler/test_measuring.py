"""The agent tells from cgroups and logs what a pod does alone, and who starves it."""

from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from rlsched.common.api.node_load import Topology
from rlsched.common.objects.values import Pod
from rlsched.profiler.agent.contention import contention_on
from rlsched.profiler.agent.first_look import FirstLook
from rlsched.profiler.agent.local_pods import LocalPod
from rlsched.profiler.agent.measuring import PodMeters
from rlsched.profiler.agent.usage import NodeUse, PodUse
from rlsched.profiler.jobs.steps import Report
from rlsched.profiler.system.cgroup_counters import CgroupUse
from tests.support.kubelet import cri_line


class Node:
    """Its two cores are read every ten seconds. The job requests a quarter of a core, and others one."""

    def __init__(self, has_pressure=True):
        self._meters = PodMeters(Topology(cpu_model="x", threads=2, cores=2), 10)
        self._has_pressure = has_pressure
        self._log = SimpleNamespace(latest=None, reads_bar=False, learning=None)
        self._now_s = 0.0
        self._waited_s = 0.0
        self.memory_bytes = 2**20
        self.started_s = 0.0
        self.run(1, 0.0)

    def run(self, intervals, cores, rate=None, waits=0.0, growth=0, **others):
        for _ in range(intervals):
            self._now_s += 10
            self._waited_s += 10 * waits
            self.memory_bytes += growth
            if rate is not None:
                self._log.latest = Report(
                    self._now_s, 10 * rate + (self._log.latest.steps if self._log.latest else 0)
                )
            pressure = {"cpu": self._waited_s} if self._has_pressure else {}
            totals = CgroupUse(0.0, None, None, None, None, pressure, self.memory_bytes)
            uses = {name: PodUse(totals, each) for name, each in {"job": cores, **others}.items()}
            pods = {
                name: LocalPod(
                    Pod(
                        "default",
                        name,
                        name,
                        requests={"cpu": 250 if name == "job" else 1000},
                        fingerprint="auto",
                    ),
                    "main",
                    None,
                    None,
                    self.started_s,
                )
                for name in uses
                if name != "outside"
            }
            use = NodeUse(self._now_s, 0.0, cores + sum(others.values()), {}, uses)
            self._meters.update(use, pods, {"job": self._log})
        return self._meters.by_uid["job"]


def test_a_job_is_known_soon_after_its_warm_up_and_its_start_is_left_out():
    node = Node()
    assert node.run(2, 1.0).alone() is None
    alone = node.run(3, 0.2, rate=50).alone()
    assert (alone.is_quiet, alone.wanted_cores, alone.steps_per_s, alone.startup_s) == (True, 0.2, 50, 40)


def test_a_silent_job_is_known_after_a_minute_and_an_idle_one_much_later():
    assert Node().run(5, 0.5).alone() is None
    alone = Node().run(6, 0.5).alone()
    assert (alone.wanted_cores, alone.steps_per_s) == (0.5, None)
    assert Node().run(30, 0.0).alone() is None
    assert Node().run(33, 0.0).alone().wanted_cores == 0


@pytest.mark.parametrize("has_pressure", [True, False])
def test_beside_a_hog_it_starves_and_its_use_alone_is_an_estimate_until_a_quiet_period(has_pressure):
    node = Node(has_pressure)
    meter = node.run(8, 0.4, rate=40, waits=0.6, hog=1.5, modest=0.1)
    assert (meter.alone().is_quiet, meter.alone().wanted_cores) == (False, 1)
    assert (meter.lately().starved_by, meter.lately().steps_per_s) == ("hog", 40)
    node.run(3, 1.0, rate=100, modest=0.1)
    meter = node.run(8, 0.4, rate=40, waits=0.6, outside=1.6)
    assert (meter.alone().is_quiet, meter.alone().steps_per_s) == (True, 100)
    assert (meter.lately().is_starved, meter.lately().starved_by) == (True, None)


@pytest.mark.parametrize("has_pressure", [True, False])
def test_a_job_that_wants_little_does_not_starve_on_a_full_node_whatever_it_prints(has_pressure):
    meter = Node(has_pressure).run(8, 0.1, rate=0.001, waits=0.05, hog=1.9)
    assert meter.lately().is_starved is None
    assert meter.alone().wanted_cores < 0.12


def test_a_job_whose_own_threads_queue_on_an_empty_node_does_not_starve():
    meter = Node().run(8, 2.0, rate=10, waits=0.9)
    assert (meter.lately().is_starved, meter.alone().is_quiet, meter.alone().wanted_cores) == (None, True, 2)


def test_steady_growth_is_projected_and_one_jump_is_not():
    node = Node()
    assert (
        node.run(10, 1.0, rate=5, growth=2**20).alone().projected_memory_bytes
        == node.memory_bytes + 10 * 2**20
    )
    node = Node()
    node.run(10, 1.0, rate=5)
    assert node.run(1, 1.0, rate=5, growth=2**30).alone().projected_memory_bytes == node.memory_bytes


def test_a_restarted_container_is_measured_anew():
    node = Node()
    assert node.run(8, 1.0, rate=5).alone()
    node.started_s = 95.0
    assert node.run(1, 1.0, rate=5).alone() is None


@pytest.mark.parametrize(
    ("request_cores", "outside_cores", "passing_cores", "cause"),
    [(0.5, 0.8, 0, "hog"), (0.5, 1.2, 0, None), (1.0, 0.8, 0, None), (1.0, 0.1, 0.7, "hog")],
)
def test_daemons_are_blamed_before_a_hog_only_if_they_use_more(
    request_cores, outside_cores, passing_cores, cause
):
    requests = {"slow": {"cpu": 20}, "hog": {"cpu": int(1000 * request_cores)}}
    pods = {
        uid: LocalPod(Pod("a", uid, uid, requests=own), "main", None, None, 0)
        for uid, own in requests.items()
    }
    totals = CgroupUse(0.0, None, None, None, None, {}, 0)
    uses = {"slow": PodUse(totals, 0.1), "hog": PodUse(totals, 1.0)}
    cores = 1.1 + outside_cores + passing_cores
    earlier, use = (NodeUse(at_s, 0.0, cores, {}, uses, passing_cores=passing_cores) for at_s in (0, 10))
    slow = contention_on(earlier, use, pods, Topology(cpu_model="x", threads=2, cores=2))["slow"]
    assert (slow.is_starved, slow.cause_uid) == (True, cause)


class NewJob:
    """It is looked at every two seconds, on a node that is otherwise idle, or else full."""

    def __init__(self, folder, regex=r"steps=(\d+)", *, is_full=False):
        self._is_full = is_full
        self._first_look = FirstLook(self, folder, Topology(cpu_model="x", threads=2, cores=2))
        self._folder = folder
        self._regex = regex
        self._now_s = 1e9
        self._cores = 0.0
        self.readings = 0
        self.start("a")

    def start(self, uid):
        pod = Pod("default", uid, uid, fingerprint="auto")
        self._pods = {uid: LocalPod(pod, "main", self._regex, None, self._now_s)}
        self._log = self._folder / f"default_{uid}_{uid}" / "main" / "0.log"
        self._log.parent.mkdir(parents=True)

    def read(self):
        self.readings += 1
        use = PodUse(CgroupUse(0.0, None, None, None, None, {}, 2**20), self._cores)
        return NodeUse(
            self._now_s, 0.0, 2.0 if self._is_full else self._cores, {}, dict.fromkeys(self._pods, use)
        )

    def look(self, cores, line=None):
        self._now_s += 2
        self._cores = cores
        if line:
            with self._log.open("a") as file:
                file.write(cri_line(line, datetime.fromtimestamp(self._now_s, UTC)))
        sighting = self._first_look.look(self._pods, self._now_s)
        return sighting and sighting.alone


def test_a_new_job_is_estimated_at_its_third_report_and_its_other_seeds_cost_no_readings(tmp_path):
    job = NewJob(tmp_path)
    assert [job.look(1.0), job.look(1.0, "steps=100"), job.look(0.2, "steps=200")] == [None] * 3
    alone = job.look(0.2, "steps=300")["a"]
    assert (alone.is_brief, alone.is_quiet, alone.wanted_cores, alone.steps_per_s) == (True, False, 0.2, 50)
    job.start("b")
    assert (job.look(1.0), job.readings) == (None, 4)


@pytest.mark.parametrize(("used", "wanted"), [(0.6, 1.0), (1.2, 1.2)])
def test_a_new_job_on_a_full_node_is_given_one_whole_core_but_no_second(tmp_path, used, wanted):
    job = NewJob(tmp_path, is_full=True)
    seen = [job.look(used, f"steps={steps}") for steps in (0, 100, 200, 300)]
    assert next(filter(None, seen))["a"].wanted_cores == wanted


def test_a_job_that_plays_and_learns_by_turns_is_measured_over_a_whole_turn(tmp_path):
    job = NewJob(tmp_path)
    job.look(1.0)
    job.look(1.0, "steps=100")
    for steps in (200, 300):
        seen = [job.look(1.0), job.look(0.1), job.look(0.1), job.look(0.1, f"steps={steps}")]
    assert seen[-1]["a"].wanted_cores == 0.325


@pytest.mark.parametrize("line", ["loading", " {0}%|##   | {0}/100 [00:{0:02}<00:50,  1.00it/s]"])
def test_a_job_that_seems_light_before_any_steps_is_not_hurried_and_is_looked_at_for_a_minute(tmp_path, line):
    job = NewJob(tmp_path, regex=None)
    assert [job.look(0.1, line.format(count)) for count in range(1, 50)] == [None] * 49
    assert job.readings == 29
