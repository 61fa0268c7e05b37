"""Find out what a running job's RL framework says of it: its algorithm, its settings and its results."""

import warnings
from contextlib import suppress

from rlsched.common.api.job_profile import Training
from rlsched.common.errors import InputError

from ..logs.discovery import open_logs
from ..logs.runs import training_beside, with_results
from ..system.procfs import command_line
from .running import RunningJob


def settings_of(job: RunningJob) -> Training | None:
    """Return the job's settings, from the configuration saved beside its logs, or else from its flags."""
    pids = [process.pid for process in job.processes()]
    log_by_folder = {path.parent: path for path, _ in open_logs(pids)}
    with warnings.catch_warnings(action="ignore"):  # any folder may hold a config.json
        for log in log_by_folder.values():
            with suppress(OSError):
                if training := training_beside(log):
                    return training
    framework = job.log.framework
    if framework is None:
        return None
    for pid in pids:
        with suppress(InputError):
            if training := framework.read_command(command_line(pid)):
                return training
    return None


def training_of(job: RunningJob, settings: Training | None) -> Training | None:
    """Return the settings together with the steps and the reward that the job has reached."""
    return with_results(settings, job.log, job.counter.count or 0, job.reward)
