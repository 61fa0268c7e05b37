"""Each command, option, JSON key, job state and trace column that the manual shows is the real command's."""

import json
import re
import signal
import subprocess
from functools import cache
from itertools import combinations

import pytest
import yaml

from tests.manual.pages import MANUAL, blocks, mentions, missing_json_keys, names, spans
from tests.support.objects import container, node, pod, profile, write
from tests.support.processes import RLSCHED, ROOT, STEPS, eventually, rlsched, toy

OPTION = re.compile(r"(?<![\w-])--?[a-z][\w-]*")
# The manual also shows options of Helm, of CleanRL, of users' jobs and of the examples.
OTHER_PROGRAMS_OPTIONS = {"--set", "--set-json", "--env-id", "--seed", "--run-name", "--log-dir", "--mended"}
UNSEEN_CORPUS = ROOT / "benchmarks" / "corpus" / "unseen.jsonl"
COMMANDS_WITH_JSON = {"predict", "place", "run", "status", "simulate", "doctor", "tune", "train", "evaluate"}


@cache
def help_of(*command):
    done = rlsched(*command, "--help")
    assert done.returncode == 0, done.stderr
    return done.stdout


def commands():
    return re.findall(r"^  ([a-z-]+) ", help_of().partition("Commands:")[2], re.MULTILINE)


def options_of(*command):
    """Return the options that `--help` lists, and not those that its descriptions only mention."""
    listed = re.findall(r"^  (-[\w-]+(?:(?:,| /) -[\w-]+)*)", help_of(*command), re.MULTILINE)
    return set(OPTION.findall(" ".join(listed)))


def command_lines(page):
    """Yield the command and the options of each use of rlsched on a page, in a code block or in the text."""
    lines = spans(page.read_text())
    lines += [f"rlsched {span}" for span in lines if span.partition(" ")[0] in commands()]
    for _, text in blocks(page, ("sh", "console")):
        lines += text.replace("\\\n", " ").splitlines()
    for line in lines:
        for command, rest in re.findall(r"(?:^|-- )rlsched ([a-z][\w-]*)([^|]*)", line):
            own_arguments = rest.partition(" -- ")[0]  # what follows is the job's command
            yield command, set(OPTION.findall(own_arguments))


@pytest.mark.parametrize("page", MANUAL, ids=lambda page: page.stem)
def test_the_commands_and_options_on_a_page_exist(page):
    """An option that stands alone in the text must belong to `profile`, or to a command on its page."""
    available = options_of() | options_of("profile") | OTHER_PROGRAMS_OPTIONS
    for command, options in command_lines(page):
        assert command in commands()
        assert options <= options_of(command), command
        available |= options_of(command)
    alone = [span.split()[0] for span in spans(page.read_text()) if OPTION.match(span)]
    assert set(alone) - available == set()


def test_the_manual_shows_every_command():
    assert {command for page in MANUAL for command, _ in command_lines(page)} == set(commands())


def test_the_version_is_printed():
    assert re.fullmatch(r"\d+\.\d+\.\d+\S*\n", rlsched("--version").stdout)


def test_each_command_with_promised_json_has_a_test_of_its_keys():
    """This module tests all but `train`, whose comparison of models needs test_cluster.py's cluster."""
    assert set(names("command", "with `--json`, one document holding")) == COMMANDS_WITH_JSON


def json_of(command, *args, status=0):
    """Run a command with `--json`, check its status and its promised keys, and return its document."""
    done = rlsched(command, "--json", *args)
    assert done.returncode == status, done.stderr
    document = json.loads(done.stdout)
    assert missing_json_keys(command, document) == []
    return document


def test_predict_prints_the_promised_keys():
    path = ROOT / "examples" / "profiles.yaml"
    jobs = json_of("predict", path, "--cpus", 8)["jobs"]
    assert len(jobs) > 1
    assert all(0 <= job["low"] <= job["retention"] <= job["high"] <= 1 for job in jobs)


def test_place_prints_the_promised_keys_and_nulls_for_a_pod_that_was_not_placed(tmp_path):
    path = write(tmp_path / "all.yaml", node("a"), profile("busy"), pod("fits", "busy"), pod("huge", cpu=9))
    fits, huge = json_of("place", "-f", path, status=1)["placements"]
    assert (fits["node"], fits["basis"]) == ("a", "measured")
    assert [huge[key] for key in ("node", "retention", "low", "high")] == [None] * 4


def test_simulate_takes_each_column_and_policy_and_prints_the_promised_keys(tmp_path):
    cells = {
        "name": "j",
        "arrival_s": "0",
        "duration_s": "10",
        "profile": "q-learning",
        "namespace": "default",
        "cpu": "500m",
        "memory": "1Gi",
        "gpus": "0",
        "gpu_memory": "",
        "min_retention": "0.5",
        "priority": "1",
    }
    columns = names("column", "meaning")
    trace = tmp_path / "trace.csv"
    trace.write_text(f"{','.join(columns)},colour\n{','.join(cells[column] for column in columns)},red\n")
    cluster = write(tmp_path / "cluster.yaml", node("a"))
    policies = names("`--policy`")
    options = [f"--policy={policy}" for policy in policies]
    options += ["--corpus", UNSEEN_CORPUS]  # which has the job's profile, and the oracle's speeds
    done = rlsched("simulate", "--trace", trace, "--cluster", cluster, "--json", *options)
    assert done.returncode == 0, done.stderr
    assert re.findall(r"the column '(\w+)'", done.stderr) == ["colour"]
    document = json.loads(done.stdout)
    assert missing_json_keys("simulate", document) == []
    assert {each["policy"]: each["makespan_s"] for each in document["policies"]} == dict.fromkeys(
        policies, 10
    )


def job(name, *command, **requests):
    return pod(name, containers=[container(**requests) | {"command": list(command)}])


def states_in(document):
    return {each["pod"]: each["state"] for each in document["jobs"]}


def test_the_tests_of_run_reach_every_promised_state():
    (sentence,) = mentions(r"A job's `state` is ([^;.]*)")
    assert set(spans(sentence)) == {"done", "skipped", "failed", "hung", "never fits", "stopped", "waiting"}


def test_run_prints_the_promised_keys_and_leaves_the_promised_folders(tmp_path):
    jobs = [job("good", "true"), job("bad", "false"), job("huge", "true", memory="900Ti")]
    folder = tmp_path / "sweep"
    arguments = ("-f", write(tmp_path / "jobs.yaml", *jobs), "--folder", folder)
    first = json_of("run", *arguments, status=1)
    assert states_in(first) == {"good": "done", "bad": "failed", "huge": "never fits"}
    for name in names("in `--folder`, by default `rlsched-run`"):
        assert (folder / name).is_dir(), name
    assert json_of("status", "--folder", folder)["jobs"] == first["jobs"]
    assert states_in(json_of("run", *arguments, status=1))["good"] == "skipped"


@pytest.mark.long
def test_run_ends_a_job_that_hangs(tmp_path):
    jobs = write(tmp_path / "jobs.yaml", job("asleep", "sleep", "200"))
    document = json_of("run", "-f", jobs, "--folder", tmp_path / "sweep", "--hang-timeout", 2, status=1)
    assert states_in(document) == {"asleep": "hung"}


@pytest.mark.long
def test_after_a_signal_run_reports_stopped_and_waiting_jobs(tmp_path):
    template = job("t", "sh", "-c", "touch started; sleep 200")
    spec = {"completions": 2, "parallelism": 1, "template": {"spec": template["spec"]}}
    jobs = write(tmp_path / "jobs.yaml", {"kind": "Job", "metadata": {"name": "j"}, "spec": spec})
    with subprocess.Popen(
        [RLSCHED, "run", "-f", jobs, "--json"], cwd=tmp_path, stdout=subprocess.PIPE
    ) as run:
        try:
            eventually((tmp_path / "started").exists, 60)
        finally:
            run.terminate()
        document = json.load(run.stdout)
    assert run.returncode == 128 + signal.SIGTERM
    assert states_in(document) == {"j-0": "stopped", "j-1": "waiting"}
    assert (tmp_path / "rlsched-run").is_dir()


@pytest.mark.long
def test_doctor_prints_the_promised_keys():
    findings = json_of("doctor", "--steps-regex", STEPS, "--duration", 4, "--", *toy())["findings"]
    codes = {finding["code"] for finding in findings}
    assert "waiting" in codes
    assert codes <= set(names("code", "reported when"))


@pytest.mark.long
def test_tune_prints_the_promised_keys():
    trials = json_of("tune", "--steps-regex", STEPS, "--duration", 4, "--", *toy())["trials"]
    assert [trial["chosen"] for trial in trials].count(True) == 1


def gpu_corpus(path):
    """Write a corpus of made-up pairs of four jobs on a GPU, in the form of the stored samples."""
    stored = ROOT / "tests" / "promises" / "stored" / "v1"
    header, *_, group = map(json.loads, (stored / "corpus.jsonl").read_text().splitlines())
    _, on_gpu, _ = yaml.safe_load_all((stored / "profiles.yaml").read_text())
    records = [header]
    for name in "abcd":
        named = on_gpu | {"metadata": {"name": name}}
        records.append({"record": "job", "commandDigest": name * 12, "profile": named})
    for pair in combinations("abcd", 2):
        members = [{"job": name, "requestCores": 1, "retention": 0.6, "soloStepsPerS": 57} for name in pair]
        records.append(group | {"members": members})
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


@pytest.mark.long
def test_evaluate_prints_the_promised_keys(tmp_path):
    report = json_of("evaluate", UNSEEN_CORPUS, gpu_corpus(tmp_path / "gpu.jsonl"))
    assert (report["gpu"]["jobs"], report["gpu"]["rows"]) == (4, 12)


def test_each_finding_and_event_is_expected_by_a_test():
    """Most of them take a job or a cluster that is in trouble, which the tests of those parts set up."""
    sources = "".join(path.read_text() for path in ROOT.glob("tests/*/test_*.py"))
    promised = [*names("code", "reported when"), *names("on a pod", "meaning")]
    promised.remove("FailedScheduling")  # kube-scheduler's own
    assert [name for name in promised if f'"{name}"' not in sources] == []
