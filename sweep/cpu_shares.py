"""Keep to their share of the cores those jobs that no variable can, by their CPU affinity.

JAX and TensorFlow start a thread for each CPU that they may run on, whatever OMP_NUM_THREADS says. All
seeds must get the same pool, so they are either all confined from their start, or all once their pool exists.
"""

import math
import random
import time
from collections import Counter
from collections.abc import Sequence

import psutil

from rlsched.profiler.system.libraries import IGNORE_THREAD_VARIABLES
from rlsched.profiler.system.machine import usable_cpus
from rlsched.profiler.system.topology import group_by_core, online_cpus

from .job import SweepJob

_CROWDED_SHARE = 0.3  # of its time, for which a job queues
_FULL_SHARE = 0.8  # of its CPUs, which it gets if only its own threads are in the queue
_IDLE_PERCENT = 40
_SHORTEST_READING_S = 0.5


class CpuShares:
    """CpuShares hand out `share` CPUs to each such job: those with the fewest jobs, and on distinct cores."""

    def __init__(self, share: int, cores: Sequence[Sequence[int]] | None = None) -> None:
        self._share = share
        self._cores = cores or group_by_core(usable_cpus())
        self._busy_percent: dict[int, float] = {}
        self._busy_read_at_s = -math.inf

    def confine_if_needed(self, job: SweepJob, running: Sequence[SweepJob]) -> None:
        """Confine a running job once such a library's pool has outgrown its share."""
        sampler = job.sampler
        # A PyTorch job may load TensorFlow only to write its logs.
        if job.cpus or not job.group.may_be_confined or job.holds_gpu:
            return
        if sampler is None or not sampler.samples or "torch" in sampler.runtimes:
            return
        if max(sampler.samples[-1].usage.busy_threads()) <= self._share:
            return
        sampler.read_runtimes()
        if IGNORE_THREAD_VARIABLES & sampler.runtimes and "torch" not in sampler.runtimes:
            job.cpus = self.pick(running)
            sampler.job.set_affinity(job.cpus)

    def move_if_crowded(self, job: SweepJob) -> None:
        """Move a confined job that queues for its CPUs to idle ones, since other programs confine theirs too.

        It moves only half the time, or two sweeps' jobs would follow each other for ever.
        """
        if not job.cpus or job.sampler is None or not job.sampler.samples:
            return
        usage = job.sampler.samples[-1].usage
        busy_percent = self._read_busy_percent()
        if usage.wait_s < _CROWDED_SHARE * usage.duration_s or random.random() < 0.5:
            return
        idle = [cpu for core in self._cores for cpu in core if busy_percent.get(cpu, 100) < _IDLE_PERCENT]
        idle = [cpu for cpu in idle if cpu not in job.cpus]
        if len(idle) >= len(job.cpus) and usage.cores < _FULL_SHARE * len(job.cpus):
            job.cpus = sorted(random.sample(idle, len(job.cpus)))
            job.sampler.job.set_affinity(job.cpus)

    def _read_busy_percent(self) -> dict[int, float]:
        """Return how busy each CPU was lately. Over a very short time, every one would seem idle."""
        if time.monotonic() >= self._busy_read_at_s + _SHORTEST_READING_S:
            self._busy_read_at_s = time.monotonic()
            self._busy_percent = dict(zip(online_cpus(), psutil.cpu_percent(percpu=True), strict=False))
        return self._busy_percent

    def pick(self, running: Sequence[SweepJob], count: int | None = None) -> list[int]:
        """Return the CPUs for one more job beside these: so many, or else the present share."""
        jobs_on = Counter(cpu for job in running for cpu in job.cpus)
        picked: list[int] = []
        for _ in range(min(count or self._share, sum(map(len, self._cores)))):
            options = (
                (jobs_on[cpu], sum(jobs_on[sibling] for sibling in core), index, cpu)
                for index, core in enumerate(self._cores)
                for cpu in core
                if cpu not in picked
            )
            *_, cpu = min(options)
            picked.append(cpu)
            jobs_on[cpu] += 1
        return sorted(picked)

    def spread(self, running: Sequence[SweepJob], share: int) -> None:
        """Move jobs that share CPUs to any that have become free, and widen those whose pool is larger."""
        self._share = share
        for job in running:
            if not job.cpus or job.sampler is None:
                continue
            others = [other for other in running if other is not job]
            jobs_on = Counter(cpu for other in others for cpu in other.cpus)
            sharers = sum(jobs_on[cpu] for cpu in job.cpus)
            count = len(job.cpus) if job.group.starts_confined else max(len(job.cpus), share)
            if not sharers and len(job.cpus) == count:
                continue
            cpus = self.pick(others, count)
            if len(cpus) > len(job.cpus) or sum(jobs_on[cpu] for cpu in cpus) < sharers:
                job.cpus = cpus
                job.sampler.job.set_affinity(cpus)
