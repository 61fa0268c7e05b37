"""The chart values, and all that the manual shows of a live cluster, are checked against real programs."""

import json
import os
import re
import subprocess
import time
import tomllib
from contextlib import ExitStack, suppress

import httpx
import pytest
import yaml

from tests.manual.pages import mentions, missing_json_keys, missing_metrics, table
from tests.support.chart import CHART, render
from tests.support.control_plane import ControlPlane
from tests.support.kubelet import cri_line
from tests.support.objects import marked, node, pod, profile
from tests.support.processes import RLSCHED, ROOT, STEPS, eventually, free_port, rlsched, running, serving

VALUES = yaml.safe_load((CHART / "values.yaml").read_text())
# No test machine has a GPU, so the agent's process gets the stand-in for NVIDIA's driver when it starts.
SITECUSTOMIZE = """
import pytest
from tests.support.nvml import install_gpu
install_gpu(pytest.MonkeyPatch(), {tag!r})
"""


def nested(path, value):
    """Return the values that `--set PATH=VALUE` stands for."""
    for key in reversed(path.split(".")):
        value = {key: value}
    return value


def test_each_chart_value_that_the_manual_sets_changes_what_is_installed():
    assignments = mentions(r"`(agent\.\w+=\w+)`")
    for arguments in mentions(r"--set(?:-string|-json)?\s+([\w.]+=[^\s`]+)"):
        assignments += arguments.split(",")
    usual = render()
    for assignment in assignments:
        path, _, text = assignment.partition("=")
        assert render(nested(path, yaml.safe_load(text))) != usual, assignment


def test_the_monitoring_values_add_what_the_manual_says():
    objects = render({"monitoring": {"serviceMonitor": True, "alerts": True, "dashboard": True}})
    assert {"ServiceMonitor", "PrometheusRule"} <= {body["kind"] for body in objects}
    assert any("grafana_dashboard" in body["metadata"].get("labels", {}) for body in objects)


def test_the_templates_read_each_option_that_values_yaml_lists():
    """The manual gives that file as the list of options. A template may take a group of values whole."""
    templates = "".join(path.read_text() for path in (CHART / "templates").iterdir())
    words = set(re.findall(r"\.(\w+)", templates))
    options = list(VALUES)
    for group in ("image", "kubeScheduler", "agent", "service", "monitoring"):
        options += VALUES[group]
    assert [option for option in options if option not in words] == []


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with ExitStack() as stack:
        plane = ControlPlane(tmp_path_factory.mktemp("cluster"), stack)
        plane.kubectl("apply", "-f", CHART / "crds")
        plane.kubectl("wait", "--for=condition=Established", "crd", "--all")
        plane.create(node("a"), profile("busy"))
        yield plane


@pytest.mark.long
def test_a_bound_pod_shows_its_prediction_its_decision_and_an_ignored_key(cluster):
    cluster.create(marked(pod("p", "busy", schedulerName="rlsched"), annotations={"rlsched.io/flor": "1"}))
    body = cluster.get("Pod", "p")
    binding = {"PodName": "p", "PodNamespace": "default", "PodUID": body["metadata"]["uid"], "Node": "a"}
    with serving("--kubeconfig", cluster.kubeconfig) as http:
        assert http.post("/extender/filter", json={"Pod": body, "NodeNames": ["a"]}).json()["NodeNames"]
        assert http.post("/extender/bind", json=binding).json() == {"Error": ""}
        event, *_ = eventually(lambda: cluster.events("SettingIgnored"))
    assert "rlsched.io/flor" in event["message"]
    annotations = cluster.get("Pod", "p")["metadata"]["annotations"]
    assert float(annotations["rlsched.io/predicted-retention"]) == 1
    decision = json.loads(annotations["rlsched.io/decision"])
    assert {"low", "high", "basis", "score", "neighbours_lose", "turned_away", "notes"} <= set(decision)


@pytest.mark.long
def test_train_prints_the_promised_keys(cluster):
    (log,) = yaml.safe_load_all((ROOT / "tests/promises/stored/v1/observations.yaml").read_text())
    log["spec"]["observations"][0]["members"][0]["profile"] = "default/busy"
    cluster.create(log)
    done = rlsched("train", "--kubeconfig", cluster.kubeconfig, "--with-shipped", "--adopt", "--json")
    assert done.returncode == 0, done.stderr
    document = json.loads(done.stdout)
    assert missing_json_keys("train", document) == []
    assert (document["observations"], document["adopted"]) == (1, False)


def write_cgroup(folder, pid=""):
    """Write the files of a cgroup v2 with every controller, which a test's own cgroup may lack."""
    folder.mkdir(parents=True)
    files = {
        "cgroup.controllers": "cpu memory",
        "cgroup.procs": pid,
        "cpu.stat": "usage_usec 5000000\nthrottled_usec 1000",
        "cpu.pressure": "some avg10=0.00 avg60=0.00 avg300=0.00 total=2000",
        "memory.current": 2**20,
    }
    for name, content in files.items():
        (folder / name).write_text(f"{content}\n")


@pytest.mark.long
def test_the_agent_exports_each_promised_metric(cluster, tmp_path):
    annotations = {"rlsched.io/steps-regex": STEPS, "rlsched.io/predicted-retention": "0.9"}
    cluster.create(marked(pod("watched", on="a"), annotations=annotations))
    uid = cluster.get("Pod", "watched")["metadata"]["uid"]
    log = tmp_path / "logs" / f"default_watched_{uid}" / "main" / "0.log"
    log.parent.mkdir(parents=True)
    tag = f"job-{uid}"
    (tmp_path / "sitecustomize.py").write_text(SITECUSTOMIZE.format(tag=tag))
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), str(ROOT)])}
    port = free_port()
    command = [RLSCHED, "agent", "--node", "a", "--kubeconfig", cluster.kubeconfig, "--port", port]
    command += ["--cgroup-root", tmp_path / "cgroup", "--pod-logs", tmp_path / "logs"]
    command += ["--interval", 0.2, "--window", 2]
    rows = table("on port 9464, after `rlsched_`")

    with ExitStack() as stack:
        job = stack.enter_context(running(["sh", "-c", "read line", tag], stdin=subprocess.PIPE))
        write_cgroup(tmp_path / "cgroup")
        write_cgroup(tmp_path / "cgroup" / "kubepods" / f"pod{uid}", job.pid)
        agent = stack.enter_context(running(command, tmp_path / "agent.log", env=environment))
        output = stack.enter_context(log.open("w", buffering=1))
        for step in range(1, 600):
            assert agent.poll() is None, (tmp_path / "agent.log").read_text()
            output.write(cri_line(f"step={step}"))
            missing = missing_metrics(rows, metrics_on(port))
            if not missing:
                break
            time.sleep(0.1)
    assert missing == []


def metrics_on(port):
    """Return the page of metrics on this port, or no text while nothing listens there yet."""
    with suppress(httpx.ConnectError):
        return httpx.get(f"http://127.0.0.1:{port}/metrics", trust_env=False, timeout=30).text
    return ""


def test_the_chart_and_the_manuals_images_have_the_packages_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert {chart["version"], chart["appVersion"], *mentions(r"rlsched:([\d.]+)")} == {version}
