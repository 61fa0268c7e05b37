"""New pods of a managed namespace get our scheduler, and thread settings where they have none."""

import copy

import pytest

from rlsched.common.api.job_profile import JobProfile
from rlsched.predictor.sharing.profile_summary import ProfileSummary
from rlsched.scheduler.admission import patch_for
from tests.support.objects import container, marked, pod, profile


def admitted(body, stored=None):
    summary = stored and ProfileSummary.of(JobProfile.parse(stored, "test").spec)
    body = copy.deepcopy(body)
    for change in patch_for(body, "lab", {"lab/known": summary}.get):
        *above, last = (part.replace("~1", "/") for part in change["path"].split("/")[1:])
        target = body
        for part in above:
            target = target[int(part) if isinstance(target, list) else part]
        if last == "-":
            target.append(change["value"])
        else:
            target[last] = change["value"]
    return body


def variables(body, index=0):
    return {each["name"]: each["value"] for each in body["spec"]["containers"][index]["env"]}


@pytest.mark.parametrize(("cpu", "threads"), [("0", "1"), ("250m", "1"), ("1500m", "1"), ("8", "8")])
def test_a_pod_gets_a_thread_for_each_whole_cpu_that_it_requests(cpu, threads):
    body = admitted(pod("p", containers=[container(cpu=cpu, env={"A": "b"}), container("side", cpu="2")]))
    assert body["spec"]["schedulerName"] == "rlsched"
    counts = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), threads)
    assert variables(body) == {"A": "b", **counts, "OMP_WAIT_POLICY": "PASSIVE"}
    assert variables(body, 1)["OMP_NUM_THREADS"] == "2"
    assert body["metadata"]["annotations"]["rlsched.io/tuned"].startswith(f"OMP_NUM_THREADS={threads} ")
    assert admitted(body) == body


def test_a_named_profile_decides_where_it_can():
    tuned = profile("known", like="busy", environment={"OMP_NUM_THREADS": "2"})
    assert variables(admitted(pod("p", "known", "8"), tuned))["MKL_NUM_THREADS"] == "2"
    workers = profile("known", like="busy", environment={}, busy=4, busyProcesses=4, largestPool=1)
    assert variables(admitted(pod("p", "known", "8"), workers))["OMP_NUM_THREADS"] == "2"


@pytest.mark.parametrize(
    ("fields", "annotations", "cause"),
    [
        ({"env": [{"name": "MKL_NUM_THREADS", "valueFrom": {}}]}, {}, "its own threads"),
        ({"command": ["sh", "-c", "OMP_NUM_THREADS=4 python t.py"]}, {}, "its own threads"),
        ({"command": ["torchrun", "t.py"]}, {}, "its launcher"),
        ({"envFrom": [{"configMapRef": {"name": "c"}}]}, {}, "a ConfigMap"),
        ({}, {"rlsched.io/tune": "false"}, "rlsched.io/tune"),
    ],
)
def test_threads_are_left_alone_and_the_annotation_says_why(fields, annotations, cause):
    given = marked(pod("p", containers=[container(cpu="1") | fields]), annotations=annotations)
    body = admitted(given)
    assert body["spec"] == given["spec"] | {"schedulerName": "rlsched"}
    assert cause in body["metadata"]["annotations"]["rlsched.io/tuned"]


@pytest.mark.parametrize(
    "body",
    [
        marked(pod("p"), {"rlsched.io/managed": "false"}),
        pod("p", schedulerName="volcano"),
        pod("p", metadata={"ownerReferences": [{"kind": "DaemonSet"}]}),
    ],
)
def test_some_pods_are_not_touched(body):
    assert admitted(body) == body
