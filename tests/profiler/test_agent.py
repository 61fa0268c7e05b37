"""Test the agent's parts on cases that real cgroups and runtimes cannot show on demand.

tests/cluster/test_agent.py runs the whole agent.
"""

import json
import math
import shutil
from datetime import UTC, datetime

import pytest

from rlsched.common.api.observation_log import ObservationLogSpec
from rlsched.predictor.measured.observed import observed_mixes
from rlsched.predictor.sharing.profile_summary import ProfileSummary
from rlsched.profiler import JobProfile
from rlsched.profiler.agent.local_pods import LocalPods
from rlsched.profiler.agent.node_load import describe_load, is_due
from rlsched.profiler.agent.observer import Observer
from rlsched.profiler.agent.pod_logs import PodLog
from rlsched.profiler.agent.usage import NodeUse, PodUse, UsageReader
from rlsched.profiler.system.cgroup_counters import CgroupUse
from rlsched.profiler.system.gpu import Device
from tests.support.kubelet import cri_line
from tests.support.objects import marked, pod, profile

UID = "0b9e2a44-1111-2222-3333-444455556666"
REGEX = {"rlsched.io/steps-regex": r"^step=(\d+)"}


def at(seconds):
    return datetime.fromtimestamp(seconds, UTC)


def local_pods(*bodies, started_s=0):
    """Return these pods as the agent holds them, by UID. A pod's UID is its name."""
    handler = LocalPods("a")
    for body in bodies:
        body["metadata"].setdefault("uid", body["metadata"]["name"])
        state = {"running": {"startedAt": at(started_s).isoformat()}}
        handler.put(body | {"status": {"containerStatuses": [{"name": "main", "state": state}]}}, "test")
    return handler.by_cgroup()


def use(at_s, other_cores=0.0, **cores):
    """Return a reading of a node whose pods, named by keyword, have always used this many cores."""
    pods = {uid: PodUse(CgroupUse(each * at_s, 0, 0, 0, 0, {}), each) for uid, each in cores.items()}
    total = sum(cores.values()) + other_cores
    return NodeUse(at_s, total * at_s, total, {}, pods)


def test_a_v2_tree_with_every_controller_is_read_and_a_pod_may_vanish(tmp_path, monkeypatch):
    folder = (
        tmp_path / f"kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-pod{UID.replace('-', '_')}.slice"
    )
    (folder / "cri-containerd-1.scope").mkdir(parents=True)
    files = {
        tmp_path / "cgroup.controllers": "cpu memory",
        tmp_path / "cpu.stat": "usage_usec 9000000\n",
        folder / "cpu.stat": "usage_usec 2500000\nnr_periods 10\nnr_throttled 4\nthrottled_usec 300000\n",
        folder / "memory.current": "5000\n",
        folder / "memory.stat": "anon 1\ninactive_file 1000\n",
        folder / "cpu.pressure": "some avg10=0.00 avg60=0.00 avg300=0.00 total=1500000\nfull total=7\n",
        folder / "cri-containerd-1.scope" / "cgroup.procs": "41\n42\n",
    }
    for path, text in files.items():
        path.write_text(text)
    gpu = Device("T4", 0, 700, {42: 500, 77: 200}, 0.9, {42: 0.6, 77: 0.3})
    monkeypatch.setattr("rlsched.profiler.agent.usage.read_devices", lambda: {0: gpu})
    reader = UsageReader(tmp_path)
    first = reader.read()
    assert first.pods == {
        UID: PodUse(CgroupUse(2.5, 10, 4, 0.3, 4000, {"cpu": 1.5}, 1), None, 500, 0.6, gpu_index=0)
    }
    assert (first.cores, first.other_gpu_memory_bytes) == (None, 200)
    (folder / "cpu.stat").write_text("usage_usec 7\n")
    assert reader.read().pods[UID].cores is None
    shutil.rmtree(folder)
    assert reader.read().pods == {}


@pytest.mark.parametrize("above", ["kubepods", "kubepods.slice", "kubelet.slice/kubelet-kubepods.slice"])
def test_pods_that_have_come_or_gone_do_not_count_as_work_outside_pods(tmp_path, monkeypatch, above):
    stays, gone, ended, new = (f"{above}/pod{digit}{UID[1:]}" for digit in "1234")
    (tmp_path / "cgroup.controllers").touch()

    def has_used(seconds_by_folder):
        for folder, seconds in seconds_by_folder.items():
            (tmp_path / folder).mkdir(parents=True, exist_ok=True)
            (tmp_path / folder / "cpu.stat").write_text(f"usage_usec {seconds}000000\n")

    has_used(dict.fromkeys([".", above, stays, gone, ended], 0))
    reader = UsageReader(tmp_path)
    monkeypatch.setattr("time.monotonic", lambda: 100)
    reader.read()
    shutil.rmtree(tmp_path / gone)
    has_used({".": 33, above: 30, stays: 10, ended: 7, new: 5})
    monkeypatch.setattr("time.monotonic", lambda: 110)
    pods = local_pods(*(pod(folder[-len(UID) :]) for folder in (stays, new)))
    load = describe_load(reader.read(), pods)
    assert (load.cpu_cores, [each.cpu_cores for each in load.pods]) == (1.3, [1, None])


def test_a_pod_that_has_only_begun_counts_for_at_least_its_request():
    pods = local_pods(pod("loading", cpu="2"), pod("hog", cpu="100m"), started_s=1000)
    early, later = (describe_load(use(at_s, loading=0.5, hog=1), pods) for at_s in (1010, 1100))
    assert ({p.uid: p.cpu_cores for p in early.pods}, early.cpu_cores) == ({"loading": None, "hog": 1}, 1)
    assert ({p.uid: p.cpu_cores for p in later.pods}, later.cpu_cores) == ({"loading": 0.5, "hog": 1}, 1.5)


def test_a_static_pod_is_found_by_its_mirror():
    pods = local_pods(marked(pod("mirror"), annotations={"kubernetes.io/config.mirror": "own"}))
    assert [(p.uid, p.cpu_cores) for p in describe_load(use(100, own=1), pods).pods] == [("mirror", 1)]


@pytest.mark.parametrize(
    ("later", "due"),
    [
        (use(110, 0.1, p=4.5), False),
        (use(110, p=2), True),
        (use(110, 1, p=4), True),
        (use(110), True),
        (use(161, p=4), True),
    ],
    ids=["noise", "a pod changes", "use outside pods rises", "a pod goes", "the heartbeat"],
)
def test_a_load_is_written_on_a_significant_change_or_a_heartbeat(later, due):
    pods = local_pods(pod("p"))
    assert is_due(describe_load(later, pods), describe_load(use(100, p=4), pods)) is due


def log_of(folder, name, restart=0):
    path = folder / f"default_{name}_{name}" / "main" / f"{restart}.log"
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


@pytest.mark.parametrize(
    "text",
    [
        cri_line("step=7", at(5)) + cri_line("step=8", at(6))[:-1],
        cri_line("\x1b[32mstep=7\x1b[0m \udcff", at(5)) + cri_line("x" * 50, at(6)) * 300,
        cri_line("step=6\rstep=7\rstep=", at(5), "P"),
        json.dumps({"log": "step=7\n", "stream": "stdout", "time": at(5).isoformat()}) + "\n",
    ],
    ids=["half written", "coloured, not UTF-8 and far from the end", "a progress bar", "Docker's"],
)
def test_the_latest_count_is_read_with_its_time(tmp_path, text):
    log_of(tmp_path, "p", 9).write_text(cri_line("step=999", at(1)))
    log_of(tmp_path, "p", 10).write_text(text, errors="surrogateescape")
    log = PodLog(tmp_path, "p", local_pods(marked(pod("p"), annotations=REGEX))["p"])
    log.read()
    assert log.latest == (5, 7)


def test_a_bars_epochs_add_up_although_the_end_of_the_log_is_read_again(tmp_path):
    log = PodLog(tmp_path, "p", local_pods(pod("p", "busy"))["p"])
    for epoch in (1, 2, 3):
        drawings = "".join(f"\rEpoch #{epoch}: {n}/2 [0{2 * n}:00<00:00, 120.0s/it]" for n in range(3))
        with log_of(tmp_path, "p").open("a") as file:
            file.write(cri_line(drawings, at(240 * epoch)))
        log.read()
    assert (log.latest, log.reads_bar, log.step_s) == ((720, 6), True, 120)


@pytest.mark.timeout(20, method="thread")
@pytest.mark.parametrize("regex", [r"(a+)+$", "(unclosed"])
def test_a_pods_regex_cannot_stop_the_agent(tmp_path, caplog, regex):
    log_of(tmp_path, "p").write_text(cri_line("a" * 60 + "!"))
    log = PodLog(
        tmp_path, "p", local_pods(marked(pod("p"), annotations={"rlsched.io/steps-regex": regex}))["p"]
    )
    for _ in range(3):
        log.read()
    assert (log.latest, "default/p" in caplog.text) == (None, True)


def test_a_slow_read_now_and_then_does_not_end_the_reading_of_steps(tmp_path, caplog):
    """On a node that stalls, even the simplest regex may seem slow."""
    annotations = {"rlsched.io/steps-regex": r"^(?:(?:a+)+$|step=)(\d+)"}
    log = PodLog(tmp_path, "p", local_pods(marked(pod("p"), annotations=annotations))["p"])
    path = log_of(tmp_path, "p")
    for steps in (1, 2, 3):
        path.write_text(cri_line("a" * 60 + "!"))
        log.read()
        path.write_text(cri_line(f"step={steps}", at(steps)))
        log.read()
        assert log.latest == (steps, steps)
    assert not caplog.text


def test_an_observation_ends_when_the_neighbours_change_and_survives_a_reset(tmp_path):
    predicted = {"rlsched.io/predicted-retention": "0.8"}
    pods = local_pods(marked(pod("job", "busy"), annotations=REGEX | predicted), pod("hog"), pod("quiet"))
    observer = Observer(tmp_path, window_s=100)
    made = []
    steps = 0
    for now_s in range(1000, 1400, 10):
        crowded = now_s > 1090
        steps = 0 if now_s == 1250 else steps + (400 if crowded else 1000)
        log_of(tmp_path, "job").write_text(
            cri_line("x" * (now_s - 1000)) + cri_line(f"step={steps}", at(now_s))
        )
        reading = use(
            now_s, 0.2, job=1, **({"hog": 0.8} if crowded else {}), **({"quiet": 0} if now_s % 20 else {})
        )
        made += filter(None, [observer.observe(reading, pods)])
    assert [[m.steps_per_s for m in each.members] for each in made] == [[100, None]] + [[40, None, None]] * 3
    job, hog, rest = made[1].members
    assert (job.profile, job.predicted_retention, hog.cpu_cores, rest.cpu_cores) == (
        "default/busy",
        0.8,
        0.8,
        0.2,
    )


def test_an_observation_leaves_out_a_jobs_warm_up(tmp_path):
    pods = local_pods(marked(pod("job", "busy"), annotations=REGEX))
    observer = Observer(tmp_path, window_s=200)
    made = []
    steps = 0
    for now_s in range(1000, 1300, 10):
        steps += 9000 if now_s <= 1040 else 1000
        log_of(tmp_path, "job").write_text(
            cri_line("x" * (now_s - 1000)) + cri_line(f"step={steps}", at(now_s))
        )
        made += filter(None, [observer.observe(use(now_s, 0, job=1), pods)])
    assert made[0].members[0].steps_per_s == 100


def test_retention_is_over_the_speed_alone_on_that_kind_of_node():
    known = ProfileSummary.of(JobProfile.parse(profile("busy"), "test").spec)
    rate = known.steps_per_s

    def retentions(cpu_model, *observations, taken_at="2999", **fields):
        job = {"profile": "default/busy", "requestCores": 1, "cpuCores": 1} | fields
        members = ([job | {"stepsPerS": s}, {"requestCores": 1, "cpuCores": c}] for s, c in observations)
        each = [{"takenAt": taken_at, "durationS": 9, "members": m} for m in members]
        log = ObservationLogSpec.parse({"cpus": 2, "cpuModel": cpu_model, "observations": each}, "test")
        cases = observed_mixes([log], {"default/busy": known}.get)
        assert all(math.isnan(case.retentions[1]) for case in cases)
        return [round(case.retentions[0], 6) for case in cases]

    assert retentions(known.cpu_model, (rate / 2, 1)) == [0.5]
    assert retentions("faster", (rate, 1)) == []
    assert retentions("faster", (rate, 1), (4 * rate, 0)) == [0.25, 1]
    assert retentions(known.cpu_model, (rate / 2, 1), taken_at="1999") == []
    assert retentions(known.cpu_model, (rate / 2, 1), isFromBar=True) == []  # The profile counts steps.
