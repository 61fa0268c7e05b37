"""Gangs behind a real kube-scheduler, under the rules that only it has the last word on."""

import time
from collections import Counter

import pytest

from tests.support.delays import awaits_volume, judging_bindings, provision, with_volume
from tests.support.gangs import (
    HOSTNAME,
    RACK,
    add_devices,
    allocated_claims,
    apart,
    controllers,
    delete_claims,
    delete_devices,
    host,
    member,
    members,
    near,
    needs_claims,
    of_gang,
    owned,
    post,
    spread,
    with_claim,
)
from tests.support.objects import container, marked, pod
from tests.support.processes import eventually

SETTINGS = {"gangTimeoutS": 5, "holdS": 70, "reserveAfterS": 4}
KUBE_SCHEDULER_FLAGS = ["--pod-max-in-unschedulable-pods-duration=30s"]  # as in the chart
long = pytest.mark.long


@pytest.fixture(autouse=True)
def starts_empty(control_plane, service):
    service.wait_for(nodes=0, pods=0, waiting_pods=0, holds=0)
    yield
    delete_devices(control_plane)


def whole(cluster, count, timeout_s=30):
    """Wait until this many pods are bound, and return their nodes."""
    return eventually(lambda: len(bound := cluster.bound()) == count and bound, timeout_s)


def told(cluster, reason, words):
    """Wait for an event, and return the pods that have had it by then."""

    def pods():
        return {each["involvedObject"]["name"] for each in cluster.events(reason) if words in each["message"]}

    return eventually(pods)


def test_23_of_two_gangs_that_want_one_host_port_one_runs_whole(cluster, service):
    cluster.create(*map(host, "abc"))
    service.wait_for(nodes=3)
    pairs = zip(members("x", 3, port=80), members("y", 3, port=80), strict=True)
    cluster.create(*(body for pair in pairs for body in pair))
    first = whole(cluster, 3)
    assert len({name[0] for name in first}) == 1
    service.wait_for(pods=3, holds=0)
    for name in first:
        cluster.delete("Pod", name)
    assert not first.keys() & whole(cluster, 3).keys()


@pytest.mark.parametrize("learner_is_last", [True, False])
def test_24_actors_start_with_the_learner_that_they_must_be_near(cluster, service, learner_is_last):
    cluster.create(host("a", 2), host("b", 4), host("c", 3))
    service.wait_for(nodes=3)
    affinity = near(HOSTNAME, of_gang("g", "learner"))
    actors = [member(f"actor{index}", "g", 4, role="actor", affinity=affinity) for index in range(3)]
    learner = member("learner", "g", 4, role="learner")
    first, second = (actors, [learner]) if learner_is_last else ([learner], actors)
    cluster.create(*first)
    eventually(lambda: cluster.why_pending(first[-1]["metadata"]["name"]))
    cluster.create(*second)
    assert set(whole(cluster, 4).values()) == {"b"}


def test_25_a_gang_that_no_rack_holds_binds_nothing_until_one_does(cluster, service):
    cluster.create(*(host(f"{rack}{index}", 1, rack) for rack in "ab" for index in range(3)))
    service.wait_for(nodes=6)
    cluster.create(*members("g", 4, affinity=near(RACK, of_gang("g"))))
    told(cluster, "GangCannotStart", f"pod affinity by {RACK} is not met")
    assert (cluster.bound(), service.gauge("holds")) == ({}, 0)
    cluster.create(host("b3", 1, "b"))
    assert {node[0] for node in whole(cluster, 4).values()} == {"b"}


def test_a_gang_spreads_as_it_must_or_binds_nothing(cluster, service):
    cluster.create(host("a", 8, "a"), host("b", 1, "b"))
    service.wait_for(nodes=2)
    cluster.create(*members("g", 5, topologySpreadConstraints=spread(RACK, of_gang("g"))))
    told(cluster, "GangCannotStart", "topology spread")
    assert cluster.bound() == {}
    cluster.create(host("b2", 1, "b"))
    assert Counter(node[0] for node in whole(cluster, 5).values()) == {"a": 3, "b": 2}


@long
def test_affinity_that_selects_namespaces_by_their_labels_is_followed(cluster, service):
    def in_labelled_namespaces(affinity):
        ((term,),) = (terms for rules in affinity.values() for terms in rules.values())
        term["namespaceSelector"] = {"matchLabels": {"team": "rl"}}
        return affinity

    cluster.kubectl("label", "namespace", "default", "team=rl", "--overwrite")
    unsociable = pod(
        "unsociable", on="a", affinity=in_labelled_namespaces(apart(HOSTNAME, of_gang("g", "actor")))
    )
    cluster.create(host("a", 8), unsociable)
    service.wait_for(nodes=1, pods=1)
    affinity = in_labelled_namespaces(near(HOSTNAME, of_gang("g", "learner")))
    cluster.create(
        member("actor", "g", 2, role="actor", affinity=affinity), member("learner", "g", 2, role="learner")
    )
    told(cluster, "GangCannotStart", "anti-affinity")
    cluster.create(host("b", 2))
    eventually(lambda: len(cluster.bound()) > 1, 90)
    assert whole(cluster, 3, 5) == {"unsociable": "a", "actor": "b", "learner": "b"}


def test_a_rule_that_placement_does_not_know_binds_nothing_either(cluster, service):
    """Two members ask for a volume that only one pod may use."""
    disk = {"accessModes": ["ReadWriteOncePod"], "storageClassName": ""}
    volume = disk | {"capacity": {"storage": "1Gi"}, "csi": {"driver": "example.com", "volumeHandle": "1"}}
    claim = disk | {"resources": {"requests": {"storage": "1Gi"}}, "volumeName": "once"}
    metadata = {"name": "once", "annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
    cluster.create({"kind": "PersistentVolume", "metadata": {"name": "once"}, "spec": volume})
    cluster.create({"kind": "PersistentVolumeClaim", "metadata": metadata, "spec": claim}, host("a"))
    service.wait_for(nodes=1)
    cluster.create(
        *members("g", 2, volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "once"}}])
    )
    told(cluster, "GangCannotStart", "ReadWriteOncePod")
    assert cluster.bound() == {}


@needs_claims
def test_26_a_gang_with_devices_for_all_but_one_binds_nothing_and_keeps_none(cluster, service):
    cluster.create(host("a"), host("b"))
    add_devices(cluster, {"a": 2, "b": 1})
    service.wait_for(nodes=2)
    cluster.create(*(with_claim(cluster, body) for body in members("x", 4)))
    told(cluster, "GangCannotStart", "cannot allocate all claims")
    eventually(lambda: not allocated_claims(cluster) and service.gauge("holds") == 0)
    assert cluster.bound() == {}
    cluster.create(*(with_claim(cluster, body) for body in members("y", 3)))
    assert set(whole(cluster, 3, 60)) == allocated_claims(cluster) == {"y0", "y1", "y2"}


@needs_claims
@long
def test_26_two_gangs_that_split_the_devices_between_them_do_not_deadlock(cluster, service):
    cluster.create(host("a", 8))
    add_devices(cluster, {"a": 4})
    service.wait_for(nodes=1)
    pairs = zip(members("x", 3), members("y", 3), strict=True)
    cluster.create(*[with_claim(cluster, body) for pair in pairs for body in pair])
    first = whole(cluster, 3, 90)
    assert len({name[0] for name in first}) == 1
    for name in first:
        cluster.delete("Pod", name)
    delete_claims(cluster, *first)
    whole(cluster, 3, 90)


@needs_claims
@long
def test_26_another_layout_is_tried_when_one_member_takes_anothers_devices(cluster, service):
    cluster.create(host("a", 8), host("b", 8), pod("neighbour", cpu="4", on="b"))
    add_devices(cluster, {"a": 2, "b": 1})
    service.wait_for(nodes=2, pods=1)
    cluster.create(with_claim(cluster, member("two", "g", 2), 2))
    eventually(lambda: cluster.why_pending("two"))
    cluster.create(with_claim(cluster, member("one", "g", 2)))
    assert whole(cluster, 3, 60) == {"neighbour": "b", "one": "b", "two": "a"}


@needs_claims
@long
def test_24_actors_with_claims_wait_for_kube_schedulers_own_retry(cluster, service):
    cluster.create(host("a"))
    add_devices(cluster, {"a": 2})
    affinity = near(HOSTNAME, of_gang("g", "learner"))
    cluster.create(*(with_claim(cluster, member(name, "g", 3, affinity=affinity)) for name in "xy"))
    eventually(lambda: cluster.why_pending("y"))
    cluster.create(member("learner", "g", 3, role="learner"))
    eventually(cluster.bound, 90)
    assert allocated_claims(cluster) == {"x", "y"}, "kube-scheduler has accepted both actors"
    whole(cluster, 3, 5)


def test_28_small_pods_run_beside_a_gang_that_needs_the_nodes_of_services(cluster, service):
    cluster.create(host("a"), host("b"), pod("server", on="a"), *members("g", 2, cpu="4"))
    assert told(cluster, "NoNodesReserved", "never meant to end") <= {"g0", "g1"}
    cluster.create(pod("small", cpu="4", schedulerName="rlsched"))
    assert eventually(lambda: cluster.node_of("small"), 10) == "b"
    assert not cluster.events("NodesReserved")


def make_ready(cluster, name):
    status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    cluster.patch("Pod", f"{name}/status", {"status": status})


@long
def test_29_an_ordered_stateful_set_in_a_kueue_group_starts(cluster, service):
    cluster.create(host("a", 3))
    group = {"kueue.x-k8s.io/pod-group-name": "set", "app": "set"}
    annotations = {
        "kueue.x-k8s.io/pod-group-total-count": "3",
        "kueue.x-k8s.io/pod-group-fast-admission": "true",
    }
    spec = {"schedulerName": "rlsched", "containers": [container(cpu="1")]}
    template = {"metadata": {"labels": group, "annotations": annotations}, "spec": spec}
    spec = {"replicas": 3, "serviceName": "set", "selector": {"matchLabels": group}, "template": template}
    sets = "/apis/apps/v1/namespaces/default/statefulsets"
    with controllers(cluster, "statefulset"):
        post(cluster, sets, {"metadata": {"name": "set"}, "spec": spec})
        assert list(whole(cluster, 1)) == ["set-0"]
        cluster.create(pod("intruder", schedulerName="rlsched"))
        eventually(lambda: "rlsched: insufficient cpu" in cluster.why_pending("intruder"))
        make_ready(cluster, "set-0")
        whole(cluster, 2)
        make_ready(cluster, "set-1")
        assert set(whole(cluster, 3)) == {"set-0", "set-1", "set-2"}
    cluster.http.delete(sets)


def test_29_a_job_set_with_exclusive_topology_starts(cluster, service):
    """The pods are as JobSet's webhook leaves them. It admits a follower once its leader has a node."""
    racks = {"a": 1, "b": 2, "c": 2}
    cluster.create(*(host(f"{rack}{i}", 1, rack) for rack, count in racks.items() for i in range(count)))
    service.wait_for(nodes=5)
    job_key = "jobset.sigs.k8s.io/job-key"

    def of_job(job, index, **spec):
        body = owned(member(f"{job}{index}", "set", 4, **spec), "Job", "batch/v1")
        body["metadata"]["ownerReferences"][0]["uid"] = job
        labels = {job_key: job, "jobset.sigs.k8s.io/jobset-name": "set"}
        annotations = {
            "alpha.jobset.sigs.k8s.io/exclusive-topology": RACK,
            "batch.kubernetes.io/job-completion-index": str(index),
        }
        return marked(body, labels, annotations)

    for job in "xy":
        others = [
            {"key": job_key, "operator": "Exists"},
            {"key": job_key, "operator": "NotIn", "values": [job]},
        ]
        term = {"topologyKey": RACK, "labelSelector": {"matchExpressions": others}, "namespaceSelector": {}}
        repelled = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
        cluster.create(of_job(job, 0, affinity=near(RACK, {job_key: job}) | repelled))
    for name, node in whole(cluster, 2).items():
        cluster.create(of_job(name[0], 1, nodeSelector={RACK: node[0]}))
    assert sorted(whole(cluster, 4).values()) == ["b0", "b1", "c0", "c1"]


@pytest.mark.parametrize("rules", ["none", "ports", "spread"])
@long
def test_200_members_start_whole_and_stall_nobody_while_they_wait(cluster, service, rules):
    cluster.create(*(host(f"n{index}", 2, f"r{index % 4}") for index in range(200)))
    service.wait_for(nodes=200)
    options = {
        "none": {},
        "ports": {"port": 80},
        "spread": {"topologySpreadConstraints": spread(RACK, of_gang(rules))},
    }[rules]
    *quick, slow = members(rules, 200, **options)
    cluster.create(*quick, with_volume(cluster, slow))
    eventually(lambda: awaits_volume(cluster, f"{rules}199") and service.gauge("waiting_binds") == 199, 120)
    cluster.create(pod("other", schedulerName="rlsched"))
    assert list(whole(cluster, 1, 10)) == ["other"]
    provision(cluster, f"{rules}199")
    whole(cluster, 201, 60)


def test_a_restart_at_the_barrier_binds_nothing_and_the_gang_starts_afterwards(cluster, service):
    cluster.create(host("a"))
    *quick, slow = members("h", 3)
    cluster.create(*quick, with_volume(cluster, slow))
    service.wait_for(waiting_binds=2)
    service.http.process.kill()
    service.stop()
    service.start()
    assert cluster.bound() == {}
    provision(cluster, "h2")
    whole(cluster, 3, 60)


@long
def test_binds_of_a_kube_scheduler_that_has_gone_do_not_count(cluster, service):
    cluster.create(host("a"))
    *quick, slow = members("k", 3)
    cluster.create(*quick, with_volume(cluster, slow))
    service.wait_for(waiting_binds=2)
    errors = service.gauge('binds_total{result="error"}')
    service.restart_kube_scheduler()
    eventually(lambda: service.gauge('binds_total{result="error"}') == errors + 2)
    provision(cluster, "k2")
    whole(cluster, 3, 60)


@long
def test_a_gang_that_stays_partly_bound_loses_the_members_that_will_be_made_again(cluster, service):
    cluster.create(host("a", 8))
    jobs = "/apis/batch/v1/namespaces/default/jobs"
    ignoring = {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]}
    specs = {
        "hardy": {},
        "brittle": {"backoffLimit": 0},
        "immune": {"backoffLimit": 0, "podFailurePolicy": ignoring},
    }
    bodies = [owned(member("replica", "g", 6)), member("bare", "g", 6), member("refused", "g", 6)]
    for name, spec in specs.items():
        template = {"spec": {"containers": [container()], "restartPolicy": "Never"}}
        job = post(cluster, jobs, {"metadata": {"name": name}, "spec": spec | {"template": template}})
        bodies.append(owned(member(name, "g", 6), "Job", "batch/v1"))
        bodies[-1]["metadata"]["ownerReferences"][0] |= {"name": name, "uid": job["metadata"]["uid"]}
    with judging_bindings(cluster, lambda name: name != "refused"):
        cluster.create(*bodies)
        eventually(lambda: len(cluster.events("GangMemberKept") + cluster.events("GangMemberEvicted")) == 5)
    leaving = {
        each["metadata"]["name"]
        for each in cluster.get("Pod")["items"]
        if "deletionTimestamp" in each["metadata"]
    }
    assert leaving == told(cluster, "GangMemberEvicted", "") == {"replica", "hardy", "immune"}
    assert told(cluster, "GangMemberKept", "Job could fail") == {"brittle"}
    assert told(cluster, "GangMemberKept", "no controller") == {"bare"}


@long
def test_a_gang_that_has_run_is_not_evicted_for_a_replacement_even_after_a_restart(cluster, service):
    cluster.create(host("a", 2), *map(owned, members("g", 2)))
    eventually(lambda: "rlsched.io/gang-whole" in cluster.get("Pod", "g0")["metadata"]["annotations"])
    service.stop()
    cluster.delete("Pod", "g1")
    cluster.create(pod("thief", cpu="1", on="a"), owned(member("replacement", "g", 2)))
    service.start()
    told(cluster, "GangIncomplete", "nothing is evicted")
    time.sleep(2)
    assert "deletionTimestamp" not in cluster.get("Pod", "g0")["metadata"]
