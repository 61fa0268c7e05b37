"""Submit sweeps to a real control plane, with Kubernetes' own controllers and a stand-in for each node."""

import csv
import json
import os
import sys
import time
from contextlib import ExitStack
from datetime import UTC, datetime

import pytest

from rlsched.sweep.collecting import COLLECTOR_NAME
from tests.support.managed import controllers, dismiss_collectors
from tests.support.objects import container, node, node_load, pod, workload, write
from tests.support.processes import eventually, rlsched, tagged
from tests.support.stand_in_node import StandInNode

HAS_WEBHOOK = True
# It works for a fifth of the time, and fails for the seed 13.
WAITS = """
import sys, time
assert sys.argv[2] != "--seed=13"
for step in range(1, int(sys.argv[1])):
    busy_until = time.process_time() + 0.01
    while time.process_time() < busy_until:
        pass
    time.sleep(0.04)
    print(f"step={step} reward={step / 10}")
"""


@pytest.fixture(scope="module", autouse=True)
def set_up(control_plane, service):
    with controllers(control_plane):
        yield


@pytest.fixture(autouse=True)
def stack(cluster, service, tmp_path):
    with ExitStack() as stack:
        yield stack
        dismiss_collectors(tmp_path)
        cluster.kubectl("delete", "jobs", "--all")
    eventually(lambda: cluster.delete("Pod") or not cluster.get("Pod")["items"])
    service.wait_for(pods=0)


def submit(cluster, folder, steps, *flags):
    flags = (
        "--image",
        "rl",
        "--cpu",
        "100m",
        "--steps-regex",
        r"step=(\d+)",
        "--kubeconfig",
        cluster.kubeconfig,
        *flags,
    )
    done = rlsched(
        "submit",
        *flags,
        "--",
        sys.executable,
        "-c",
        WAITS.replace("{step}", "{{step}}"),
        steps,
        "--seed={seed}",
        cwd=folder,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def status(folder):
    done = rlsched("status", "--json", cwd=folder)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.long
def test_a_submitted_grid_profiles_itself_and_ends_with_its_results(cluster, service, stack, tmp_path):
    only = StandInNode(cluster, "h", stack)
    stack.enter_context(only.agent("--interval", 1))
    assert "default: 9 made." in submit(cluster, tmp_path, 250, "--grid", "seed=1..8,13")
    eventually(cluster.bound)
    time.sleep(1)
    assert len(cluster.bound()) == 2, "unknown jobs count as busy"
    (stored,) = eventually(lambda: cluster.get("JobProfile")["items"])
    assert (stored["spec"]["basis"], stored["spec"]["threads"]["environment"]["OMP_NUM_THREADS"]) == (
        "measured",
        "1",
    )
    assert 0.1 < stored["spec"]["cpu"]["cores"] < 0.3
    assert 14 < stored["spec"]["stepsPerS"] < 20
    eventually(lambda: len(cluster.bound()) - len(only.runs) > 5)
    assert status(tmp_path)["running"]
    question = {"profiles": [f"default/{stored['metadata']['name']}"] * 2, "cpus": 2}
    assert service.http.post("/v1/predictions", json=question).json()["jobs"][0]["retention"] > 0.8

    eventually(lambda: not status(tmp_path)["running"], 120, 1)
    *done, failed = status(tmp_path)["jobs"]
    assert [(job["params"], job["state"], job["steps"]) for job in done] == [
        ({"seed": str(seed)}, "done", 249) for seed in range(1, 9)
    ]
    assert all(20 < job["reward"] < 25 and 8 < job["steps_per_s"] < 20 for job in done)
    assert (failed["state"], failed["exit_code"], failed["attempts"]) == ("failed", 1, 1)
    assert "AssertionError" in (tmp_path / failed["log"]).read_text()
    assert len(list(csv.DictReader((tmp_path / "rlsched-run/results.csv").open()))) == 9
    assert "Which settings won" in (tmp_path / "rlsched-run/report.html").read_text()

    cluster.kubectl("delete", "jobs", "--all")
    assert status(tmp_path)["jobs"][:8] == done
    assert "default: 1 made, 8 done." in submit(cluster, tmp_path, 250, "--grid", "seed=1..8,13")


def test_results_outlast_their_pods_although_nobody_asked_for_the_status(cluster, stack, tmp_path):
    submit(cluster, tmp_path, 5, "--grid", "seed=1,13")
    assert tagged(tmp_path / "rlsched-run")
    StandInNode(cluster, "k", stack)  # Only now can the jobs end, and the collector with them.
    eventually(lambda: len(list(tmp_path.glob("*/finished/*.json"))) == 2, 60)
    cluster.delete("Pod")  # as when an autoscaler removes their node
    done, failed = status(tmp_path)["jobs"]
    assert (done["state"], done["steps"], failed["exit_code"]) == ("done", 4, 1)
    assert "AssertionError" in (tmp_path / failed["log"]).read_text()
    assert rlsched("status", "--wait", cwd=tmp_path).returncode == 1
    eventually(lambda: not tagged(tmp_path / "rlsched-run"))


@pytest.mark.long
def test_status_waits_for_the_end_and_names_a_job_whose_log_was_lost(cluster, stack, tmp_path):
    submit(cluster, tmp_path, 150, "--grid", "seed=1")
    dismiss_collectors(tmp_path)
    StandInNode(cluster, "l", stack)
    done = rlsched("status", "--wait", "--json", cwd=tmp_path)
    assert (done.returncode, json.loads(done.stdout)["jobs"][0]["steps"]) == (0, 149)

    for path in tmp_path.glob("*/finished/*"):
        path.unlink()
    eventually(lambda: cluster.get("Job")["items"][0]["status"].get("completionTime"))
    cluster.delete("Pod")
    eventually(lambda: not cluster.get("Pod")["items"])
    assert "its log was deleted" in rlsched("status", cwd=tmp_path).stdout


@pytest.mark.long
def test_status_starts_a_collector_again_after_a_reboot(cluster, tmp_path):
    submit(cluster, tmp_path, 5, "--grid", "seed=1")
    (collector,) = tagged(tmp_path / "rlsched-run")
    collector.kill()
    eventually(lambda: not tagged(tmp_path / "rlsched-run"))
    os.utime(tmp_path / "rlsched-run" / COLLECTOR_NAME, (0, 0))
    assert status(tmp_path)["running"]
    assert tagged(tmp_path / "rlsched-run")


def test_status_says_which_parts_are_at_work(cluster, service):
    def ask(*flags):
        return rlsched("status", *flags, "--kubeconfig", cluster.kubeconfig)

    cluster.create(node("m"), node("n"), node_load("m", 0), node_load("n", 0, age_s=999))
    assert "NO SCHEDULER" in ask("-A").stdout, "the tests' kube-scheduler holds no Lease"
    held = {"holderIdentity": "a_1", "renewTime": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")}
    lease = {"metadata": {"name": "rlsched"}, "spec": held}
    assert cluster.http.post("/apis/coordination.k8s.io/v1/namespaces/default/leases", json=lease).is_success
    healthy = "The scheduler is running. The webhook answers. Agents report on 1 of 2 nodes."
    assert healthy in ask("-A").stdout
    assert "no namespace labb" in ask("-n", "labb").stderr
    service.stop()
    try:
        assert json.loads(ask("-A", "--json").stdout)["health"]["webhook_answers"] is False
        cluster.create(pod("waits", schedulerName="rlsched"))
        eventually(lambda: "CANNOT REACH" in ask("-A").stdout)
        assert "THE WEBHOOK DOES NOT ANSWER" in ask("-A").stdout
    finally:
        service.start()


@pytest.mark.long
def test_a_submitted_job_survives_an_eviction_and_goes_on_after_a_stop(cluster, stack, tmp_path):
    StandInNode(cluster, "i", stack)
    submit(cluster, tmp_path, 10**6, "--grid", "seed=1")
    eventually(lambda: status(tmp_path)["jobs"][0]["steps"], interval_s=0.5)
    (name,) = cluster.bound()
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    assert cluster.http.post(f"/api/v1/namespaces/default/pods/{name}/eviction", json=eviction).is_success
    eventually(lambda: cluster.bound().keys() - {name}, 60)
    eventually(lambda: status(tmp_path)["jobs"][0]["steps"], interval_s=0.5)
    assert "default: 1 under way." in submit(cluster, tmp_path, 10**6, "--grid", "seed=1")
    assert "holds a sweep that ran on a cluster" in rlsched("run", "--", "true", cwd=tmp_path).stderr

    assert rlsched("stop", cwd=tmp_path).stdout == "The sweep has stopped.\n"
    eventually(lambda: not cluster.bound())
    (job,) = status(tmp_path)["jobs"]
    assert (job["state"], job["steps"] > 0) == ("stopped", True)
    assert "default: 2 made." in submit(cluster, tmp_path, 10**6, "--grid", "seed=1,2")
    eventually(lambda: [job["state"] for job in status(tmp_path)["jobs"]] == ["running"] * 2, interval_s=0.5)


@pytest.mark.long
def test_a_corrected_request_applies_and_another_command_is_kept_apart(cluster, stack, tmp_path):
    def states():
        return [job["state"] for job in status(tmp_path)["jobs"]]

    StandInNode(cluster, "j", stack)
    submit(cluster, tmp_path, 5, "--grid", "seed=1", "--cpu", 64)
    eventually(lambda: "1 waiting: 0/1 nodes" in rlsched("status", cwd=tmp_path).stdout, interval_s=0.5)
    assert "1 made." in submit(cluster, tmp_path, 5, "--grid", "seed=1")
    eventually(lambda: states() == ["done"], interval_s=0.5)
    stored = {path: path.read_bytes() for path in tmp_path.glob("*/finished/*")}
    assert "1 made." in submit(cluster, tmp_path, 9, "--grid", "seed=1")
    eventually(lambda: states() == ["done"] * 2, interval_s=0.5)
    assert [(job["name"], job["steps"]) for job in status(tmp_path)["jobs"]] == [
        ("submission=1", 4),
        ("submission=2", 8),
    ]

    assert "1 made." in submit(cluster, tmp_path, 5, "--grid", "seed=1", "--again", "--cpu", 64)
    for path, data in stored.items():  # as a `status` that began before would write it
        path.write_bytes(data)
    assert states() == ["waiting", "done"]


@pytest.mark.long
def test_what_the_api_server_refuses_leaves_nothing_behind(cluster, tmp_path):
    template = write(
        tmp_path / "job.yaml", workload("Job", "t", pod("p", containers=[container(limits={"cpu": "1"})]))
    )
    done = rlsched(
        "submit", "-f", template, "--cpu", 2, "--kubeconfig", cluster.kubeconfig, "--", "t", cwd=tmp_path
    )
    assert (done.returncode, "less than or equal to cpu limit" in done.stderr) == (2, True)
    assert list(tmp_path.iterdir()) == [template]


@pytest.mark.long
def test_submit_says_when_no_node_is_large_enough(cluster, tmp_path):
    cluster.create(node("small", 2, "64Gi"), node("large", 8, "16Gi"))

    def warnings_at(*requests):
        flags = ["--kubeconfig", cluster.kubeconfig, "--image", "rl", *requests]
        done = rlsched("submit", *flags, "--", "true", cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        return done.stderr

    assert "no node has as much cpu as one job requests" in warnings_at("--cpu", 9)
    assert warnings_at("--cpu", 8, "--memory", "16Gi") == ""
    assert "no node has as much nvidia.com/gpu" in warnings_at("--gpus", 1)


@pytest.mark.long
def test_a_submitted_job_whose_shell_hides_a_crash_has_failed(cluster, stack, tmp_path):
    StandInNode(cluster, "o", stack)
    command = ["sh", "-c", f"{sys.executable} -c 1/0; echo finished"]
    rlsched("submit", "--kubeconfig", cluster.kubeconfig, "--image", "rl", "--", *command, cwd=tmp_path)
    ended = rlsched("status", "--wait", cwd=tmp_path)
    assert (ended.returncode, "although its script exited with 0" in ended.stdout) == (1, True)


@pytest.mark.long
def test_seeds_of_a_rebuilt_image_are_not_averaged_with_the_earlier_ones(cluster, stack, tmp_path):
    only = StandInNode(cluster, "p", stack)
    for seed, image_id in enumerate(["rl@sha256:aa", "docker-pullable://rl@sha256:aa", "rl@sha256:bb"], 1):
        only.image_id = image_id
        submit(cluster, tmp_path, 5, "--grid", f"seed={seed}")
        printed = rlsched("status", "--wait", cwd=tmp_path).stdout
    assert [job["code_version"] for job in status(tmp_path)["jobs"]] == [1, 1, 2]
    assert ("2 of 2" in printed, "1 of 1" in printed, "3 of 3" in printed) == (True, True, False)
