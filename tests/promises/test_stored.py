"""What each version of each format stored must open in every later rlsched. Never change these samples.

Each sample is used as a user would use it. Where that cannot show every field, its schema reads it too.
"""

import hashlib
import json
import shutil
from datetime import UTC, datetime
from pathlib import Path

import pytest
import yaml

from rlsched.common.api.correction_log import CorrectionLog
from rlsched.common.api.node_load import NodeLoad
from rlsched.common.api.observation_log import ObservationLog
from rlsched.predictor import Model, corpus_frame, predict
from rlsched.predictor.measured.corpus_file import read_corpus
from rlsched.profiler import read_profiles
from rlsched.profiler.system.machine import describe_machine
from rlsched.scheduler import place
from rlsched.scheduler.placement.settings import Settings
from rlsched.sweep.folder import Record
from rlsched.sweep.status import read_status
from tests.support.measured import Lab
from tests.support.objects import gpu_node, gpu_pod, node, node_load, pod, write
from tests.support.processes import rlsched

STORED = Path(__file__).with_name("stored") / "v1"
PROFILED_SWEEP = STORED.with_name("v1-profiled-sweep")
CORRECTION = STORED.with_name("v1-correction")


def bodies(name):
    return list(yaml.safe_load_all((STORED / name).read_text()))


def corpus_records():
    _header, *records = map(json.loads, (STORED / "corpus.jsonl").read_text().splitlines())
    return records


def contains(whole, part):
    """Say whether every value of `part` is in `whole`. A later version may add fields, but lose none."""
    if isinstance(part, dict):
        return all(key in whole and contains(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(contains, whole, part))
    return whole == part


def test_profiles_open_whole():
    profiles = read_profiles(STORED / "profiles.yaml")
    assert contains([each.to_dict() for each in profiles], bodies("profiles.yaml"))


def test_a_corpus_opens_whole():
    corpus = read_corpus(STORED / "corpus.jsonl")
    assert contains([each.to_dict() for each in (*corpus.jobs.values(), *corpus.groups)], corpus_records())


def test_a_corpus_gives_the_measurements_that_it_stored():
    frame = corpus_frame(STORED / "corpus.jsonl")
    assert frame[["job", "cpus", "request_cores", "retention"]].to_numpy().tolist() == [
        ["es-halfcheetah-workers", 2, 0.1, 0.9007],
        ["sac-reacher-simulator", 2, 0.5, 0.9311],
    ]


def test_calibrate_still_knows_the_jobs_of_a_corpus_by_their_commands(tmp_path):
    """It checks the jobs in order, before it starts any, and names the first whose command has changed."""
    command = ["python", "benchmarks/corpus/sb3_job.py", "A2C", "CartPole-v1"]
    unchanged = pod("a2c-cartpole", containers=[{"command": command}])
    changed = pod("sac-reacher-simulator", containers=[{"command": ["false"]}])
    jobs = write(tmp_path / "jobs.yaml", unchanged, changed)
    corpus = shutil.copy(STORED / "corpus.jsonl", tmp_path)
    done = rlsched("calibrate", "-f", jobs, "-o", corpus, "--steps-regex", r"steps=(\d+)")
    assert done.returncode == 2
    assert "sac-reacher-simulator was measured with another command" in done.stderr


@pytest.mark.parametrize(
    ("folder", "expected"),
    [
        ("v1", [0.2251, 0.1205, 0.3297, 0.5305, 0.3049, 0.8253]),
        ("v2-model", [0.0707, 0.0, 0.1609, 0.5388, 0.341, 0.7329]),
    ],
)
def test_a_model_predicts_what_it_did(folder, expected):
    on_cpu, on_gpu, _ = read_profiles(STORED / "profiles.yaml")
    model = Model.load(STORED.with_name(folder) / "model.ubj")
    predictions = predict([on_cpu, on_gpu, on_gpu], 2, model=model)
    figures = [figure for each in predictions[:2] for figure in (each.retention, each.low, each.high)]
    assert figures == pytest.approx(expected, abs=1e-3)


def test_an_adopted_model_places_as_the_model_file_that_it_holds():
    pods = [pod(name, "spinning", floor=0) for name in "xy"]
    options = {"settings": {"leastGain": -1.0}}
    cluster = [node("a"), STORED / "profiles.yaml"]
    adopted = place(pods, cluster=[*cluster, STORED / "adopted-model.yaml"], **options)
    assert adopted == place(pods, cluster=cluster, model=STORED / "model.ubj", **options)
    assert adopted != place(pods, cluster=cluster, **options)


@pytest.mark.parametrize(
    ("name", "schema"), [("node-load.yaml", NodeLoad), ("observations.yaml", ObservationLog)]
)
def test_what_agents_wrote_opens_whole(name, schema):
    (body,) = bodies(name)
    assert contains(schema.parse(body, name).spec.to_dict(), body["spec"])


def test_a_correction_log_opens_whole_and_still_corrects_its_type_of_node():
    """Its samples show that two copies of the job keep 0.7 of their speed, where the model says 0.94."""
    body = yaml.safe_load((CORRECTION / "correction-log.yaml").read_text())
    assert contains(CorrectionLog.parse(body, "log").spec.to_dict(), body["spec"])
    described = node_load("a", 0, topology={"cpuModel": "AMD EPYC", "threads": 2, "cores": 2})
    cluster = [node("a"), described, CORRECTION / "profile.yaml", body, pod("old", "busy", on="a")]
    (placed,) = place(pod("new", "busy"), cluster=cluster)
    assert placed.retention == pytest.approx(0.7, abs=0.08)


def test_a_node_load_still_says_how_much_gpu_memory_a_pod_uses():
    (load,) = bodies("node-load.yaml")
    load["spec"]["observedAt"] = datetime.now(UTC).isoformat()  # or it would have expired
    running = gpu_pod("running", on="node-1", metadata={"uid": "u"})
    cluster = [gpu_node("node-1", mebibytes=4096, replicas=2), running, load]
    # The running pod has 1,024 MiB, and other processes have 1,024 bytes.
    nodes = [place(gpu_pod("new", size), cluster=cluster)[0].node for size in ("3071Mi", "3072Mi")]
    assert nodes == ["node-1", None]


@pytest.mark.long
def test_an_observation_log_is_still_learned_from(tmp_path):
    profile = bodies("profiles.yaml")[1]
    del profile["spec"]["gpu"]  # observations of jobs on a GPU are ignored
    dump = write(tmp_path / "dump.yaml", *bodies("observations.yaml"), profile)
    done = rlsched("train", "--observations", dump, "--with-shipped", "-o", tmp_path / "model.ubj", "--json")
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["observations"] == 1


def test_settings_open_whole():
    assert contains(Settings.read(STORED / "settings.yaml").to_dict(), bodies("settings.yaml")[0])


def run_sweep(folder):
    """Run the one pod of a sweep's folder, and return what `--json` says about it."""
    done = rlsched("run", "-f", folder / "pod.yaml", "--folder", folder, "--json")
    assert done.stdout, done.stderr
    (job,) = json.loads(done.stdout)["jobs"]
    return job


def test_a_sweeps_finished_job_is_still_skipped(tmp_path):
    job = run_sweep(shutil.copytree(STORED / "sweep", tmp_path / "sweep"))
    assert contains(job, {"pod": "seed-1", "state": "skipped", "exit_code": 0, "reward": 21.5})


def test_a_sweeps_status_opens_whole():
    folder = STORED.with_name("v1-status")
    assert contains(read_status(folder).model_dump(), json.loads((folder / "status.json").read_text()))


def test_a_record_with_a_curve_opens_whole():
    body = json.loads(STORED.with_name("v1-curve").joinpath("record.json").read_text())
    assert json.loads(json.dumps(Record.parse(body, "test").to_dict())) == body


def stored_profile_name(cpu_model, cpus):
    """Return the name under which the first release kept the sample's profile, on a machine of this kind."""
    container = yaml.safe_load((PROFILED_SWEEP / "pod.yaml").read_text())["spec"]["containers"][0]
    words = [*" ".join(container["command"]).split(), container["workingDir"]]
    return "counter-" + hashlib.sha256(json.dumps([words, {}, cpu_model, cpus]).encode()).hexdigest()[:8]


def test_a_sweeps_profile_is_still_found_for_its_job(tmp_path, monkeypatch):
    """Only a job that has this profile can know, before it starts, that it needs more memory than exists."""
    folder = shutil.copytree(PROFILED_SWEEP, tmp_path / "sweep")
    shutil.rmtree(folder / "finished")
    (path,) = (folder / "profiles").iterdir()
    profile = yaml.safe_load(path.read_text())
    then = profile["spec"]["machine"]
    assert stored_profile_name(then["cpuModel"], then["cpus"]) == path.stem
    # A profile serves only the kind of machine and the thread settings that it was taken with.
    for name in ("MKL_NUM_THREADS", "OMP_NUM_THREADS", "OMP_WAIT_POLICY"):
        monkeypatch.delenv(name, raising=False)
    here = describe_machine()
    path = path.rename(path.with_stem(stored_profile_name(here.cpu_model, here.cpus)))
    profile["spec"]["memory"]["peakBytes"] = 2**48
    write(path, profile)
    assert run_sweep(folder)["state"] == "never fits"


def test_a_submitted_sweep_that_has_ended_opens_with_no_cluster(tmp_path):
    folder = shutil.copytree(STORED.with_name("v1-submitted"), tmp_path / "sweep")
    jobs = json.loads(rlsched("status", "--json", "--folder", folder).stdout)["jobs"]
    assert [(job["name"], job["state"], job["steps"]) for job in jobs] == [
        ("seed=1", "done", 249),
        ("seed=13", "failed", None),
    ]
    assert "<polyline" in (folder / "report.html").read_text()


def test_an_automatic_profile_is_still_known_for_rlscheds_own():
    lab = Lab()
    lab.put(yaml.safe_load(STORED.with_name("v1-automatic").joinpath("profile.yaml").read_text()))
    lab.wait(10**8)
    lab.scheduler.profiles.review_use()
    assert [write.body for write in lab.store_profiles()] == [None]
