"""The experiment behind `profile` and `tune`: slices with the job alone alternate with CPU probes."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from rlsched.common.api.job_profile import ProbeName
from rlsched.common.errors import InputError, JobError

from ..jobs.counters import busiest_environment
from ..jobs.pressure import press
from ..jobs.running import JobFinished, RunningJob
from ..jobs.sampler import Interval, Sampler, SamplingPlan
from ..jobs.slices import mean_rate
from ..jobs.warm_up import WARM_UP_SHARE
from ..system.chain_meters import ChainMeters
from ..system.gpu import GpuWatch
from ..system.growth import GrowingProcesses
from ..system.machine import busy_cpu_s
from ..system.traffic import TrafficMeter
from .recording import ProbeSlice, Recording, SoloSlice

# A rate that falls to this share of what it was, and stays there, means that learning has only now begun.
_SLOWDOWN = 0.6
_MOST_FRESH_STARTS = 2


@dataclass(frozen=True)
class Probing:
    """A Probing says which probes take turns. Each confines the job to as many cores as it uses."""

    names: tuple[ProbeName, ...] = ("light", "heavy")
    least_cores: int = 1
    longest_slices: float = 2.2  # a job that does not report is pressed for this many of its usual slices
    overrun_s: float = 0.0  # by which such a probe may outlast the duration


NO_PROBES = Probing(())


def _sampling_plan(duration_s: float, patience_s: float) -> SamplingPlan:
    """Return the plan. The counters are read once a slice, so their interval is the length of a slice."""
    return SamplingPlan(
        warm_up_s=WARM_UP_SHARE * duration_s,
        patience_s=patience_s,
        counters=Interval(min(1.0, duration_s / 12), duration_s / 6, budget_cores=0.004),
        memory=Interval(0.0, duration_s / 3, budget_cores=0.002),
        gpu=Interval(duration_s / 20),
    )


class ProbeExperiment:
    """A ProbeExperiment measures one job for about `duration_s` from its first report."""

    def __init__(
        self,
        job: RunningJob,
        duration_s: float,
        patience_s: float,
        gpus: GpuWatch,
        on_phase: Callable[[str], None],
        probing: Probing,
        traffic: TrafficMeter | None = None,
    ) -> None:
        self._job = job
        self._duration_s = duration_s
        self._on_phase = on_phase
        self._probing = probing
        self._traffic = traffic
        self._chain = ChainMeters([])
        self._sampler = Sampler(job, _sampling_plan(duration_s, patience_s), gpus)
        self._recording = Recording(self._sampler)
        self._growers: GrowingProcesses | None = None

    def run(self) -> Recording:
        """Measure the job. Raise InputError if it gives no rate, and JobError if it fails."""
        sampler = self._sampler
        recording = self._recording
        recording.startup_s = sampler.wait_for_first_report().at_s
        sampler.read_counters()
        self._growers = GrowingProcesses(sampler.snapshot.processes)
        try:
            self._measure()
        except JobFinished:
            recording.finished_early = True
        except JobError:
            has_peers = self._traffic or self._chain.traffic()
            if not has_peers or len(recording.solo) < 3:
                raise
            recording.finished_early = True  # one role of a distributed job fails when its peers have gone
        if not recording.solo:
            raise InputError(
                f"{self._job.name} ended after {self._job.now_s():.1f} s, before its rate could be measured:"
                f" give it more steps to run, or make it report more often.{self._job.last_output()}"
            )
        recording.training = sampler.training
        recording.never_learned = self._job.learning is False
        recording.gpu = sampler.gpu
        recording.chain = self._chain.roles()
        recording.traffic = self._chain.traffic()
        if recording.traffic is None and self._traffic:
            recording.traffic = self._traffic.traffic()
        return recording

    def _measure(self) -> None:
        recording = self._recording
        for fresh_starts in range(_MOST_FRESH_STARTS + 1):
            self._warm_up()
            end_s = max(
                recording.startup_s + self._duration_s, recording.steady_from_s + self._duration_s / 2
            )
            if self._alternate(end_s, may_start_over=fresh_starts < _MOST_FRESH_STARTS):
                break
            recording.solo.clear()
            recording.probes.clear()
            self._sampler.reservations.clear()
            self._sampler.restart_warm_up()
        self._sampler.read_gpu()
        self._sampler.read_reservations(self._growers)

    def _warm_up(self) -> None:
        """Take solo slices until one lies after the warm-up, and record that one as the first."""
        self._on_phase("warming up")
        sampler = self._sampler
        recording = self._recording
        while True:
            start = sampler.slice_start
            solo = self._solo_slice()
            if sampler.steady_slices:
                break
        recording.solo.append(solo)
        recording.steady_from_s = start.at_s
        recording.steady_from_steps = start.steps
        recording.environment = busiest_environment(solo.usage)
        sampler.read_software()
        sampler.read_reservations(self._growers)
        sampler.read_gpu()
        self._chain = ChainMeters(sampler.snapshot.pids)
        self._read_traffic(None)

    def _alternate(self, end_s: float, may_start_over: bool) -> bool:
        """Take turns of one probe and one solo slice until `end_s`.

        Return False early if the job slowed down for good, so that what came before was not typical.
        """
        self._on_phase("measuring")
        solo = self._recording.solo
        names = self._probing.names
        middle_s = (self._job.now_s() + end_s) / 2
        slices_in_turn = 2 if names else 1

        def next_turn_ends_s() -> float:
            return self._job.now_s() + slices_in_turn * solo[-1].slice.duration_s

        while len(solo) < 2 or next_turn_ends_s() < end_s:
            slow_rate = _SLOWDOWN * mean_rate([each.slice for each in solo])
            if names:
                self._probe(names[len(self._recording.probes) % len(names)], end_s)
                self._read_traffic(None)
            # This is done within a turn, so that a recording of one turn has a reading between its ends too.
            if len(self._sampler.reservations) == 1 and next_turn_ends_s() > middle_s:
                self._sampler.read_reservations(self._growers)
            solo.append(self._solo_slice())
            if may_start_over and solo[-1].slice.rate < slow_rate and self._stays_below(slow_rate):
                return False
        return True

    def _stays_below(self, rate: float) -> bool:
        """Take up to two more slices, to tell a lasting slowdown from a checkpoint or an evaluation."""
        for _ in range(2):
            solo = self._solo_slice()
            self._recording.solo.append(solo)
            if solo.slice.rate >= rate:
                return False
        return True

    def _solo_slice(self) -> SoloSlice:
        sampler = self._sampler
        cpu_before_s = time.process_time()
        wall_before_s = time.monotonic()
        busy_before_s = busy_cpu_s()
        whole_cycles = sampler.cycle.steps > 0
        measured = sampler.next_slice(sampler.counters_interval_s)
        usage = sampler.read_counters()
        sampler.read_due_resources()
        self._read_traffic(measured.duration_s if self._recording.solo else None)
        own_cpu_s = time.process_time() - cpu_before_s
        self._recording.own_cpu_s += own_cpu_s
        self._recording.others_cpu_s += busy_cpu_s() - busy_before_s - usage.cpu_s - own_cpu_s
        self._recording.own_wall_s += time.monotonic() - wall_before_s
        return SoloSlice(measured, usage, whole_cycles)

    def _probe(self, name: ProbeName, end_s: float) -> None:
        sampler = self._sampler
        recording = self._recording
        cores = max(self._probing.least_cores, recording.cores_needed)
        busy = [thread.tid for thread in recording.solo[-1].usage.busy()]
        usual_s = min(each.slice.duration_s for each in recording.solo[-2:])
        left_s = end_s + self._probing.overrun_s - self._job.now_s() - usual_s
        longest_s = max(usual_s, min(self._probing.longest_slices * usual_s, left_s))
        pressed, usage = press(sampler, name, cores, busy, sampler.counters_interval_s, longest_s)
        sampler.read_counters()  # so that the next solo slice has none of the probe's usage
        recording.probes.append(ProbeSlice(name, cores, pressed, usage, len(recording.solo) - 1))

    def _read_traffic(self, counted_s: float | None) -> None:
        """Read the traffic meters. What passed since the last reading counts only if a time is given."""
        self._chain.read(counted_s)
        if self._traffic:
            self._traffic.read(self._sampler.snapshot.pids, counted_s)
