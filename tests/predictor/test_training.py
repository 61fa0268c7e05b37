import json

import numpy as np
import pytest

from rlsched.predictor import Model, evaluate, predict, train
from rlsched.predictor.corpus import DEFAULT_CORPUS
from rlsched.predictor.dataset import Dataset
from rlsched.predictor.training import estimate_left_out, folds
from rlsched.profiler import InputError
from tests.support.objects import shipped_corpus
from tests.support.processes import ROOT


def test_the_shipped_corpus_has_the_promised_breadth():
    corpus = shipped_corpus()
    specs = [corpus.jobs[name].profile.spec for name in Dataset.read([]).jobs]
    assert len(specs) >= 12
    assert len(corpus.groups) >= 100
    assert {spec.threads.largest_pool for spec in specs} >= {1, 2}
    assert any(spec.threads.busy_processes > 1 for spec in specs)
    assert any(spec.cpu.cores < 0.5 for spec in specs)
    assert "none" not in {group.isolation for group in corpus.groups}


def test_the_shipped_model_is_what_the_shipped_corpus_gives(tmp_path):
    train().save(tmp_path / "model")
    jobs = [record.profile for record in shipped_corpus().jobs.values()]
    for group in (jobs[:2], jobs[3:6], jobs[13:17]):
        for rebuilt, shipped in zip(
            predict(group, 2, model=Model.load(tmp_path / "model")), predict(group, 2), strict=True
        ):
            assert (rebuilt.retention, rebuilt.low) == pytest.approx(
                (shipped.retention, shipped.low), abs=0.03
            )


def test_on_left_out_jobs_the_model_beats_the_prior_and_its_intervals_hold():
    report = evaluate()
    errors = report["mean_absolute_error"]
    assert errors["model"] < 0.7 * errors["fair_share"] < errors["no_interference"]
    assert 0.85 <= report["interval_coverage"] <= 0.95


def test_the_shipped_model_beats_the_prior_on_jobs_measured_apart_from_its_corpus():
    report = evaluate(ROOT / "benchmarks" / "corpus" / "unseen.jsonl", model=Model.load())
    assert report["jobs"] == 6
    assert report["mean_absolute_error"]["model"] < report["mean_absolute_error"]["fair_share"]


def test_a_model_is_never_judged_on_its_own_jobs_even_if_they_are_renamed(tmp_path):
    text = DEFAULT_CORPUS.read_text()
    for name in shipped_corpus().jobs:
        text = text.replace(f'"{name}"', f'"new-{name}"')
    (tmp_path / "c").write_text(text)
    with pytest.raises(InputError, match="no measured job that the model was not trained on"):
        evaluate(tmp_path / "c", model=Model.load())


def test_a_left_out_job_appears_in_no_training_group_and_every_row_is_tested_once():
    data = Dataset.read([])
    times_tested = np.zeros(len(data.job), dtype=int)
    for rest, tested in folds(data):
        assert not set(rest.group) & set(data.group[tested])
        assert not set(rest.job) & set(data.job[tested])
        times_tested += tested
    assert set(times_tested) == {1}


def test_a_jobs_own_measurements_cannot_reach_its_left_out_estimates():
    data = Dataset.read([])
    data = data.take(data.group < 40)
    own = data.job == data.job[0]
    before = estimate_left_out(data).retention
    data.measured[np.isin(data.group, data.group[own])] = 0
    after = estimate_left_out(data).retention
    assert (after[own] == before[own]).all()
    assert (after[~own] != before[~own]).any()


def test_too_small_a_corpus_is_refused(tmp_path):
    lines = DEFAULT_CORPUS.read_text().splitlines()
    (tmp_path / "c").write_text("\n".join(lines[: len(shipped_corpus().jobs) + 4]))
    with pytest.raises(InputError, match=r"too little to learn from: \d+ jobs in 3 groups"):
        train(tmp_path / "c")


def test_groups_measured_without_cgroups_are_not_mixed_in(tmp_path):
    records = [json.loads(line) for line in DEFAULT_CORPUS.read_text().splitlines()]
    records[-1]["isolation"] = "none"
    (tmp_path / "c").write_text("\n".join(map(json.dumps, records)))
    with pytest.warns(UserWarning, match="1 groups were measured without cgroups"):
        assert Dataset.read([tmp_path / "c"]).group_count == len(shipped_corpus().groups) - 1
