"""A line of shell is never taken for a success, or for another line. Numbers are those of failure cases."""

import json
import subprocess
import warnings
from pathlib import Path

import pytest

from rlsched.sweep.folder import Record, open_folder
from rlsched.sweep.shell import starts_a_helper, without_hidden_failures
from rlsched.sweep.specs import read_sweep
from tests.support.processes import tagged, toy
from tests.support.sweeps import run, sweep

CRASH = "sh -c 'exit 3'"


def specs_of(*lines):
    return read_sweep([sweep(*lines, tmp_path=Path())], None).specs


@pytest.mark.parametrize(
    ("line", "status", "output"),
    [
        (f"{CRASH} 2>&1 | tee log", 3, ""),
        (f"{CRASH} |& cat | cat && echo after", 3, ""),
        (f"{{ {CRASH} | cat; }} | cat", 3, ""),
        (f"{CRASH} | cat || echo handled", 0, "handled\n"),
        (f"{CRASH} & sleep 0.2 & wait", 3, ""),
        (f"{CRASH} & sleep 0.2; wait", 3, ""),
        pytest.param(f"(sleep 1; {CRASH}) | cat & wait", 3, "", marks=pytest.mark.long),
        ("sleep 9 & p=$!; true & kill $p; wait", 0, ""),
        ("set -eu; true & true & wait; wait", 0, ""),
        ("yes | true", 0, ""),
        ("yes | true || echo wrong", 0, ""),
        ("if yes | true; then echo 'a && b'; fi", 0, "a && b\n"),
        ("x=$(yes | head -1) && echo $x", 0, "y\n"),
        ('echo a | cat; [[ a && b ]] && echo "$(echo "c && d")"', 0, "a\nc && d\n"),
        ("echo a | sh -c 'kill -PIPE $$'", 141, ""),
        (f"({CRASH} | cat) && echo after", 3, ""),
        (f"yes | {CRASH} | cat", 3, ""),
        (f"for seed in 1 2; do {CRASH} | cat; done", 3, ""),
        (f"trap 'echo bye' EXIT; {CRASH} | cat", 3, "bye\n"),
        (f"{CRASH} | cat; exit 5", 5, ""),
        ("sh -c 'kill -9 $$' | cat", 137, ""),
        ("yes | head -1 && echo after", 0, "y\nafter\n"),
        ("false || echo a | cat", 0, "a\n"),
        ("echo a | grep b || echo none", 0, "none\n"),
        ("echo a | cat; false; echo $?", 0, "a\n1\n"),
        ("set -eu; echo a | cat", 0, "a\n"),
        ("set +o pipefail; echo a | grep b | wc -l", 0, "0\n"),
        ("mkdir d && cd $_ && echo a | cat", 0, "a\n"),
        ("echo a | cat # why", 0, "a\n"),
    ],
)
def test_45_a_line_fails_if_any_part_of_a_pipeline_does(line, status, output):
    argv = without_hidden_failures(("bash", "-c", line))
    with Path("output").open("w") as file:
        done = subprocess.run(argv, stdout=file, check=False)
    assert (done.returncode, Path("output").read_text()) == (status, output)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("Xvfb :1 & train", True),
        ("train 2>&1 && echo 'a & b' &> log", False),
        ("train |& tee log", False),
        ("for seed in 1 2; do train & done", False),
        ("(train &)", False),
        ("train & disown", False),
        ("nohup train > log 2>&1 & echo $! > pid", False),
        ("nohup Xvfb & p=$!; train; kill $p", True),
    ],
)
def test_a_helper_is_what_has_a_command_after_it(line, expected):
    assert starts_a_helper(("bash", "-c", line)) is expected


@pytest.mark.parametrize(("first", "second", "status"), [(0, 0, 0), (3, 0, 3), (0, 4, 4)])
def test_seeds_that_one_line_starts_side_by_side_are_all_waited_for(first, second, status):
    line = f"sh -c 'sleep 0.3; echo 1; exit {first}' & sh -c 'sleep 0; echo 2; exit {second}'"
    done = subprocess.run(
        without_hidden_failures(["bash", "-c", line]), stdout=subprocess.DEVNULL, check=False
    )
    assert done.returncode == status


def test_a_scripts_own_option_is_not_taken_for_the_shells():
    argv = ("bash", "-e", "train.sh", "-c", "a|b")
    assert without_hidden_failures(argv) == argv
    assert without_hidden_failures(("bash", "-eo", "nounset", "-c", "a|b"))[-1] != "a|b"


@pytest.mark.long
def test_a_retry_waits_until_all_of_the_failed_attempt_has_gone(tmp_path):
    worker = "(trap 'sleep 1; echo old >> order; exit' TERM; sleep 9 & wait) &"
    line = f"test -e tried && exec echo new >> order; touch tried; {worker} sleep 0.3; false"
    run(sweep(line, tmp_path=tmp_path), "--retries", 1)
    assert (tmp_path / "order").read_text().split() == ["old", "new"]


def test_45_46_neither_a_pipe_nor_the_background_hides_how_a_job_ended(tmp_path):
    lines = [
        f"{CRASH} | tee log",
        "sh -c '(sleep 2; echo trained > result) &'",
        "sh -c '(sleep 1; exit 4) &'",
    ]
    jobs = list(run(sweep(*lines, tmp_path=tmp_path), status=1).values())
    assert [(each["state"], each["exit_code"]) for each in jobs] == [
        ("failed", 3),
        ("done", 0),
        ("failed", 4),
    ]
    assert (tmp_path / "result").read_text() == "trained\n"
    assert jobs[2]["cause"] == "its work in the background exited with status 4"


@pytest.mark.long
def test_46_busy_work_is_waited_for_and_a_helper_is_not(tmp_path):
    busy = " ".join(toy("--busy", "--end-after", 5))
    helper = " ".join(toy("--busy", "--tag", tmp_path))
    lines = [
        f"({busy}; touch first) & echo $!",
        f"sh -c '({busy}; touch second) & sleep 2'",
        "sh -c 'sleep 500 & sleep 2'",
        "sh -c 'sleep 500 & sleep 0.2; kill $!'",
        f"{helper} & {busy}",
    ]
    jobs = run(sweep(*lines, tmp_path=tmp_path))
    assert [each["state"] for each in jobs.values()] == 5 * ["done"]
    assert {"first", "second"} <= {path.name for path in tmp_path.iterdir()}
    assert not tagged(tmp_path)


@pytest.mark.parametrize("line", ["echo $LR", 'echo "${LR:-1}"', "sh -c 'echo $LR'"])
def test_47_only_the_variables_that_a_line_names_make_it_another_job(monkeypatch, line):
    keys = [specs_of(line)[0].key]
    for name, value in (("LR", "0.1"), ("LR", "0.2"), ("LR_OTHER", "1"), ("LR", "0.1")):
        monkeypatch.setenv(name, value)
        keys.append(specs_of(line)[0].key)
    assert [keys.index(key) for key in keys] == [0, 1, 2, 2, 1]


def test_a_record_of_the_first_release_counts_for_the_present_values_only(tmp_path, monkeypatch):
    monkeypatch.setenv("LR", "0.1")
    (spec,) = specs_of("echo $LR")
    record = Record(pod="a", finished_at="2026-12-26T00:00:00Z", duration_s=2.0, alone_s=1.5)
    with open_folder(tmp_path) as folder:
        (tmp_path / "finished" / f"{spec.first_key}.json").write_text(json.dumps(record.to_dict()))
        assert folder.record_of(spec) == record  # as a dry run reads it
        with pytest.warns(UserWarning, match="without noting their variables"):
            folder.migrate_records([spec])
        monkeypatch.setenv("LR", "0.2")
        (other,) = specs_of("echo $LR")
        folder.migrate_records([other])
        assert (folder.record_of(spec), folder.record_of(other)) == (record, None)


@pytest.mark.parametrize(
    ("line", "grid"),
    [
        ("for seed in 1 2 3; do python train.py --seed $seed; done", "--grid seed=1,2,3"),
        ("cd a && for s in {1..5}; do train $s; done", "--grid s=1..5"),
        ("for s in $(seq 0 4); do train $s; done", "--grid s=0..4"),
        ("for f in *.yaml; do train $f; done", "--grid f=VALUES"),
        ("python train.py -m seed=1,2,3 algo.lr=0.1,0.2 env=ant", "--grid seed=1,2,3 --grid algo.lr=0.1,0.2"),
        ("python -m pkg.train +seed='range(0,5)' --multirun", "--grid seed=0..4"),
        ("python train.py seed=1,2 -m", "--grid seed=1,2"),
        ("python -m pkg layers=64,64", None),
        ("python train.py -m layers=[64,64]", None),
        ("python -c 'for x in 1, 2: print(x)'", None),
    ],
)
def test_48_a_sweep_within_one_line_is_shown_as_a_grid(line, grid):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert len(specs_of(line)) == 1
    assert [str(each.message).split("`")[1] for each in caught] == (
        [f"rlsched run {grid} -- COMMAND"] if grid else []
    )
