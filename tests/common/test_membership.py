"""What a pod on a cluster shows of its gang, with the keys that each controller gives it."""

import pytest

from rlsched.common.objects.pod_groups import PodGroupVersions, parse_pod_group
from rlsched.common.objects.pods import parse_pod
from rlsched.common.objects.values import NamespacedName, PodGroup
from tests.support.objects import container, marked, pod

SIZE = {"rlsched.io/gang-size": "3"}
JOBSET = SIZE | {"jobset.sigs.k8s.io/jobset-name": "j"}
EXCLUSIVE = {"alpha.jobset.sigs.k8s.io/exclusive-topology": "rack"}
KUEUE = {"kueue.x-k8s.io/pod-group-name": "g", "kueue.x-k8s.io/pod-group-total-count": "3"}
LEADER = {"leaderworkerset.sigs.k8s.io/name": "l", "leaderworkerset.sigs.k8s.io/group-index": "1"}


def parsed(labels=None, annotations=None, owner=None, **spec):
    owners = [{"kind": owner, "name": "o", "controller": True}] if owner else []
    return parse_pod(
        marked(pod("p", metadata={"ownerReferences": owners}, **spec), labels, annotations), "test"
    )


@pytest.mark.parametrize(
    ("member", "gang", "precedes"),
    [
        (parsed(SIZE, owner="StatefulSet"), "StatefulSet/o", True),
        (parsed(owner="StatefulSet"), None, False),
        (parsed(KUEUE), "g", False),
        (parsed(KUEUE, {"kueue.x-k8s.io/pod-group-fast-admission": "true"}), "g", True),
        (parsed(KUEUE, {"kueue.x-k8s.io/pod-group-fast-admission": "false"}), "g", False),
        (parsed(JOBSET, owner="Job"), "JobSet/j", False),
        (parsed(JOBSET, EXCLUSIVE, "Job"), "JobSet/j", True),
        (parsed(JOBSET, EXCLUSIVE | {"alpha.jobset.sigs.k8s.io/node-selector": "true"}), "JobSet/j", False),
        (parsed(SIZE | LEADER, owner="StatefulSet"), "LeaderWorkerSet/l-1", True),
    ],
)
def test_a_pod_shows_whether_other_members_may_be_made_after_it(member, gang, precedes):
    assert (member.gang_name, member.precedes_members) == (gang, precedes)


@pytest.mark.parametrize(
    ("task", "role"), [("learner", "learner"), ("master", "learner"), ("actors", "actor"), ("ps", None)]
)
def test_a_volcano_pod_has_its_task_and_the_role_that_this_names(task, role):
    member = parsed(annotations={"scheduling.k8s.io/group-name": "j-123", "volcano.sh/task-spec": task})
    assert (member.gang_name, member.task, member.role) == ("j-123", task, role)


HEADS_ANNOTATIONS = {
    "rlsched.io/profile": "learner",
    "rlsched.io/min-retention": "0.9",
    "rlsched.io/gpu-memory": "1Gi",
}
WITH_GPU = [{"resources": {"limits": {"nvidia.com/gpu": 1}}}]


@pytest.mark.parametrize("node_type", ["redis-cleanup", "head"])
def test_rays_clean_up_has_nothing_of_the_head_but_the_memory_of_a_gpu_that_it_requests(node_type):
    labels = SIZE | {"ray.io/cluster": "c", "ray.io/node-type": node_type, "rlsched.io/role": "learner"}
    labels["batch.kubernetes.io/job-name"] = "c-redis-cleanup"
    clean_up = parsed(labels, HEADS_ANNOTATIONS, "Job")
    assert (clean_up.gang, clean_up.role, clean_up.profile, clean_up.min_retention) == (None,) * 4
    assert (clean_up.gpu_memory_bytes, clean_up.notes) == (None, ())
    assert parsed(labels, HEADS_ANNOTATIONS, "Job", containers=WITH_GPU).gpu_memory_bytes == 2**30


@pytest.mark.parametrize(
    "labels",
    [
        {},
        {"ray.io/node-type": "head"},
        {"ray.io/node-type": "worker"},
        {"ray.io/originated-from-crd": "RayJob"},
    ],
)
def test_any_other_job_with_rays_labels_keeps_its_gang_and_annotations(labels):
    member = parsed(SIZE | {"ray.io/cluster": "c"} | labels, HEADS_ANNOTATIONS, "Job", containers=WITH_GPU)
    assert (member.gang_name, member.gang_size) == ("RayCluster/c", 3)
    assert (member.profile_name, member.min_retention, member.gpu_memory_bytes) == ("learner", 0.9, 2**30)


def test_a_ray_jobs_submitter_is_no_member_of_the_pod_group_that_it_names():
    volcano = {"scheduling.k8s.io/group-name": "ray-j-pg", "volcano.sh/task-spec": "submittergroup"}
    group = {"scheduling.x-k8s.io/pod-group": "o"}
    origin = {"ray.io/originated-from-crd": "RayJob", "ray.io/originated-from-cr-name": "o"}
    unlabelled = [container(env={"RAY_JOB_SUBMISSION_ID": "o-1"})]
    assert parsed(annotations=volcano, owner="Job").gang is None
    assert parsed(group | origin, owner="Job").gang is None
    assert parsed(group, owner="Job", containers=unlabelled).gang is None
    assert parsed(group | origin, owner="RayCluster", containers=unlabelled).gang_name == "o"


def test_an_initializer_does_not_wait_for_the_trainers_in_its_pod_group():
    def size_of(job):
        return parsed(
            {"scheduling.x-k8s.io/pod-group": "j", "jobset.sigs.k8s.io/replicatedjob-name": job}
        ).gang_size

    assert (size_of("model-initializer"), size_of("node")) == (1, None)


@pytest.mark.parametrize(("origin", "will_end"), [("RayJob", True), ("RayCluster", False)])
def test_only_a_ray_jobs_head_will_end(origin, will_end):
    main = container(env={"RAY_USAGE_STATS_EXTRA_TAGS": f"kuberay_version=v1.4.0;kuberay_crd={origin}"})
    for policy in ("Always", "Never"):
        assert parsed({"ray.io/cluster": "c"}, containers=[main], restartPolicy=policy).will_end == will_end


def test_a_workload_reference_is_said_to_have_no_effect():
    assert "spec.workloadRef has no effect" in parsed(workloadRef={"name": "w", "podGroup": "g"}).notes[0]


@pytest.mark.parametrize(
    ("spec", "group"),
    [
        ({"minMember": 3, "minTaskMember": {"learner": 1, "actor": 2}}, (3, {"learner": 1, "actor": 2})),
        ({"minTaskMember": {"learner": 1, "actor": 2}}, (3, {"learner": 1, "actor": 2})),
        ({"minMember": 2, "minTaskMember": {"learner": 1, "actor": 2}}, (2, {})),
        ({"schedulingPolicy": {"gang": {"minCount": 4}}}, (4, {})),
        ({"schedulingPolicy": {"basic": {}}}, (1, {})),
        ({}, (1, {})),
    ],
)
def test_a_listed_pod_group_is_read_without_its_version(spec, group):
    assert parse_pod_group({"spec": spec}, "test") == PodGroup(*group)


def test_a_pod_group_lasts_while_any_version_has_it():
    versions = PodGroupVersions()
    name = NamespacedName("default", "g")
    assert versions.update("scheduling.k8s.io/v1beta1", name, PodGroup(4)) == PodGroup(4)
    assert versions.update("scheduling.k8s.io/v1alpha3", name, PodGroup(3)) == PodGroup(4)  # It lags.
    assert versions.update("scheduling.k8s.io/v1alpha3", name, None) == PodGroup(4)  # It is served no more.
    assert versions.update("scheduling.k8s.io/v1beta1", name, None) is None
