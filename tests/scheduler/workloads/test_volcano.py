"""A dry run gives the pods and the PodGroup that Volcano's controller would make."""

import re

import pytest

from rlsched.common.files.documents import as_documents
from rlsched.common.objects.values import PodGroup
from rlsched.common.objects.workloads import read_workloads
from rlsched.profiler import InputError
from rlsched.scheduler import place
from tests.support.objects import node
from tests.support.workloads import (
    FAST_ADMISSION,
    nodes_of,
    pods_of,
    reasons_of,
    task,
    volcano_job,
)

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.mark.parametrize("version", ["batch.volcano.sh/v1alpha1", None])
def test_row_31_a_volcano_job_is_one_gang_of_its_tasks_pods(version):
    job = volcano_job(task("learner", 1), task("actor", 3), minAvailable=4) | {"apiVersion": version}
    placed = place(job, node("a", 4))
    assert [each.pod for each in placed] == ["j-learner-0", "j-actor-0", "j-actor-1", "j-actor-2"]
    assert [each.node for each in placed] == ["a"] * 4
    assert "needs the label" not in reasons_of(placed[0])
    assert nodes_of(job, node("a", 3)) == [None] * 4
    assert nodes_of(job, job, node("a", 7)) == ["a"] * 4 + [None] * 4


@pytest.mark.parametrize(
    ("actors", "spec", "group"),
    [
        ({}, {}, (5, {"learner": 1, "actor": 4})),
        ({"minAvailable": 2}, {}, (3, {"learner": 1, "actor": 2})),
        ({"minAvailable": 2}, {"minAvailable": 4}, (4, {"learner": 1, "actor": 2})),
        ({"minAvailable": 0}, {}, (1, {"learner": 1})),
        ({"partitionPolicy": {"partitionSize": 2, "minPartitions": 1}}, {}, (3, {"learner": 1, "actor": 2})),
        pytest.param({}, {"minAvailable": 2}, (2, {}), id="a lower total overrules the tasks"),
    ],
)
def test_a_volcano_job_has_the_pod_group_that_its_controller_makes(actors, spec, group):
    job = volcano_job(task("learner", 1), task("actor", 4, **actors), **spec)
    job["metadata"]["uid"] = "123"
    learner, _ = read_workloads(list(as_documents(job, "input")))
    assert learner.pod_groups == {"j-123": PodGroup(*group)}
    assert [(each.gang_name, each.task, each.role) for each in pods_of(job)] == [
        ("j-123", "learner", "learner"),
        ("j-123", "actor", "actor"),
    ]


def test_a_volcano_job_starts_with_as_few_pods_as_it_allows():
    job = volcano_job(task("learner", 1), task("actor", 4, minAvailable=2))
    assert nodes_of(job, node("a", 3)).count("a") == 3
    assert nodes_of(job, node("a", 2)) == [None] * 5


@pytest.mark.parametrize(
    ("job", "message"),
    [
        (volcano_job(), "Volcano Job j: spec.tasks: must not be empty"),
        (volcano_job(task("a", 1), task("a", 1)), "spec.tasks[1].name: another task is named a"),
        (volcano_job(task("a", 1, minAvailable=2)), "spec.tasks[0].minAvailable: above its 1 replicas"),
        (volcano_job(task("a", 1), minAvailable=2), "spec.minAvailable: above the 1 replicas"),
        (volcano_job(task("a", 1, dependsOn={"name": ["x"]})), "tasks[0].dependsOn: no task is named x"),
        (volcano_job(task("a", 1, dependsOn={"name": ["a"]})), "by dependsOn, a waits for itself"),
        (volcano_job(task("a", 2001)), "pass the limit of 2,000 in a gang"),
    ],
)
def test_a_broken_volcano_job_is_named(job, message):
    with pytest.raises(InputError, match=re.escape(message)):
        place(job, node("a"))


def test_a_gang_that_would_wait_for_a_later_task_says_so():
    tasks = [task("worker", 2), task("master", 1, dependsOn={"name": ["worker"]})]
    placed = place(volcano_job(*tasks), node("a", 8))
    assert [each.node for each in placed] == [None] * 3
    assert "made only once it runs" in reasons_of(placed[0])
    assert nodes_of(volcano_job(*tasks, minAvailable=2), node("a", 8)) == ["a"] * 3
    tasks[0]["template"]["metadata"]["annotations"] = FAST_ADMISSION
    assert nodes_of(volcano_job(*tasks), node("a", 8)) == ["a"] * 3


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(("cpu", "placed"), [(9, 0), (4, 1), (3, 2), (1, 4)])
def test_a_task_is_placed_only_beside_the_one_that_it_waits_for(order, cpu, placed):
    tasks = [task("first", 1, cpu), task("then", 3, dependsOn={"name": ["first"]})]
    placements = place(volcano_job(*tasks[::order], minAvailable=1), node("a", 4))
    names = sorted(each.pod for each in placements if each.node)
    assert names == ["j-first-0", "j-then-0", "j-then-1", "j-then-2"][:placed]


@pytest.mark.parametrize(("iteration", "placed"), [("any", "a"), ("all", None)])
def test_a_task_may_wait_for_any_of_several(iteration, placed):
    last = task("last", 1, dependsOn={"name": ["large", "small"], "iteration": iteration})
    job = volcano_job(task("large", 1, 9), task("small", 1), last, minAvailable=1)
    assert nodes_of(job, node("a", 4)) == [None, "a", placed]
