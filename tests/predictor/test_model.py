import json

import pytest
import xgboost
from hypothesis import given
from hypothesis import strategies as st

from rlsched.predictor import Model, predict
from rlsched.predictor.mix import Mix, Tenant, Traits
from rlsched.predictor.model import DEFAULT_MODEL, Estimator
from rlsched.profiler import InputError, JobProfile
from tests.support.objects import profile, shipped_corpus

JOBS = st.sampled_from([record.profile for record in shipped_corpus().jobs.values()])
CPUS = st.sampled_from([0.5, 1, 2, 3, 4, 8, 64])


def job(like, **threads):
    return JobProfile.parse(profile(like, **threads), "test")


def kept(*jobs, cpus):
    return predict(jobs, cpus)[0].retention


@given(JOBS, CPUS)
def test_a_job_alone_keeps_all_of_its_speed(alone, cpus):
    (prediction,) = predict([alone], cpus)
    assert (prediction.retention, prediction.low, prediction.high) == (1, 1, 1)


@given(st.lists(JOBS, min_size=2, max_size=6), CPUS)
def test_predictions_lie_in_their_intervals_whatever_the_order(jobs, cpus):
    forwards, backwards = predict(jobs, cpus), predict(jobs[::-1], cpus)[::-1]
    assert [p.retention for p in forwards] == pytest.approx([p.retention for p in backwards], abs=1e-6)
    assert all(0 <= p.low <= p.retention <= p.high <= 1 for p in forwards)


@given(st.lists(JOBS.filter(lambda job: not job.spec.threads.follow_host), min_size=2, max_size=4))
def test_a_nearly_empty_large_node_costs_nearly_nothing(jobs):
    assert all(p.retention > 0.97 and p.extrapolated for p in predict(jobs, 64))


@given(JOBS, st.lists(JOBS, min_size=1, max_size=3))
def test_a_jobs_name_changes_nothing(first, others):
    renamed = first.model_copy(update={"metadata": first.metadata.model_copy(update={"name": "x"})})
    assert predict([first, *others], 2) == predict([renamed, *others], 2)


def test_spinning_threads_collapse_beside_a_busy_job_but_not_beside_a_waiting_one_or_with_room():
    assert kept(job("spinning"), job("busy"), cpus=2) < 0.25
    assert kept(job("spinning"), job("waiting"), cpus=2) > 0.5
    assert kept(job("spinning"), job("busy"), cpus=4) > 0.85
    assert kept(job("passive"), job("busy"), cpus=2) > 0.5


def test_threads_that_follow_the_host_collapse_on_a_large_node_unless_the_pod_caps_them():
    traits, busy = Traits.of(job("spinning", followHost=True).spec), Tenant(Traits.of(job("busy").spec), 1)
    free, capped = (Mix(64, (Tenant(traits, 1, environment_threads=count), busy)) for count in (None, 2))
    (uncapped_prediction, _), (capped_prediction, _) = Estimator().predict_mixes([free, capped])
    assert uncapped_prediction.retention < 0.5 < 0.95 < capped_prediction.retention


def test_steps_per_second_is_the_solo_rate_times_the_retention():
    busy = job("busy")
    prediction = predict([busy] * 3, 2)[0]
    assert prediction.steps_per_s == pytest.approx(busy.spec.steps_per_s * prediction.retention)
    assert not prediction.extrapolated


def test_a_profile_with_no_probes_gets_a_wider_interval_and_is_not_taken_for_a_fragile_one():
    busy = job("busy")
    unprobed = busy.model_copy(update={"spec": busy.spec.model_copy(update={"probes": ()})})
    with_probes, without = predict([busy, unprobed, busy, busy], 2)[:2]
    assert without.retention == pytest.approx(with_probes.retention, abs=0.1)
    assert without.high - without.low > 1.2 * (with_probes.high - with_probes.low)


@pytest.mark.parametrize("cpus", [0, -1, float("nan"), float("inf")])
def test_a_node_needs_cpus(cpus):
    with pytest.raises(InputError, match="cpus: expected a number above 0"):
        predict([job("busy")], cpus)


@pytest.mark.parametrize("keep", [0, 1, 100, 50_000, -1])
def test_a_cut_off_model_is_refused(tmp_path, keep):
    (tmp_path / "m").write_bytes(DEFAULT_MODEL.read_bytes()[:keep])
    with pytest.raises(InputError, match="not a model"):
        Model.load(tmp_path / "m")


def test_a_model_is_xgboosts_own_format_and_a_newer_one_is_refused(tmp_path):
    booster = xgboost.Booster(model_file=DEFAULT_MODEL)
    booster.set_attr(rlsched=json.dumps(json.loads(booster.attr("rlsched")) | {"version": 2}))
    booster.save_model(tmp_path / "m.ubj")
    with pytest.raises(InputError, match="model format 2 needs a newer rlsched"):
        Model.load(tmp_path / "m.ubj")
