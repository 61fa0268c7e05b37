"""A grid gives one job for each combination, its values stay text, and its results say which setting won."""

import csv
import json
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlsched.profiler import InputError
from rlsched.sweep.grid import expand_grid
from rlsched.sweep.grouping import Grouping
from rlsched.sweep.params import labels_of
from rlsched.sweep.specs import read_sweep
from rlsched.sweep.workstation import Workstation
from tests.support.processes import rlsched

# It prints as CleanRL does. The first run of one point fails.
TRAIN = """
import pathlib, sys
lr, seed = sys.argv[1:]
mark = pathlib.Path("tried")
if (lr, seed) == ("-2", "2") and not mark.exists():
    sys.exit(mark.write_text("!"))
for step in (100, 200):
    print(f"global_step={step}, episodic_return={10 * len(lr) + int(seed)}")
"""


def values_of(text):
    return [point.params["x"] for point in expand_grid([f"x={text}"], ["{x}"])]


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("1e-3, 3e-4", ["1e-3", "3e-4"]),
        ("0..2,7", ["0", "1", "2", "7"]),
        ("-1..1", ["-1", "0", "1"]),
        ("08..10", ["08", "09", "10"]),
        ('[64,64],{"a":1,"b":2}', ["[64,64]", '{"a":1,"b":2}']),
        ("../a,..,a=b,{x}", ["../a", "..", "a=b", "{x}"]),
    ],
)
def test_values_are_lists_and_ranges(text, values):
    assert values_of(text) == values


@pytest.mark.parametrize(
    ("word", "filled"),
    [
        ("runs/{x}-{x}", "runs/1-1"),
        ('{"net":{"width":{x}}}', '{"net":{"width":1}}'),
        ("opt={lr:{x},b:2}", "opt={lr:1,b:2}"),
        ("${x} ${now:%H} {} {a,b} {1..3}", "${x} ${now:%H} {} {a,b} {1..3}"),
        ("f'{{step}} {{x}}'", "f'{step} {x}'"),
    ],
)
def test_only_braces_around_a_name_are_a_placeholder(word, filled):
    assert expand_grid(["x=1"], ["{x}", word])[0].argv[1] == filled


@pytest.mark.parametrize(
    ("grid", "argv", "cause"),
    [
        (["x=1"], ["{x}", "{y}"], "no --grid y"),
        ([], ["{y}"], "no --grid y"),
        (["x=1"], ["train"], "has no {x}"),
        (["x=1"], [], "no command"),
        (["x=5..1"], ["{x}"], "is empty"),
        (["x="], ["{x}"], "empty value"),
        (["x=0.1..0.5"], ["{x}"], "no range of whole numbers"),
        (["x=1..9..2"], ["{x}"], "no range of whole numbers"),
        (["x=1..3,2"], ["{x}"], "'2' twice"),
        (["x=[1,2"], ["{x}"], "not closed"),
        (["x=1", "x=2"], ["{x}"], "given twice"),
        (["1,2"], ["train"], "expected NAME=VALUES"),
        (["x=1..99999999999999"], ["{x}"], "limit of 10,000"),
        (["x=1..5000", "y=1..5000"], ["{x}{y}"], "25,000,000 combinations"),
        (["x=a;b"], ["bash", "-ec", "echo {x}"], "the shell would interpret"),
    ],
)
def test_a_grid_that_cannot_be_meant_is_refused(grid, argv, cause):
    with pytest.raises(InputError) as refusal:
        read_sweep([], None, argv, grid)
    assert cause in str(refusal.value)


@settings(max_examples=200, derandomize=True)
@given(st.text("01.,-[]{}x é$'", max_size=12))
def test_any_values_give_distinct_jobs_with_those_words_or_a_refusal(text):
    try:
        specs = read_sweep([], None, ["train", "{x}"], [f"x={text}"]).specs
    except InputError:
        return
    assert [spec.command.argv for spec in specs] == [("train", spec.params["x"]) for spec in specs]
    assert len({spec.pod.name for spec in specs}) == len({spec.key for spec in specs}) == len(specs)


def test_seeds_share_a_profile_and_a_wider_grid_keeps_the_earlier_jobs():
    def sweep_of(*grid):
        return read_sweep([], None, ["train", "{lr}", "{seed}"], grid)

    narrow = sweep_of("lr=1", "seed=1,2")
    wide = sweep_of("seed=1..3", "lr=2,1")
    assert labels_of([spec.params for spec in narrow.specs]) == ["seed=1", "seed=2"]
    assert {spec.key for spec in narrow.specs} < {spec.key for spec in wide.specs}
    names = [
        {
            group.name
            for group in Grouping(Workstation.detect(), None, tune=False).assign(
                each, [None] * len(each.specs)
            )
        }
        for each in (narrow, wide)
    ]
    assert (len(names[0]), len(names[1]), names[0] < names[1]) == (1, 2, True)


def test_a_grid_runs_with_retries_and_leaves_a_table_of_which_settings_won():
    Path("train.py").write_text(TRAIN)
    line = [
        "--grid",
        "lr=-2,=1+$(a)",
        "--grid",
        "seed=1..2",
        "--",
        sys.executable,
        "train.py",
        "{lr}",
        "{seed}",
    ]
    done = rlsched("run", "--retries", 1, "--json", *line)
    assert done.returncode == 0, done.stderr
    jobs = json.loads(done.stdout)["jobs"]
    assert [job["attempts"] for job in jobs] == [1, 2, 1, 1]
    assert (jobs[2]["params"], jobs[2]["steps"], jobs[2]["reward"]) == (
        {"lr": "=1+$(a)", "seed": "1"},
        200,
        71,
    )
    assert jobs[2]["command"].endswith("train.py '=1+$(a)' 1")

    rows = [row.split()[:6] for row in rlsched("run", *line).stdout.splitlines() if " of " in row]
    assert rows == [["=1+$(a)", "2", "of", "2", "71.5", "0.71"], ["-2", "2", "of", "2", "21.5", "0.71"]]
    with Path("rlsched-run/results.csv").open() as file:
        stored = [(row["lr"], row["state"], row["reward"]) for row in csv.DictReader(file)]
    assert stored[1:3] == [("-2", "done", "22.0"), ("'=1+$(a)", "done", "71.0")]


def test_another_value_joins_the_earlier_ones_of_its_command_and_of_no_other():
    def results(command, *values):
        done = rlsched("run", *(word for each in values for word in ("--grid", each)), "--", *command)
        assert done.returncode == 0, done.stderr
        with Path("rlsched-run/results.csv").open() as file:
            rows = list(csv.DictReader(file))
        assert all(f"reward={row['lr']}" in Path(row["log"]).read_text() for row in rows)
        return [(row["job"], row["attempts"], row["reward"]) for row in rows], done.stdout

    command = ("echo", "reward={lr}")
    assert "No steps were found" in results(command, "lr=1")[1]
    rows, printed = results(command, "lr=2,3")
    assert rows == [("lr=1", "0", "1.0"), ("lr=2", "1", "2.0"), ("lr=3", "1", "3.0")]
    assert "give --again" in printed
    assert len(results((*command, "other"), "lr=4")[0]) == 1


@pytest.mark.parametrize(
    ("words", "remedy"),
    [
        ("--grid lr=1 2 --grid seed=1 -- echo {lr} {seed}", "put commas"),
        ("--grid lr=1 lr=2 -- echo {lr}", "put commas"),
        ("--grid seed=0-4 -- echo {seed}", "write a range as 1..5"),
        ("-- A=1 python", "put `env` before it"),
        ("-- train.py", "put `python` before it"),
    ],
)
def test_a_slip_in_the_command_is_named_even_by_a_dry_run(words, remedy):
    done = rlsched("run", "--dry-run", *words.split())
    assert (done.returncode, remedy in done.stderr) == (2, True), done.stderr
