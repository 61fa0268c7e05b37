"""Summarise a recording as the figures of a profile."""

import statistics
from collections.abc import Sequence
from functools import cache
from importlib.metadata import version
from typing import get_args

from rlsched.common.api.job_profile import (
    Cpu,
    Io,
    Measurement,
    Memory,
    Probe,
    ProbeName,
    ProfileSpec,
    Threads,
    thread_settings,
)
from rlsched.common.formatting import rounded, timestamp

from ..jobs.pressure import stressor_count
from ..jobs.slices import mean_rate, retention
from ..system.growth import bytes_to_come, growth_rate
from ..system.machine import describe_machine
from .recording import Recording, typical_peak


@cache
def _own_version() -> str:
    return version("rlsched")


def summarise(
    recording: Recording, warnings: Sequence[str] = (), rate_spread: float | None = None
) -> ProfileSpec:
    """Return the profile of a recorded job. `rate_spread` replaces that of the recording's own slices."""
    usages = [each.usage for each in recording.solo]
    solo_s = sum(usage.duration_s for usage in usages)
    threads = [thread for usage in usages for thread in usage.threads.values()]
    probes = [_probe(recording, name) for name in get_args(ProbeName)]
    return ProfileSpec(
        steps_per_s=rounded(recording.rate),
        cpu=Cpu(
            cores=rounded(recording.cores),
            queue_wait_cores=rounded(sum(t.wait_s for t in threads) / solo_s),
            voluntary_switches_per_s=rounded(sum(t.voluntary_switches for t in threads) / solo_s),
            involuntary_switches_per_s=rounded(sum(t.involuntary_switches for t in threads) / solo_s),
        ),
        threads=Threads(
            busy=typical_peak([sum(usage.busy_threads()) for usage in usages]),
            largest_pool=recording.largest_pool,
            busy_processes=typical_peak([len(usage.busy_threads()) for usage in usages]),
            follow_host=recording.pool_rule.follows_host,
            one_for_each=recording.pool_rule.one_for_each,
            ignore_variables=recording.pool_rule.ignores_variables,
            environment=thread_settings(recording.environment),
        ),
        memory=_memory(recording),
        io=Io(
            read_bytes_per_s=rounded(sum(usage.read_bytes for usage in usages) / solo_s),
            write_bytes_per_s=rounded(sum(usage.write_bytes for usage in usages) / solo_s),
        ),
        gpu=recording.gpu,
        traffic=recording.traffic,
        chain=recording.chain or None,
        training=recording.training,
        software=recording.sampler.software or None,
        probes=tuple(probe for probe in probes if probe),
        machine=describe_machine(),
        measurement=Measurement(
            taken_at=timestamp(),
            rlsched_version=_own_version(),
            startup_s=rounded(recording.startup_s),
            warmup_s=rounded(max(0.0, recording.steady_from_s - recording.startup_s)),
            solo_s=rounded(solo_s),
            rate_spread=rounded(recording.rate_spread if rate_spread is None else rate_spread),
            profiler_cores=rounded(recording.own_cpu_s / recording.own_wall_s),
            warnings=tuple(warnings),
        ),
    )


def _probe(recording: Recording, name: ProbeName) -> Probe | None:
    """Return the result of all probes of this name that had the commonest number of cores."""
    taken = [probe for probe in recording.probes if probe.name == name]
    if not taken:
        return None
    cores = statistics.mode(probe.cores for probe in reversed(taken))
    taken = [probe for probe in taken if probe.cores == cores]
    # The machine drifts, so a probe is compared with the solo slices on either side of it.
    beside = [solo.slice for probe in taken for solo in recording.solo[probe.after : probe.after + 2]]
    pressed_cores = sum(p.usage.cpu_s for p in taken) / sum(p.usage.duration_s for p in taken)
    return Probe(
        name=name,
        cores=cores,
        stressors=stressor_count(name, cores),
        retention=rounded(min(2.0, retention([probe.slice for probe in taken], mean_rate(beside)))),
        cpu_retention=rounded(min(2.0, pressed_cores / recording.cores) if recording.cores else 1.0),
        duration_s=rounded(sum(probe.slice.shared_s for probe in taken)),
    )


def _memory(recording: Recording) -> Memory:
    readings = recording.sampler.memory
    steady = [(each.at_s, each.use.now_bytes) for each in readings if each.at_s >= recording.steady_from_s]
    growth = growth_rate(steady)
    peak_bytes = max(each.use.peak_bytes for each in readings)
    to_come = bytes_to_come(recording.sampler.reservations, growth, recording.rate, recording.training)
    return Memory(
        peak_bytes=peak_bytes,
        growth_bytes_per_s=rounded(growth),
        projected_peak_bytes=peak_bytes + to_come if to_come else to_come,
    )
