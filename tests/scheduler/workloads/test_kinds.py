"""A dry run reads no kind as another, and warns of what it would misread."""

import copy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlsched.common.files.documents import as_documents, read_documents
from rlsched.common.objects.pods import to_pod
from rlsched.common.objects.workloads import read_workloads
from rlsched.profiler import InputError
from rlsched.profiler.jobs.manifests import read_commands
from rlsched.profiler.measuring.tuning_patch import read_target
from rlsched.scheduler import place
from rlsched.sweep.specs import read_sweep
from tests.support.junk import JUNK, paths_in
from tests.support.objects import container, marked, node, pod, workload, write
from tests.support.processes import ROOT
from tests.support.workloads import (
    AUTOSCALING,
    custom,
    job_set,
    nodes_of,
    pods_of,
    replicated_job,
    runtime,
    task,
    template,
    train_job,
    volcano_job,
)

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.mark.parametrize(
    ("kind", "version"),
    [
        ("Job", "batch/v2"),
        ("Job", "batch.volcano.sh/v1"),
        ("Job", "apps/v1"),
        ("Deployment", "extensions/v1beta1"),
        ("RayJob", "ray.io/v2"),
        ("TrainJob", "trainer.kubeflow.org/v9"),
        ("PodGroup", "scheduling.k8s.io/v9"),
        ("NodeLoad", "rlsched.io/v2"),
        ("Node", "v2"),
    ],
)
def test_an_unknown_version_is_refused_by_name(kind, version):
    body = workload(kind, "j", pod("t")) | {"apiVersion": version}
    with pytest.raises(InputError, match=rf"{kind} \({version}\) j: apiVersion: unknown: rlsched reads the"):
        place(body, pod("other"), cluster=node("a"))


@pytest.mark.parametrize("kind", ["Job", "Deployment", "Pod", "PyTorchJob"])
def test_another_projects_kind_of_the_same_name_is_named_and_not_read(kind):
    body = workload(kind, "j", pod("t")) | {"apiVersion": "example.com/v1"}
    with pytest.warns(UserWarning, match=rf"the kind {kind} \(example.com/v1\) is ignored"):
        assert [each.pod for each in place(body, pod("other"), cluster=node("a"))] == ["other"]


@pytest.mark.parametrize("in_cluster_file", [False, True])
def test_another_projects_node_and_pod_group_do_not_count(in_cluster_file):
    group = custom("example.com/v1", "PodGroup", "g", minMember=1)
    cluster = [node("small", 1), node("large", 8) | {"apiVersion": "example.com/v1"}, group]
    member = marked(pod("member"), {"scheduling.x-k8s.io/pod-group": "g"})
    pods = [pod("large", cpu=4), member]
    with pytest.warns(UserWarning, match="example.com/v1") as caught:
        placed = nodes_of(pods, cluster=cluster) if in_cluster_file else nodes_of(pods, cluster)
    assert placed == [None, None]
    assert len(caught) == 2


@pytest.mark.parametrize(
    "body",
    [
        custom("serving.knative.dev/v1", "Service", template=template()),
        custom("sparkoperator.k8s.io/v1beta2", "SparkApplication", image="spark", executor={"cores": 1}),
        custom("example.com/v1", "SweepJob", trials=3),
    ],
    ids=lambda body: body["kind"],
)
def test_an_unknown_kind_that_looks_like_a_workload_is_named(body):
    with pytest.warns(UserWarning, match=f"pods of the kind {body['kind']} are not placed"):
        place(body, pod("other"), cluster=node("a"))


@pytest.mark.parametrize(
    "read", [read_sweep, read_commands, read_target], ids=["run", "profile and calibrate", "tune"]
)
def test_no_command_runs_an_unknown_version(read, tmp_path):
    job = workload("Job", "j", pod("t", containers=[container() | {"command": ["true"]}]))
    assert read([write(tmp_path / "job.yaml", job)], None)
    with pytest.raises(InputError, match="batch/v2"):
        read([write(tmp_path / "job.yaml", job | {"apiVersion": "batch/v2"})], None)
    with pytest.warns(UserWarning, match="example.com/v1"), pytest.raises(InputError, match=r"no [Pp]od"):
        read([write(tmp_path / "job.yaml", job | {"apiVersion": "example.com/v1"})], None)


def test_the_items_of_a_typed_list_have_its_version():
    item = {key: volcano_job(task("actor", 2))[key] for key in ("metadata", "spec")}
    jobs = {"apiVersion": "batch.volcano.sh/v1alpha1", "kind": "JobList", "items": [item]}
    assert nodes_of(jobs, node("a")) == ["a", "a"]
    with pytest.raises(InputError, match=r"Job \(batch/v2\)"):
        place(jobs | {"apiVersion": "batch/v2"}, node("a"))


def test_a_pod_stands_only_for_the_job_of_its_owners_group():
    owner = {"apiVersion": "batch.volcano.sh/v1alpha1", "kind": "Job", "name": "j"}
    owned = pod("owned", metadata={"ownerReferences": [owner]})
    placed = place(volcano_job(task("actor", 1)), workload("Job", "j", pod("t")), owned, node("a"))
    assert [each.pod for each in placed] == ["j-0", "owned"]


def ray_cluster(**spec):
    return custom("ray.io/v1", "RayCluster", headGroupSpec={"template": template()}, **spec)


def volcano_group(**spec):
    return custom("scheduling.volcano.sh/v1beta1", "PodGroup", "g", **spec)


WORKERS = {"groupName": "w", "template": template()}


@pytest.mark.parametrize(
    ("body", "warning"),
    [
        (volcano_job({"template": template()}), r"tasks\[0\] has no pods: give it replicas"),
        (volcano_job(task("a", 1), {"template": template()}), r"tasks\[1\] has no pods"),
        (ray_cluster(workerGroupSpecs=[WORKERS]), r"workerGroupSpecs\[0\] has no pods"),
        (workload("Job", "j", pod("t"), parallelism=0), "Job j: it has no pods"),
        (ray_cluster(workerGroupSpecs=[WORKERS | {"minReplicas": 1, "replica": 2}]), "mean replicas"),
        (
            custom("ray.io/v1", "RayJob", rayClusterSpec=ray_cluster(workerGroupSpec=[])["spec"]),
            "mean workerGroupSpecs",
        ),
        (job_set(replicated_job("a", replica=2)), "mean replicas"),
        (
            job_set({"name": "a", "template": {"spec": {"paralelism": 2, "template": template()}}}),
            "mean parallelism",
        ),
        (
            custom(
                "kubeflow.org/v1",
                "PyTorchJob",
                pytorchReplicaSpecs={"Worker": {"replica": 2, "template": template()}},
            ),
            "mean replicas",
        ),
        (runtime(mlPolicy={"numNode": 2}), "mean numNodes"),
        (
            workload("Job", "j", pod("t"), scheduling={"schedulingConstraint": {}}),
            "mean schedulingConstraints",
        ),
    ],
)
def test_what_would_be_misread_gets_a_warning(body, warning):
    with pytest.warns(UserWarning, match=warning):
        place(body, pod("other"), cluster=node("a"))


@pytest.mark.parametrize("in_cluster_file", [False, True])
@pytest.mark.parametrize(
    ("group", "warning"),
    [
        (volcano_group(minMembers=3), r"mean minMember\?"),
        (volcano_group(minTaskMembers={"a": 1}), "mean minTaskMember"),
        (volcano_group(subGroupPolicy=[{"subGroupSize": 2}]), "subGroupPolicy is not checked"),
    ],
)
def test_an_ignored_field_of_a_pod_group_gets_a_warning(group, warning, in_cluster_file):
    with pytest.warns(UserWarning, match=warning):
        place(
            pod("p"), [] if in_cluster_file else group, cluster=[node("a"), group if in_cluster_file else []]
        )


def test_sound_objects_with_few_pods_get_no_warning():
    old = workload("ReplicaSet", "r", pod("t"), replicas=0)
    old["metadata"]["ownerReferences"] = [{"apiVersion": "apps/v1", "kind": "Deployment", "name": "d"}]
    group = volcano_group(minMember=1, minResources={"cpu": 1}, queue="q", priorityClassName="p")
    assert nodes_of(old, group, ray_cluster(workerGroupSpecs=[WORKERS], **AUTOSCALING), node("a")) == ["a"]


def test_the_pods_of_jobs_end_and_those_of_services_do_not():
    ending = [
        workload("Job", "j", pod("t")),
        job_set(replicated_job("w")),
        custom("kubeflow.org/v1", "PyTorchJob", pytorchReplicaSpecs={"Worker": {"template": template()}}),
        volcano_job(task("w", 1)),
        train_job(),
        custom("ray.io/v1", "RayJob", rayClusterSpec={"headGroupSpec": {"template": template()}}),
    ]
    lasting = [
        workload("Deployment", "d", pod("t")),
        workload("StatefulSet", "s", pod("t")),
        custom("ray.io/v1", "RayCluster", headGroupSpec={"template": template(restartPolicy="Never")}),
    ]
    assert [each.will_end for each in pods_of(*ending, *lasting, runtime())] == [True] * 6 + [False] * 3


EXAMPLES = [
    [document.body for document in read_documents([ROOT / "examples" / name])]
    for name in ("volcano-job.yaml", "train-job.yaml", "ray-job.yaml")
]


@settings(max_examples=300, derandomize=True)
@given(st.data())
def test_junk_in_any_field_gives_pods_or_an_input_error(data):
    objects = copy.deepcopy(data.draw(st.sampled_from(EXAMPLES)))
    *parents, last = data.draw(st.sampled_from([path for path in paths_in(objects) if len(path) > 1]))
    target = objects
    for key in parents:
        target = target[key]
    target[last] = data.draw(JUNK)
    try:
        for each in read_workloads(list(as_documents(objects, "input")), warn=[].append):
            to_pod(each.template)
    except InputError as error:
        assert str(error).startswith("input: ")  # noqa: PT017
