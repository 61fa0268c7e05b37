"""rlsched as users get it: installed far from the checkout."""

import json
import os
import shutil
import subprocess
import sys
import time
import venv
from pathlib import Path

import psutil
import pytest

from tests.manual.pages import blocks
from tests.support.objects import node, pod, profiles, write
from tests.support.processes import ROOT, STEPS, metric, rlsched, serving, toy

pytestmark = [pytest.mark.long, pytest.mark.timeout(1200)]


@pytest.fixture(scope="module")
def dist():
    subprocess.run(["make", "dist"], cwd=ROOT, check=True, stdout=subprocess.DEVNULL)
    return ROOT / "dist"


def test_one_command_builds_the_three_packages_with_one_version(dist):
    version = rlsched("--version").stdout.strip()
    assert sorted(str(path.relative_to(dist)) for path in dist.glob("*/*")) == [
        f"chart/rlsched-{version}.tgz",
        f"python/rlsched-{version}-py3-none-any.whl",
        f"python/rlsched-{version}.tar.gz",
    ]


def install(source, dist, folder, extras=""):
    """Install the wheel, which was built from the sdist, or the last commit. Return the bin folder."""
    venv.create(folder / "venv", with_pip=True)
    url = next(dist.glob("python/*.whl")).as_uri() if source == "wheel" else f"git+file://localhost{ROOT}"
    pip = [folder / "venv" / "bin" / "pip", "install", "-q", "--no-compile", "-c", ROOT / "constraints.txt"]
    subprocess.run([*pip, f"rlsched{extras} @ {url}"], check=True)
    return folder / "venv" / "bin"


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_readmes_sweep_runs_when_installed_from(source, dist, tmp_path):
    programs = install(source, dist, tmp_path, "[examples]")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    (block,) = (text for _, text in blocks(ROOT / "README.md") if "rlsched run" in text)
    sweep = block[block.index("rlsched run") :]
    environment = {"PATH": f"{programs}:/usr/bin:/bin", "HOME": str(tmp_path)}
    subprocess.run(sweep, shell=True, cwd=tmp_path, env=environment, check=True)
    jobs = json.loads(rlsched("status", "--json", program=programs / "rlsched", cwd=tmp_path).stdout)["jobs"]
    assert [(job["state"], job["reward"] > 0) for job in jobs] == [("done", True)] * 4


def test_the_commands_work_with_no_extras(dist, tmp_path):
    program = install("wheel", dist, tmp_path) / "rlsched"
    there = {"program": program, "cwd": tmp_path}

    done = rlsched(
        "profile", "-o", "toy.yaml", "--steps-regex", STEPS, "--duration", 4, "--", *toy("--busy"), **there
    )
    assert done.returncode == 0, done.stderr
    jobs = json.loads(rlsched("predict", *["toy.yaml"] * 4, "--cpus", 2, "--json", **there).stdout)["jobs"]
    assert jobs[0]["retention"] == pytest.approx(0.5, abs=0.15)
    write(tmp_path / "pod.yaml", pod("p", "toy"))
    write(tmp_path / "cluster.yaml", node("a"))
    done = rlsched(
        "place", "-f", "pod.yaml", "-f", "toy.yaml", "--cluster", "cluster.yaml", "--json", **there
    )
    assert [(p["node"], p["basis"]) for p in json.loads(done.stdout)["placements"]] == [("a", "measured")]
    with serving("--cluster", "cluster.yaml", **there) as http:
        assert http.post("/extender/filter", json={"Pod": pod("p"), "NodeNames": ["a"]}).json()[
            "NodeNames"
        ] == ["a"]
    done = rlsched(
        "estimate", "-o", "new.yaml", "--algorithm", "sac", "--environment-kind", "mujoco", **there
    )
    assert done.returncode == 0, done.stderr
    assert rlsched("train", "-o", "model.ubj", **there).returncode == 0
    done = rlsched("predict", "new.yaml", "--cpus", 2, "--model", "model.ubj", "--json", **there)
    assert [(job["name"], job["basis"]) for job in json.loads(done.stdout)["jobs"]] == [("new", "estimated")]


def test_the_demo_places_every_pod_within_five_minutes():
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    began = time.monotonic()
    done = rlsched(ROOT / "examples" / "demo.sh", program="bash", env=os.environ | {"PATH": path})
    assert time.monotonic() - began < 300
    assert done.returncode == 0, done.stderr
    assert "5 of 5 pods placed" in done.stdout
    assert "below its floor" in done.stdout


def test_the_dockerfiles_steps_give_a_service_that_runs(tmp_path):
    """No image is built. The steps run in an empty folder, with another in place of /opt."""
    source = tmp_path / "src"
    environment = {"PATH": os.environ["PATH"]}
    source.mkdir()
    text = (ROOT / "Dockerfile").read_text().replace("/opt/", f"{tmp_path}/opt/")
    allowed = (ROOT / ".dockerignore").read_text().split()
    for step, _, rest in (line.partition(" ") for line in text.splitlines()):
        if step == "COPY" and not rest.startswith("--from"):
            *files, target = rest.split()
            assert all(f"!{file}" in allowed for file in files)
            subprocess.run(["cp", "-r", *files, source / target], cwd=ROOT, check=True)
        elif step == "RUN":
            subprocess.run(rest, shell=True, cwd=source, check=True, stdout=subprocess.DEVNULL)
        elif step == "ENV":
            environment |= (pair.split("=") for pair in os.path.expandvars(rest).split())
    shutil.rmtree(source)
    write(tmp_path / "cluster.yaml", *profiles(), node("a"), pod("neighbour", "busy", on="a"))
    with serving("--cluster", "cluster.yaml", program="rlsched", cwd=tmp_path, env=environment) as http:
        assert psutil.Process(http.process.pid).cmdline()[1].startswith(str(tmp_path))
        assert http.post("/v1/placements", json=pod("p", "busy")).json()["placements"][0]["node"] == "a"
        assert (metric(http, "model_loaded"), metric(http, "model_fallbacks_total")) == (1, 0)
