import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.objects import node, profile, write
from tests.support.processes import serving

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


@pytest.mark.long
def test_schemathesis_finds_no_server_error_and_no_answer_that_breaks_the_schema(tmp_path):
    cluster = write(tmp_path / "c.yaml", node("node-1"), profile("sac", "spinning"))
    with serving("--cluster", cluster, log=tmp_path / "log") as http:
        command = [Path(sys.executable).with_name("schemathesis"), "run", f"{http.base_url}/openapi.json"]
        command += [
            "--checks",
            CHECKS,
            "--seed",
            "1",
            "--max-examples",
            "100",
            "--generation-database",
            "none",
        ]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Tested: 9" in done.stdout
    assert "Traceback" not in (tmp_path / "log").read_text()
    print(done.stdout)
