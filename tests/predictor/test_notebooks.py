import re
import shutil

import nbformat
import pytest
from nbclient import NotebookClient

from rlsched.predictor import Model
from tests.support.processes import ROOT


@pytest.fixture
def execute(tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    (tmp_path / "notebooks").mkdir()

    def outputs(name):
        notebook = nbformat.read(ROOT / "notebooks" / name, as_version=4)
        NotebookClient(notebook, resources={"metadata": {"path": tmp_path / "notebooks"}}).execute()
        found = [output for cell in notebook.cells for output in cell.get("outputs", ())]
        assert not [output.text for output in found if "Warning" in output.get("text", "")]
        return found

    return outputs


def plots(outputs):
    return sum("image/png" in output.get("data", {}) for output in outputs)


@pytest.mark.long
def test_the_sharing_notebook_draws_its_plots_from_measured_and_estimated_profiles(execute):
    outputs = execute("sharing.ipynb")
    assert plots(outputs) == 3
    assert {"measured", "estimated"} <= set(outputs[0].data["text/plain"].split())


@pytest.mark.long
def test_the_training_notebook_reports_its_coverage_and_saves_a_model(execute, tmp_path):
    outputs = execute("training.ipynb")
    assert plots(outputs) == 2
    coverage = re.search(r"cover (\d+)%", "".join(output.get("text", "") for output in outputs))
    assert 85 <= int(coverage[1]) <= 95
    Model.load(tmp_path / "notebooks" / "model.ubj")
