"""Reduce a job's profile to the figures that prediction and placement use."""

import math
from collections.abc import Mapping
from typing import NamedTuple, Self

from rlsched.common.api.job_profile import PROGRESS_BAR, Gpu, ProfileSpec, Threads, Traffic, threads_set_by

SPINS_BELOW = 0.75  # a thread pool whose efficiency under the probes is below this is taken to spin
_BARRIER_SWITCHES = 5000  # in a CPU second, from which on a pool's threads sleep at every barrier
# A job's use is beyond its profile above this multiple of the profiled cores, and so many more.
_TOLERATED_FACTOR = 1.5
_TOLERATED_CORES = 0.25


def is_far_more(cores: float, expected_cores: float) -> bool:
    """Return whether a job's use of the CPUs is beyond what a profile or a guess allows for."""
    return cores > _TOLERATED_FACTOR * expected_cores + _TOLERATED_CORES


def _or_nan(value: float | None) -> float:
    return math.nan if value is None else value


class ProfileSummary(NamedTuple):
    """A ProfileSummary holds a profile's figures, flat and hashable. NaN stands for an unknown one."""

    cores: float
    threads: int  # how many are busy
    steps_per_s: float = math.nan
    queue_wait_cores: float = 0.0
    switches_per_s: float = math.nan
    pool: int = 1  # the size of its largest thread pool
    pool_count: int = 1  # how many of its processes have such a pool
    processes: int = 1
    may_spin: bool = False  # a pool of several threads would busy-wait, on a node that has a CPU for each
    passive: bool = False  # OMP_WAIT_POLICY=PASSIVE, so its idle threads do not spin
    follows_host: bool = False  # it sizes its pool by the number of CPUs that it sees
    counts_cores: bool = True  # and then counts physical cores, not hardware threads
    follows_environment: bool = False  # variables such as OMP_NUM_THREADS set the size of its pool
    profiled_cpus: float = math.inf
    profiled_threads_per_core: float = 1.0
    light_retention: float = math.nan
    light_cpu_retention: float = math.nan
    heavy_retention: float = math.nan
    heavy_cpu_retention: float = math.nan
    efficiency: float = math.nan  # steps per CPU second under the probes, over the same alone
    gpu_utilisation: float = 0.0  # the share of its time with a kernel running, or 0 if that is unknown
    estimated: bool = False
    extrapolated: bool = False  # it was estimated, for settings beyond the measured ones
    # The fields from here on are not columns of a Batch.
    gpu: Gpu | None = None
    peak_memory_bytes: int = 0
    thread_environment: Mapping[str, str] = {}
    traffic: Traffic | None = None
    cpu_model: str = ""
    taken_at: str | None = None  # None unless the profile was measured
    counts_bar: bool = False  # its steps are those of a progress bar
    startup_s: float = 0.0  # from its start to its first step, as far as that is known

    def __hash__(self) -> int:
        return hash((self.cores, self.threads, self.steps_per_s))

    @property
    def is_probed(self) -> bool:
        return not math.isnan(self.efficiency)

    @classmethod
    def of_use(cls, cores: float) -> Self:
        """Return a summary for work of which only the CPU use is known."""
        return cls(cores, threads=max(1, math.ceil(cores)))

    @classmethod
    def of(cls, spec: ProfileSpec) -> Self:
        """Return the summary of a profile."""
        # Efficiency is pooled over whichever probes ran. CPU time is exact, where a step count is noisy.
        cpu = sum(probe.cpu_retention * probe.duration_s for probe in spec.probes)
        steps = sum(probe.retention * probe.duration_s for probe in spec.probes)
        threads = spec.threads
        light = spec.probe("light")
        heavy = spec.probe("heavy")
        efficiency = min(1.0, steps / cpu) if cpu else math.nan
        is_passive = threads.environment.get("OMP_WAIT_POLICY", "").upper() == "PASSIVE"
        is_set_by_variables = threads_set_by(threads.environment) == threads.largest_pool
        return cls(
            steps_per_s=_or_nan(spec.steps_per_s),
            cores=spec.cpu.cores,
            queue_wait_cores=spec.cpu.queue_wait_cores,
            switches_per_s=_or_nan(spec.cpu.voluntary_switches_per_s),
            threads=max(threads.busy, threads.largest_pool),
            pool=threads.largest_pool,
            processes=threads.busy_processes,
            pool_count=_pool_count(threads),
            may_spin=not is_passive and _may_spin(spec, efficiency),
            passive=is_passive,
            follows_host=bool(threads.follow_host),
            follows_environment=not threads.ignore_variables and (threads.follow_host or is_set_by_variables),
            counts_cores=threads.one_for_each != "hardware-thread",
            profiled_threads_per_core=_threads_per_core(spec),
            profiled_cpus=spec.machine.cpus,
            light_retention=light.retention if light else math.nan,
            light_cpu_retention=light.cpu_retention if light else math.nan,
            heavy_retention=heavy.retention if heavy else math.nan,
            heavy_cpu_retention=heavy.cpu_retention if heavy else math.nan,
            efficiency=efficiency,
            gpu_utilisation=_gpu_utilisation(spec.gpu),
            estimated=spec.basis == "estimated",
            extrapolated=bool(spec.estimation and spec.estimation.extrapolated),
            gpu=spec.gpu,
            peak_memory_bytes=spec.memory.most_bytes,
            thread_environment=threads.environment,
            traffic=spec.traffic,
            cpu_model=spec.machine.cpu_model,
            taken_at=spec.measurement.taken_at if spec.measurement else None,
            counts_bar=spec.training is not None and spec.training.framework == PROGRESS_BAR,
            startup_s=spec.measurement.startup_s if spec.measurement else 0.0,
        )


def _pool_count(threads: Threads) -> int:
    """Return how many pools of the largest size the busy threads fill, with one thread in other processes."""
    if threads.largest_pool == 1:
        return threads.busy
    return max(1, (threads.busy - threads.busy_processes) // (threads.largest_pool - 1))


def _may_spin(spec: ProfileSpec, efficiency: float) -> bool:
    """Return whether the job's pool is of a kind that busy-waits. Without evidence, it is taken to be."""
    pool = spec.threads.largest_pool
    if spec.threads.ignore_variables:  # The threads of JAX and TensorFlow sleep, so here it takes evidence.
        return pool <= spec.machine.cpus and efficiency < SPINS_BELOW
    if pool == 1:
        return True
    if pool <= spec.machine.cpus:
        return not efficiency > SPINS_BELOW
    # OpenMP does not spin on a machine that is too small for the pool, so there the probes tell nothing.
    switches = (spec.cpu.voluntary_switches_per_s or 0) / max(0.01, spec.cpu.cores)
    return switches > _BARRIER_SWITCHES or threads_set_by(spec.threads.environment) == pool


def _gpu_utilisation(gpu: Gpu | None) -> float:
    """Return the utilisation, or less if the job did better beside a copy of itself than that allows."""
    if gpu is None or gpu.utilisation is None:
        return 0.0
    if not gpu.self_retention:
        return gpu.utilisation
    return min(gpu.utilisation, math.sqrt(max(0.0, 1 / gpu.self_retention - 1)))


def _threads_per_core(spec: ProfileSpec) -> float:
    """Return that of the profiled machine. An older profile shows it only by a pool of half the CPUs."""
    machine = spec.machine
    if machine.cores:
        return max(1.0, machine.cpus / machine.cores)
    return 2.0 if spec.threads.follow_host and 2 * spec.threads.largest_pool == machine.cpus else 1.0
