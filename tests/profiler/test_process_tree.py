"""The tree of a job's processes stays right as they come, go and are orphaned."""

import psutil

from rlsched.profiler.jobs.job import Command, Job
from tests.support.processes import eventually


def test_an_orphan_stays_in_its_jobs_tree_and_a_process_that_ended_leaves_it(tmp_path):
    script = "(sleep 61 & until test -e go; do sleep 0.05; done); exec sleep 62"
    with Job(Command("job", ("sh", "-c", script), cwd=str(tmp_path))) as job:
        eventually(lambda: len(job.processes()) >= 3)
        (tmp_path / "go").touch()
        eventually(lambda: len(job.processes()) == 2)
        first, orphan = job.processes()
        eventually(lambda: (first.cmdline(), orphan.cmdline()) == (["sleep", "62"], ["sleep", "61"]))
        assert {first, orphan} == set(psutil.Process(first.ppid()).children(recursive=True))
