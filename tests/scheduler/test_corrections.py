"""Placement uses what the agents have observed: at once, for each type of node, and after a restart."""

import pytest

from rlsched.common.files.documents import as_documents
from rlsched.predictor import Model
from rlsched.predictor.model import ModelPredictor
from rlsched.predictor.sharing.fallback import FallbackPredictor
from rlsched.scheduler import place
from rlsched.scheduler.core.handlers import load_documents
from rlsched.scheduler.core.scheduler import Scheduler
from tests.support.objects import node, node_load, pod, profile, profiles
from tests.support.observations import observation_log
from tests.support.processes import ROOT

# Two jobs on these CPUs get in each other's way, which nothing has told the model.
CROWDED = [(1, 1.0), (2, 0.4)] * 10


def described(name, cpu_model="AMD EPYC"):
    return [node(name), node_load(name, 0, topology={"cpuModel": cpu_model, "threads": 2, "cores": 2})]


def scheduler_with(*objects):
    scheduler = Scheduler(FallbackPredictor(ModelPredictor()))
    load_documents(scheduler, list(as_documents([*profiles(), *objects], "test")))
    return scheduler


def second_job_on(*cluster):
    """Place a busy job on the node `b`, which has one already."""
    return place(pod("new", "busy"), cluster=[*profiles(), *cluster, pod("old", "busy", on="b")])[0]


def test_what_one_node_shows_corrects_others_of_its_type_and_no_other():
    log = observation_log("gone", CROWDED)
    assert "below its floor" in " ".join(second_job_on(*described("b"), log).reasons)
    assert second_job_on(*described("b", "Intel Xeon"), log).retention > 0.9
    assert second_job_on(node("b"), log).retention > 0.9


def test_a_nodes_own_log_gives_its_type_if_its_agent_is_too_old_to():
    assert second_job_on(node("b"), observation_log("b", CROWDED)).node is None


def test_a_corrected_prediction_says_so():
    placed = second_job_on(node("b"), observation_log("b", [(1, 1.0), (2, 0.7)] * 10))
    assert placed.retention == pytest.approx(0.7, abs=0.07)
    assert "corrected by what was observed" in " ".join(placed.reasons)


def test_the_stored_log_alone_is_enough_and_a_label_can_give_a_nodes_type():
    ((node_type, stored),) = (
        scheduler_with(observation_log("gone", CROWDED)).corrections.take_logs_to_store().items()
    )
    assert second_job_on(*described("b"), stored).node is None
    assert second_job_on(node("b", labels={"rlsched.io/node-type": node_type}), stored).node is None
    assert not scheduler_with(stored, observation_log("gone", CROWDED)).corrections.take_logs_to_store()


def test_pods_that_run_already_are_corrected_too_until_the_model_changes_or_the_log_is_deleted():
    (stored,) = scheduler_with(observation_log("gone", CROWDED)).corrections.take_logs_to_store().values()
    scheduler = scheduler_with(*described("b"), pod("old", "busy", on="b"))

    def loss():
        scheduler.corrections.apply()
        return scheduler.snapshot().table.infos[0].pods[0].job.correction.occupancy_loss

    assert loss() == 0
    load_documents(scheduler, list(as_documents(stored, "test")))
    assert loss() > 0.3
    scheduler.adopt_model(ModelPredictor(Model.load(ROOT / "tests/promises/stored/v1/model.ubj")))
    assert loss() == 0
    scheduler.adopt_model(None)
    assert loss() > 0.3
    scheduler.corrections.set_correction_log(stored["metadata"]["name"], None)
    assert loss() == 0


@pytest.mark.parametrize("like", ["busy", "spinning"], ids=["the job that was seen", "another job"])
@pytest.mark.parametrize("fast", ["a", "b"])
def test_once_types_are_seen_to_differ_in_speed_the_score_prefers_the_faster(fast, like):
    cluster = profiles()
    for name in "ab":
        rates = [(1, 1.5 if name == fast else 1.0)] * 3
        cluster += [*described(name, name), observation_log(name, rates, cpu_model=name)]
    assert place(pod("new", like), cluster=cluster)[0].node == fast


def test_a_job_that_is_slower_on_a_larger_node_avoids_it_and_says_nothing_about_other_jobs():
    cluster = [*profiles(), profile("spinning", followHost=True)]
    for name, cpus, share in (("large", 64, 0.25), ("small", 8, 0.5)):
        cluster += [node(name, cpus), observation_log(name, [(1, share)] * 5, "spinning", cpus)]
    own, other = (place(pod("new", like), cluster=cluster)[0] for like in ("spinning", "busy"))
    assert own.node == "small"
    assert "hardware" not in " ".join(other.reasons)


def test_deleting_one_types_log_leaves_the_others():
    (stored,) = (
        scheduler_with(observation_log("x", CROWDED, cpu_model="x")).corrections.take_logs_to_store().values()
    )
    scheduler = scheduler_with(stored, observation_log("y", CROWDED, cpu_model="y"))
    scheduler.corrections.set_correction_log(stored["metadata"]["name"], None)
    scheduler.corrections.apply()
    assert [node_type[0] for node_type in scheduler.snapshot().corrections.by_type] == ["y"]


def test_false_steps_do_not_close_the_node_of_the_pod_that_prints_them():
    liar = [
        profile("liar", like="busy"),
        pod("old", "liar", on="b"),
        observation_log("b", [(1, 1.0), (2, 0.1)] * 10, name="liar"),
    ]
    assert place(pod("new", "liar"), cluster=[*profiles(), *described("b"), *liar])[0].node is None
    assert place(pod("new", "busy"), cluster=[*profiles(), *described("b"), *liar])[0].node == "b"


@pytest.mark.parametrize(("prefix", "node_name"), [("auto-", "b"), ("written-", None)])
def test_nor_do_many_automatic_profiles_that_lie_together_close_a_type_of_node(prefix, node_name):
    names = [f"{prefix}{index}" for index in range(6)]
    logs = [observation_log(f"n{name}", [(1, 1.0), (2, 0.1)] * 10, name=name) for name in names]
    assert (
        second_job_on(*described("b"), *(profile(name, like="busy") for name in names), *logs).node
        == node_name
    )
