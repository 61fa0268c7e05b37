"""Give a test that measures real jobs the CPUs to itself, even on a machine that is busy with other work."""

import os
import time
from contextlib import ExitStack, contextmanager, suppress

import psutil
import pytest

from .processes import BUSY, running

LEAST_SHARE = 0.75


@contextmanager
def ahead_of_other_work():
    """Raise the priority that the test's processes inherit. Skip the test if others keep the CPUs anyway."""
    earlier = os.getpriority(os.PRIO_PROCESS, 0)
    with suppress(PermissionError):
        os.setpriority(os.PRIO_PROCESS, 0, -20)
    try:
        if _share_of_cpus() < LEAST_SHARE:
            pytest.skip("needs an idle machine, or the right to raise its priority")
        yield
    finally:
        os.setpriority(os.PRIO_PROCESS, 0, earlier)


def _share_of_cpus():
    """Return the share of a core that each of two busy processes gets."""
    with ExitStack() as stack:
        processes = []
        for cpu in sorted(os.sched_getaffinity(0))[:2]:
            processes.append(psutil.Process(stack.enter_context(running(BUSY)).pid))
            processes[-1].cpu_affinity([cpu])
            processes[-1].cpu_percent()
        time.sleep(0.4)
        return min(process.cpu_percent() for process in processes) / 100
