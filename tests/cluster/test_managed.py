"""Close the loop on a real control plane, with Kubernetes' own controllers and a stand-in for each node."""

import csv
import json
import os
import sys
import time
from contextlib import ExitStack
from datetime import UTC, datetime

import pytest

from rlsched.sweep.collecting import COLLECTOR_NAME
from tests.support.managed import controllers, dismiss_collectors, managed
from tests.support.measured import OURS, TOPOLOGY, starved
from tests.support.objects import container, in_gang, marked, node, node_load, pod, profiles, workload, write
from tests.support.processes import BUSY, eventually, metric, rlsched, tagged
from tests.support.stand_in_node import StandInNode

HAS_WEBHOOK = True
SETTINGS = {
    "slowAfterS": 2,
    "movesPerHour": 3600,
    "scaleUpToNodes": 3,
    "scaleUpAfterS": 1,
    "reserveAfterS": 5,
}
HIGH = OURS | {"priorityClassName": "high"}
SURVIVES = {
    "podFailurePolicy": {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]}
}
PLACEHOLDERS = "/api/v1/namespaces/rlsched-scale-up/pods"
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
    control_plane.create({"kind": "PriorityClass", "metadata": {"name": "high"}, "value": 1000})
    control_plane.kubectl("create", "namespace", "rlsched-scale-up")
    control_plane.kubectl(
        "label", "namespace", "rlsched-scale-up", "pod-security.kubernetes.io/enforce=restricted"
    )
    with controllers(control_plane):
        yield


@pytest.fixture(autouse=True)
def stack(cluster, service, tmp_path):
    with ExitStack() as stack:
        yield stack
        dismiss_collectors(tmp_path)
        cluster.kubectl("delete", "jobs,poddisruptionbudgets", "--all")
    eventually(lambda: cluster.delete("Pod") or not cluster.get("Pod")["items"])
    service.wait_for(pods=0)


def leaving(cluster):
    return sorted(
        each["metadata"]["name"]
        for each in cluster.get("Pod")["items"]
        if "deletionTimestamp" in each["metadata"]
    )


def low(name, on, job="busy", **fields):
    return pod(name, job, "100m", on=on, **OURS, **fields)


def test_new_pods_are_changed_only_where_they_are_managed_and_never_refused(cluster, service):
    def admitted(body):
        answer = cluster.post(body, dryRun="All")
        assert answer.is_success, answer.text
        spec = answer.json()["spec"]
        return spec["schedulerName"], len(spec["containers"][0].get("env", ()))

    eventually(lambda: admitted(marked(pod("p"), {"rlsched.io/managed": "true"})) == ("rlsched", 4))
    assert admitted(pod("p")) == ("default-scheduler", 0)
    with managed(cluster):
        eventually(lambda: admitted(pod("p")) == ("rlsched", 4))
        assert admitted(marked(pod("p"), {"rlsched.io/managed": "false"})) == ("default-scheduler", 0)
        service.stop()
        assert admitted(pod("p")) == ("default-scheduler", 0)
        service.start()


def test_53_busy_pods_of_low_priority_are_preempted_but_not_against_a_budget(cluster):
    cluster.create(*profiles(), node("a"), node("b"), low("b1", "b"), low("b2", "b"))
    cluster.create(marked(low("guarded", "a"), {"app": "guarded"}))
    ready = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    cluster.patch("Pod", "guarded/status", {"status": ready})
    budget = {"minAvailable": 1, "selector": {"matchLabels": {"app": "guarded"}}}
    cluster.create({"kind": "PodDisruptionBudget", "metadata": {"name": "guard"}, "spec": budget})
    cluster.create(pod("spinner", "spinning", **HIGH))
    eventually(lambda: leaving(cluster) == ["b1", "b2"])
    assert "disruption budget" in cluster.events("PreemptionRefused")[0]["message"]
    assert eventually(lambda: cluster.events("Preempting"))[0]["message"].endswith(": 2")
    for name in ("b1", "b2"):
        cluster.delete("Pod", name)
    assert eventually(lambda: cluster.node_of("spinner")) == "b"


@pytest.mark.parametrize(
    "job", ["spinning", pytest.param(None, marks=pytest.mark.long)], ids=["speed", "requests"]
)
def test_54_a_gang_gets_its_victims_on_two_nodes(cluster, job):
    cluster.create(*profiles(), node("a"), node("b"), low("a1", "a"), low("b1", "b"))
    cluster.create(
        *(
            in_gang(pod(name, job, "500m" if job else "2", **HIGH), f"urgent-{job}".lower(), 2)
            for name in "xy"
        )
    )
    eventually(lambda: leaving(cluster) == ["a1", "b1"])
    for name in ("a1", "b1"):
        cluster.delete("Pod", name)
    eventually(
        lambda: sorted(cluster.bound().items()) in ([("x", "a"), ("y", "b")], [("x", "b"), ("y", "a")])
    )


@pytest.mark.long
def test_54_nobody_is_evicted_for_a_gang_if_a_budget_covers_its_victims_together(cluster):
    cluster.create(*profiles(), node("a"), node("b"))
    for name in "ab":
        cluster.create(marked(low(f"{name}1", name), {"app": "pair"}))
        ready = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
        cluster.patch("Pod", f"{name}1/status", {"status": ready})
    budget = {"minAvailable": 1, "selector": {"matchLabels": {"app": "pair"}}}
    cluster.create({"kind": "PodDisruptionBudget", "metadata": {"name": "pair"}, "spec": budget})
    eventually(lambda: cluster.get("PodDisruptionBudget", "pair")["status"]["disruptionsAllowed"] == 1)
    cluster.create(*(in_gang(pod(name, "spinning", **HIGH), "refused", 2) for name in "xy"))
    assert "allows 1 of 2" in eventually(lambda: cluster.events("PreemptionRefused"))[0]["message"]
    time.sleep(3)
    assert leaving(cluster) == []


def test_55_a_node_is_asked_for_and_the_request_ends_when_the_pod_starts(cluster, service):
    def placeholders():
        return cluster.http.get(PLACEHOLDERS).json()["items"]

    pool = {"pool": "rl"}
    cluster.create(*profiles(), node("a", labels=pool), low("busy", "a"))
    cluster.create(pod("waits", "spinning", "100m", nodeSelector=pool, **OURS))
    eventually(lambda: cluster.events("NodeRequested"))
    (placeholder,) = placeholders()
    (condition,) = placeholder["status"]["conditions"]
    assert (condition["type"], condition["status"], condition["reason"]) == (
        "PodScheduled",
        "False",
        "Unschedulable",
    )
    assert "rlsched_waiting_pods_by_rule{rule=\"the pod's retention" in service.http.get("/metrics").text

    # Autoscalers simulate kube-scheduler's stock rules, which must leave it no node but a new one.
    cluster.patch("Node", "a", {"metadata": {"labels": {"kubernetes.io/hostname": "a"}}})
    probe = pod("probe", **(placeholder["spec"] | {"schedulerName": "rlsched"}))
    probe["spec"]["containers"] = [container(cpu="1m")]
    cluster.create(probe)
    eventually(lambda: "anti-affinity" in cluster.why_pending("probe"))
    cluster.delete("Pod", "probe")

    cluster.create(node("new", labels=pool))
    assert eventually(lambda: cluster.node_of("waits")) == "new"
    eventually(lambda: not placeholders())
    annotations = cluster.get("Pod", "waits")["metadata"]["annotations"]
    assert annotations["karpenter.sh/do-not-disrupt"] == "true"
    assert annotations["cluster-autoscaler.kubernetes.io/safe-to-evict"] == "false"


def report(cluster, name, *pods):
    body = node_load(name, sum(each["cpuCores"] for each in pods), pods=pods, topology=TOPOLOGY)
    if cluster.post(body).status_code == 409:
        cluster.patch("NodeLoad", name, body)


@pytest.mark.long
@pytest.mark.parametrize(
    ("spec", "cause"), [({"backoffLimit": 0}, "its Job could fail"), (None, "no controller")]
)
def test_a_movable_pod_that_would_not_come_back_is_not_moved(cluster, spec, cause):
    cluster.create(*profiles(), node("c"), node("d"), pod("hog", cpu="100m", on="c"))
    body = marked(low("slow", "c"), annotations={"rlsched.io/movable": "true"})
    cluster.create(workload("Job", "slow", body, **spec) if spec else body)
    eventually(lambda: len(cluster.bound()) == 2)
    uids = {each["metadata"]["name"][:3]: each["metadata"]["uid"] for each in cluster.get("Pod")["items"]}

    def is_refused():
        report(cluster, "c", starved(uids["slo"], 0.1, uids["hog"]), {"uid": uids["hog"], "cpuCores": 1.9})
        report(cluster, "d")
        return cluster.events("NotMoved")

    assert cause in eventually(is_refused, interval_s=0.5)[0]["message"]
    assert leaving(cluster) == []


@pytest.mark.long
def test_a_movable_pod_beside_a_hog_is_moved_once_and_an_unmarked_one_never(cluster, service, stack):
    """Both nodes are on this machine, so the pod is as slow on the second, which tempts a second move."""
    first = StandInNode(cluster, "e", stack)
    agent = stack.enter_context(first.agent("--interval", 0.5))
    cluster.create(*profiles())
    for name, annotations in (("movable", {"rlsched.io/movable": "true"}), ("unmarked", {})):
        main = container(cpu="20m") | {"command": BUSY}
        body = marked(pod(name, "busy", containers=[main], **OURS), annotations=annotations)
        cluster.create(workload("Job", name, body, backoffLimit=0, **SURVIVES))
    eventually(lambda: len(cluster.bound()) == 2)
    hog = container(cpu="1900m") | {"command": ["sh", "-c", "yes > /dev/null & yes > /dev/null"]}
    cluster.create(pod("hog", containers=[hog], on="e"))
    eventually(lambda: len(cluster.events("BelowFloor")) == 2)
    assert all("cause is default/hog" in event["message"] for event in cluster.events("BelowFloor"))

    shown = json.loads(rlsched("status", "-A", "--json", "--kubeconfig", cluster.kubeconfig).stdout)["pods"]
    assert [(each["slowed_by"], each["retention"] < 0.3) for each in shown] == [("default/hog", True)] * 2
    assert (
        "2 running, 2 of them slowed"
        in rlsched("status", "-n", "default", "--kubeconfig", cluster.kubeconfig).stdout
    )
    assert 'rlsched_slowed_pod_retention{cause="default/hog"' in service.http.get("/metrics").text
    assert metric(agent, 'pod_memory_request_bytes{namespace="default",pod="hog"}') == 0

    for name in "fg":
        stack.enter_context(StandInNode(cluster, name, stack).agent("--interval", 0.5))
    service.stop()  # It would not look at the pod again for a minute.
    service.start()

    def replacement():
        pods = cluster.get("Pod")["items"]
        return [each for each in pods if "rlsched.io/moved-at" in each["metadata"].get("annotations", {})]

    eventually(lambda: replacement() and replacement()[0]["spec"].get("nodeName") in ("f", "g"), 90)
    service.stop()
    service.start()
    time.sleep(12)
    assert (len(cluster.events("Moved")), [name[:7] for name in first.runs]) == (1, ["movable"])
    assert all("failed" not in job["status"] for job in cluster.get("Job")["items"])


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


@pytest.mark.long
def test_a_submitted_job_whose_shell_hides_a_crash_has_failed(cluster, stack, tmp_path):
    StandInNode(cluster, "o", stack)
    command = ["sh", "-c", f"{sys.executable} -c 1/0; echo finished"]
    rlsched("submit", "--kubeconfig", cluster.kubeconfig, "--image", "rl", "--", *command, cwd=tmp_path)
    ended = rlsched("status", "--wait", cwd=tmp_path)
    assert (ended.returncode, "although its script exited with 0" in ended.stdout) == (1, True)
