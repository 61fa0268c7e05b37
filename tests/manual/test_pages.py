"""The manual's commands run as they are written, in a copy of what a clone holds."""

import csv
import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from benchmarks.scheduling import rig
from tests.manual.pages import FENCED, PAGES, blocks, spans
from tests.support.control_plane import ControlPlane, find_programs
from tests.support.managed import controllers, register_webhook
from tests.support.objects import node, pod
from tests.support.processes import ROOT
from tests.support.stand_in_node import StandInNode
from tools import write_reference

FOR_DEVELOPERS = [ROOT / "CONTRIBUTING.md", ROOT / "ARCHITECTURE.md"]
INSTALLING = ROOT / "docs" / "install.md"
USING_A_CLUSTER = ROOT / "docs" / "cluster.md"
QUICK = {"distributed", "reference"}
# tests/cli/test_installed.py runs the demo and the installs.
PRELUDE = f"""set -euo pipefail
make() {{ command make --dry-run -C '{ROOT}' "$@" > /dev/null; }}
pip() {{ :; }}
"""
NEXT_BLOCK = "--- the next block ---"
MOST_LINES_SHOWN = 45


def follow(page, folder, programs=None, then=""):
    """Run a page's code blocks in one shell, as a reader would, and return what was printed."""
    for name in ("examples", "manifests"):
        shutil.copytree(ROOT / name, folder / name)
    script = PRELUDE + f"echo '{NEXT_BLOCK}'\n".join(
        text if language == "sh" else f"python - <<'END'\n{text}END\n" for language, text in blocks(page)
    )
    path = [Path(sys.executable).parent, *(Path(each).parent for each in (programs or {}).values())]
    environment = os.environ | {"HOME": str(folder), "no_proxy": "127.0.0.1"}
    environment["PATH"] = os.pathsep.join([*map(str, path), os.environ["PATH"]])
    del environment["KUBECONFIG"]
    with (log := folder / "printed").open("w") as output:
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        shell = subprocess.Popen(
            ["bash", "-c", script + then], cwd=folder, env=environment, start_new_session=True, **streams
        )
    try:
        assert shell.wait() == 0, log.read_text()[-3000:]
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
    printed = log.read_text().replace(f"{folder}/", "")
    assert "Traceback" not in printed
    if os.environ.get("RLSCHED_RECORD_OUTPUT"):
        record(page, iter(printed.split(f"{NEXT_BLOCK}\n")))
    return printed


def record(page, outputs):
    """Fill each of a page's text blocks with what the code block before it printed."""
    lines = []

    def filled(block):
        if block[1] in ("sh", "python"):
            lines[:] = [line.rstrip() for line in next(outputs).strip("\n").splitlines()]
            if len(lines) > MOST_LINES_SHOWN:
                lines[MOST_LINES_SHOWN // 3 : -MOST_LINES_SHOWN // 2] = ["..."]
        return "\n".join(["```text", *lines, "```"]) if block[1] == "text" else block[0]

    page.write_text(FENCED.sub(filled, page.read_text()))


@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.stem, marks=[pytest.mark.long] * (page.stem not in QUICK))
        for page in PAGES
        if blocks(page) and page not in (INSTALLING, USING_A_CLUSTER)
    ],
)
def test_a_page_works_as_written(page, tmp_path):
    programs = find_programs() if "kubectl patch" in page.read_text() else None
    assert follow(page, tmp_path, programs).replace(NEXT_BLOCK, "").strip()
    for output in re.findall(r" (?:-o|--report) (\w+\.\w+)", "".join(text for _, text in blocks(page))):
        assert (tmp_path / output).stat().st_size > 0, output


@pytest.fixture
def plane(tmp_path):
    with ExitStack() as stack:
        (tmp_path / ".kube").mkdir()
        plane = ControlPlane(tmp_path / ".kube", stack)
        shutil.copy(plane.kubeconfig, tmp_path / ".kube" / "config")
        yield plane


@pytest.mark.long
def test_installing_and_upgrading_work_as_written(plane, tmp_path):
    """No controller makes the chart's pods, so a pod is placed by the page's two plain processes."""
    plane.create(node("only"), pod("waits", schedulerName="rlsched"))
    printed = follow(
        INSTALLING, tmp_path, plane.programs, then="kubectl wait --for=condition=PodScheduled pod/waits"
    )
    assert "REVISION: 3" in printed
    assert plane.node_of("waits") == "only"


@pytest.mark.long
@pytest.mark.timeout(900)
def test_running_jobs_on_a_cluster_works_as_written(plane, tmp_path):
    plane.kubectl("apply", "-f", ROOT / "manifests" / "rlsched" / "crds")
    plane.kubectl("wait", "--for=condition=Established", "crd", "--all")
    plane.kubectl("create", "namespace", "lab")
    with ExitStack() as stack:
        stack.enter_context(controllers(plane))
        stack.enter_context(StandInNode(plane, "node-1", stack).agent())
        stack.enter_context(rig.scheduler(plane, {}, register_webhook(plane)))
        printed = follow(USING_A_CLUSTER, tmp_path, plane.programs)
    assert "NO SCHEDULER" not in printed, "this one runs without leader election"
    assert re.search(r"default/sac +node-1 +\d", printed)
    rows = list(csv.DictReader((tmp_path / "first" / "results.csv").read_text("utf-8-sig").splitlines()))
    assert [row["state"] for row in rows] == ["done"] * 4


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_each_command_is_run_or_says_who_runs_it(page):
    earlier = None
    for language, text in FENCED.findall(page.read_text()):
        assert language in ("sh", "python", "console", "text", "yaml")
        if language == "console":
            assert text.startswith(("# Not run ", "# Run ")), text
        if language == "text":
            assert earlier in ("sh", "python"), text
            assert text, "its output has not been recorded"
        earlier = language


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_files_that_a_page_names_exist(page):
    named = [
        span
        for span in spans(page.read_text())
        if re.fullmatch(r"(examples|manifests|notebooks|tests|benchmarks)/\S+", span)
    ]
    assert [path for path in named if not (ROOT / path).exists()] == []


def test_the_generated_reference_is_up_to_date():
    page = write_reference.REFERENCE.read_text()
    assert page == write_reference.updated(page), "run `make reference`"


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", ROOT / "CHANGELOG.md", *FOR_DEVELOPERS], ids=lambda page: page.stem
)
def test_links_outside_the_site_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings], file


def test_the_map_of_the_code_has_every_folder():
    listed = {name for page in FOR_DEVELOPERS for name in re.findall(r"`([\w/]+?)/?`", page.read_text())}
    folders = {
        str(file.parent.relative_to(ROOT))
        for package in ("common", "profiler", "predictor", "scheduler", "sweep", "chain", "cli")
        for file in (*ROOT.glob(f"{package}/*.py"), *ROOT.glob(f"{package}/*/*.py"))
    }
    assert folders - listed == set()
