"""Close the loop on a real control plane, with Kubernetes' own controllers and a stand-in for each node."""

import json
import time
from contextlib import ExitStack

import pytest

from tests.support.managed import controllers, managed
from tests.support.measured import OURS, TOPOLOGY, starved
from tests.support.objects import container, in_gang, marked, node, node_load, pod, profiles, workload
from tests.support.processes import BUSY, eventually, metric, rlsched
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
def stack(cluster, service):
    with ExitStack() as stack:
        yield stack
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
