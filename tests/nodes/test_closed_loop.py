"""In a managed namespace, jobs profile themselves, and one that crawls is moved."""

import json

import pytest

from tests.support.managed import dismiss_collectors, managed
from tests.support.objects import marked, pod, profile, workload
from tests.support.processes import STEPS, rlsched

from . import release
from .cluster import wait_for
from .images import JOB_IMAGE
from .jobs import job_pod

SURVIVES = {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]}
# It works for about a third of the time, however slow the node is.
PACED = """
import sys, time
for step in range(1, int(sys.argv[1]) + 1):
    busy_until = time.process_time() + 0.1
    while time.process_time() < busy_until:
        pass
    time.sleep(0.2)
    print("step=%d reward=%d" % (step, step))
"""


@pytest.fixture(scope="module", autouse=True)
def installed(session_cluster, request):
    request.addfinalizer(lambda: release.remove_all(session_cluster))  # noqa: PT021
    values = {"agent": {"extraArgs": ["--interval=5"]}, "settings": {"slowAfterS": 20}}
    release.install(session_cluster, values=values | {"webhook": {"timeoutSeconds": 30}})
    with managed(session_cluster):
        wait_for(
            lambda: (
                session_cluster.post(pod("probe"), dryRun="All").json()["spec"]["schedulerName"] == "rlsched"
            )
        )
        yield


def test_a_submitted_grid_gets_threads_and_a_profile_and_ends_with_its_results(cluster, tmp_path, request):
    request.addfinalizer(lambda: dismiss_collectors(tmp_path))
    admitted = cluster.post(pod("probe"), dryRun="All").json()
    assert {"name": "OMP_NUM_THREADS", "value": "1"} in admitted["spec"]["containers"][0]["env"]
    flags = (
        "--image",
        JOB_IMAGE,
        "--cpu",
        "100m",
        "--steps-regex",
        STEPS,
        "--kubeconfig",
        cluster.kubeconfig,
    )
    flags += ("--retries", 2)  # An emulated node that stalls may fail to start a container.
    command = ("python", "-c", PACED, 200, "--seed={seed}", "--lr={lr}")
    done = rlsched(
        "submit", *flags, "--grid", "seed=1..3", "--grid", "lr=0.1,0.2", "--", *command, cwd=tmp_path
    )
    assert done.returncode == 0, done.stderr

    def status():
        return json.loads(rlsched("status", "--json", cwd=tmp_path).stdout)

    (stored,) = wait_for(lambda: cluster.get("JobProfile")["items"])
    assert stored["spec"]["threads"]["environment"]["OMP_WAIT_POLICY"] == "PASSIVE"
    wait_for(lambda: all(job["status"].get("conditions") for job in cluster.get("Job")["items"]), 1800)
    decisions = [
        json.loads(each["metadata"]["annotations"]["rlsched.io/decision"]) for each in cluster.pods()
    ]
    bases = [each["basis"] for each in decisions]
    assert 0 < bases.count(None) <= 4, "the first wave counts as busy, and later pods use the profile"
    (stored,) = cluster.get("JobProfile")["items"]
    assert stored["spec"]["memory"]["peakBytes"] > 2**20
    assert stored["spec"]["software"]["imageDigest"]

    ended = status()
    assert not ended["running"]
    assert [(job["state"], job["steps"], job["env"]["OMP_NUM_THREADS"]) for job in ended["jobs"]] == [
        ("done", 200, "1")
    ] * 6
    assert all(job["reward"] > 150 and job["steps_per_s"] > 0 for job in ended["jobs"])
    assert "3 of 3" in rlsched("status", cwd=tmp_path).stdout
    assert "The scheduler is running." in rlsched("status", "-A", "--kubeconfig", cluster.kubeconfig).stdout


def test_a_movable_pod_beside_a_hog_is_moved_once_and_an_unmarked_one_never(cluster):
    """It goes from the node with one core to that with two."""
    busy = ["python", "-c", "while True: pass"]

    def job(name, annotations):
        body = marked(job_pod(name, busy, "busy", cpu="20m"), annotations=annotations)
        return workload("Job", name, body, backoffLimit=0, podFailurePolicy=SURVIVES)

    def nodes_of(name):
        return [each["spec"].get("nodeName") for each in cluster.pods(selector=f"job-name={name}")]

    # An emulated node is seldom quiet, so its automatic profiles are estimates, on which nothing is moved.
    cluster.create(profile("busy"))
    cluster.kubectl("cordon", "node-1")
    cluster.create(job("movable", {"rlsched.io/movable": "true"}))
    wait_for(lambda: nodes_of("movable") == ["node-2"])
    unmarked = job("unmarked", {})
    unmarked["spec"]["template"]["spec"]["nodeName"] = "node-2"
    cluster.create(unmarked)
    cluster.kubectl("uncordon", "node-1")
    hog = job_pod("hog", ["sh", "-c", "yes > /dev/null & yes > /dev/null"], node="node-2", cpu="500m")
    cluster.create(
        marked(
            hog | {"spec": hog["spec"] | {"schedulerName": "default-scheduler"}},
            {"rlsched.io/managed": "false"},
        )
    )

    wait_for(lambda: nodes_of("movable") == ["node-1"])
    (moved,) = cluster.pods(selector="job-name=movable")
    wait_for(
        lambda: (
            "rlsched.io/moved-at" in cluster.get("Pod", moved["metadata"]["name"])["metadata"]["annotations"]
        )
    )

    def slowed():
        events = cluster.events("BelowFloor")
        return {
            each["involvedObject"]["name"].partition("-")[0]
            for each in events
            if "default/hog" in each["message"]
        }

    wait_for(lambda: slowed() == {"movable", "unmarked"})
    shown = rlsched("status", "--namespace", "default", "--json", "--kubeconfig", cluster.kubeconfig).stdout
    assert {each["pod"][:8]: each["slowed_by"] for each in json.loads(shown)["pods"]}[
        "unmarked"
    ] == "default/hog"
    assert (len(cluster.events("Moved")), nodes_of("unmarked")) == (1, ["node-2"])
    assert release.complaints(cluster) == []
