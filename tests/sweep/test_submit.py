"""`submit --dry-run` prints plain Jobs. tests/cluster/test_managed.py sends them to a cluster."""

from pathlib import Path

import pytest
import yaml

from rlsched.common.errors import InputError
from rlsched.common.objects.pod_states import ended_by_eviction
from rlsched.sweep.cluster_jobs import JobOptions
from rlsched.sweep.cluster_logs import read_progress
from rlsched.sweep.submit import jobs_of
from tests.support.objects import container, pod, workload, write
from tests.support.processes import ROOT, rlsched

NO_OPTIONS = JobOptions(*[None] * len(JobOptions._fields))


def manifests(*argv, grid=(), **options):
    return [job.manifest for job in jobs_of(argv, grid, NO_OPTIONS._replace(**options), Path("sweep"), None)]


def main_of(job):
    return job["spec"]["template"]["spec"]["containers"][0]


def test_a_dry_run_needs_no_cluster_and_writes_nothing(tmp_path):
    flags = (
        "--image",
        "rl:1",
        "--cpu",
        "0.5",
        "--memory",
        "2Gi",
        "--gpus",
        1,
        "--retries",
        2,
        "--namespace",
        "lab",
    )
    grid = ("--grid", "lr=1e-3,no", "--grid", "seed=1..2")
    done = rlsched(
        "submit", *flags, *grid, "--dry-run", "--", "python", "t.py", "{lr}", "{seed}", cwd=tmp_path
    )
    jobs = list(yaml.safe_load_all(done.stdout))
    assert [main_of(job)["command"][2:] for job in jobs] == [
        ["1e-3", "1"],
        ["1e-3", "2"],
        ["no", "1"],
        ["no", "2"],
    ]
    assert len({job["metadata"]["name"] for job in jobs}) == 4
    assert main_of(jobs[0])["resources"] == {
        "requests": {"cpu": "0.5", "memory": "2Gi", "nvidia.com/gpu": "1"},
        "limits": {"nvidia.com/gpu": "1"},
    }
    spec = jobs[0]["spec"]
    assert (jobs[0]["metadata"]["namespace"], spec["backoffLimit"]) == ("lab", 2)
    assert spec["podFailurePolicy"]["rules"][0]["action"] == "Ignore"
    assert list(tmp_path.iterdir()) == []


def test_a_template_keeps_its_volumes_and_rules_and_loses_what_the_server_added(tmp_path):
    main = container(cpu="2", env={"A": "b"}) | {"command": ["old"], "args": ["old"]}
    own_rule = {"action": "FailJob", "onExitCodes": {"operator": "NotIn", "values": [0]}}
    body = pod("p", containers=[main], volumes=[{"name": "data", "emptyDir": {}}], restartPolicy="OnFailure")
    job = workload("Job", "t", body, selector={}, backoffLimit=3, podFailurePolicy={"rules": [own_rule]})
    job["metadata"] |= {"uid": "1", "labels": {"controller-uid": "1", "team": "x"}}
    job["spec"]["template"]["metadata"]["annotations"] = {
        "rlsched.io/movable": True,
        "rlsched.io/min-retention": 0.7,
    }
    (made,) = manifests("new", template=write(tmp_path / "job.yaml", job | {"status": {}}), memory="1Gi")
    spec = made["spec"]["template"]["spec"]
    assert (spec["volumes"], spec["restartPolicy"]) == (body["spec"]["volumes"], "Never")
    assert (main_of(made)["command"], "args" in main_of(made), main_of(made)["env"][:1]) == (
        ["new"],
        False,
        main["env"],
    )
    assert main_of(made)["resources"]["requests"] == {"cpu": "2", "memory": "1Gi"}
    assert (made["spec"]["backoffLimit"], made["spec"]["podFailurePolicy"]["rules"][1:]) == (3, [own_rule])
    assert (set(made["metadata"]["labels"]), "selector" in made["spec"]) == (
        {"team", "rlsched.io/sweep"},
        False,
    )
    assert set(made["spec"]["template"]["metadata"]["annotations"].values()) > {"true", "0.7"}


@pytest.mark.parametrize(("env", "threads"), [(None, ["3"]), ({"OMP_NUM_THREADS": "8"}, ["8"])])
def test_jobs_get_their_threads_with_no_webhook_unless_they_set_their_own(env, threads, tmp_path):
    job = workload("Job", "t", pod("p", containers=[container(env=env)]))
    (made,) = manifests("train", template=write(tmp_path / "job.yaml", job), cpu="3500m")
    assert [each["value"] for each in main_of(made)["env"] if each["name"] == "OMP_NUM_THREADS"] == threads


@pytest.mark.parametrize(("evicted_at", "is_cut_short"), [("10:00", True), ("12:00", False)])
def test_a_job_that_exits_with_0_at_an_eviction_has_not_finished(evicted_at, is_cut_short):
    ended = {"terminated": {"exitCode": 0, "finishedAt": "2026-01-01T11:00:00Z"}}
    evicted = {
        "type": "DisruptionTarget",
        "status": "True",
        "lastTransitionTime": f"2026-01-01T{evicted_at}:00Z",
    }
    status = {"conditions": [evicted], "containerStatuses": [{"name": "main", "state": ended}]}
    assert ended_by_eviction(pod("p") | {"status": status}) == is_cut_short


def test_values_stay_text_under_the_kubelets_expansion():
    jobs = manifests("echo", "{x}", "$HOME", grid=["x=$(SECRET),a$$b"], image="rl")
    assert [main_of(job)["command"][1:] for job in jobs] == [["$$(SECRET)", "$HOME"], ["a$$$$b", "$HOME"]]


def test_a_job_is_another_with_another_image_and_the_same_with_other_requests():
    def name(**options):
        return manifests("train", **options)[0]["metadata"]["name"]

    assert name(image="a") == name(image="a", cpu="2", retries=3) != name(image="b")
    assert name(image="a", gpus=1) != name(image="a")


def test_a_template_needs_no_name_and_its_slips_are_named(tmp_path):
    def made(grid=(), env=None, **spec):
        job = workload("Job", None, pod("p", containers=[container(env=env)]), **spec) | {"metadata": {}}
        return manifests(
            "t", *(["{seed}"] if grid else []), grid=grid, template=write(tmp_path / "job.yaml", job)
        )

    assert len(made()) == 1
    with pytest.raises(InputError, match=r"podFailurePolicy.*rules: expected a list"):
        made(podFailurePolicy={"rules": 3})
    with pytest.warns(UserWarning, match="runs as 3 pods"):
        made(completions=3)
    with pytest.warns(UserWarning, match="replaced only in the command"):
        made(["seed=1"], {"SEED": "{seed}"})


@pytest.mark.parametrize(
    ("argv", "options", "cause"),
    [
        ((), {"image": "rl"}, "no command to run"),
        (("t",), {}, "--image"),
        (("t", "{api_key}"), {"image": "rl", "grid": ["api_key=a"]}, "would put a secret"),
        (("t", "{x}"), {"image": "rl"}, "no --grid x"),
        (("t",), {"template": ROOT / "examples/pod.yaml"}, "expected one Job, found Pod"),
        (("t",), {"image": "rl", "steps_regex": "("}, "not valid"),
    ],
)
def test_bad_input_is_refused(argv, options, cause):
    with pytest.raises(InputError, match=cause):
        manifests(*argv, **options)


def test_progress_is_read_from_a_log_with_the_kubelets_times():
    lines = (ROOT / "tests/profiler/captured/cleanrl.log").read_bytes().splitlines()
    log = b"".join(
        b"2026-12-30T00:%02d:%02d.000000000Z %s\n" % (*divmod(at, 60), line) for at, line in enumerate(lines)
    )
    progress = read_progress(log, None)
    assert progress.text.splitlines() == lines
    assert 0 < progress.steps_per_s < progress.steps
    assert len(progress.rewards.curve) > 3
    assert read_progress(b"", None)[1:] == (None, None, None, [])
