"""What a predictor is asked and what it answers. These are plain values, so placement needs no XGBoost."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol, Self

from rlsched.profiler.job_profile import THREAD_COUNT_VARIABLES, ProfileSpec


def threads_set_by(environment: Mapping[str, str]) -> int | None:
    for name in THREAD_COUNT_VARIABLES:
        with suppress(KeyError, ValueError):
            if 0 < (count := int(environment[name].partition(",")[0])) < 10**6:
                return count
    return None


class Traits(NamedTuple):
    """The figures of a profile that prediction uses."""

    steps_per_s: float
    cores: float
    queue_wait_cores: float
    switches_per_s: float
    threads: int
    pool: int
    processes: int
    follows_host: bool
    heeds_environment: bool
    profiled_cpus: int
    efficiency: float | None  # steps per CPU second under the probes, over the same alone

    @classmethod
    def of(cls, spec: ProfileSpec) -> Self:
        # Pooled over whichever probes there was time for. CPU time is exact, where a step count is noisy.
        cpu = sum(probe.cpu_retention * probe.duration_s for probe in spec.probes)
        steps = sum(probe.retention * probe.duration_s for probe in spec.probes)
        threads = spec.threads
        return cls(
            steps_per_s=spec.steps_per_s,
            cores=spec.cpu.cores,
            queue_wait_cores=spec.cpu.queue_wait_cores,
            switches_per_s=spec.cpu.voluntary_switches_per_s,
            threads=max(threads.busy, threads.largest_pool),
            pool=threads.largest_pool,
            processes=threads.busy_processes,
            follows_host=bool(threads.follow_host),
            heeds_environment=bool(threads.follow_host)
            or threads_set_by(threads.environment) == threads.largest_pool,
            profiled_cpus=spec.machine.cpus,
            efficiency=min(1.0, steps / cpu) if cpu else None,
        )


class Tenant(NamedTuple):
    """A job on a node. With no traits, it is taken to use what it requests."""

    traits: Traits | None
    request_cores: float
    limit_cores: float | None = None
    environment_threads: int | None = None


class Mix(NamedTuple):
    cpus: float
    tenants: tuple[Tenant, ...]


@dataclass(frozen=True)
class Prediction:
    """The share of its solo speed that a job keeps, with a 90% interval from `low` to `high`.

    `basis` is "measured" for a job with a profile. For one without, it is "requests", and `steps_per_s` is
    None. `extrapolated` is true where the node or the load lies outside what the model was trained on.
    """

    retention: float
    low: float
    high: float
    steps_per_s: float | None
    basis: Literal["measured", "requests"]
    extrapolated: bool


class Predictor(Protocol):
    def predict_mixes(self, mixes: Sequence[Mix]) -> list[tuple[Prediction, ...]]:
        """For each mix, a prediction for each of its tenants, in order."""
