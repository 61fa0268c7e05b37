"""Start, follow and end a sweep's jobs, in one loop that asks the planner what to start."""

import selectors
import signal
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from rlsched.common.errors import InputError
from rlsched.common.formatting import rounded, show_bytes, timestamp
from rlsched.predictor.model import ModelPredictor
from rlsched.predictor.sharing.fallback import FallbackPredictor
from rlsched.profiler.jobs.attached import STEPS_REGEX_VARIABLE
from rlsched.profiler.jobs.job import Job, describe_exit
from rlsched.profiler.jobs.sampler import Sampler
from rlsched.profiler.measuring.passive import light_plan
from rlsched.profiler.system.machine import NODE_NAME
from rlsched.scheduler.report.timeline import JobState

from .code_watch import CodeWatch
from .cpu_shares import CpuShares
from .folder import Folder, Record
from .gpus import GPU_REASONS, GpuSharing
from .hidden_crashes import HIDDEN_CRASH, hides_a_crash
from .job import SweepJob
from .job_logs import mark_new_attempt
from .memory import MemoryWatch, count_oom_kills
from .observer import SweepObserver
from .options import RunOptions
from .other_work import OtherWork
from .planner import LACKS_MEMORY, Planner
from .profiling import GroupProfiler
from .retries import Retries
from .shell import without_hidden_failures
from .threads import share_of_cores
from .workstation import Workstation

_TICK_S = 0.1
_SAMPLE_INTERVAL_S = 2.0
_OBSERVE_INTERVAL_S = 1.0
_MAX_STARTING_S = 1.0  # after starting jobs for this long, the loop polls those that run
_REPLAN_INTERVAL_S = 10.0  # even if nothing is known to have changed
_CANNOT_START = 127  # the exit code that a shell gives for a missing program
_LAST_LINES = 5
_NOT_FOR_CORES = (LACKS_MEMORY, *GPU_REASONS)  # reasons to wait

# It is called at each tick, with all jobs and the seconds since the sweep began.
OnTick = Callable[[Sequence[SweepJob], float], None]


class Runner:
    """A Runner owns the jobs' processes. It plans whenever something has changed, and polls at each tick."""

    def __init__(
        self,
        jobs: list[SweepJob],
        workstation: Workstation,
        other_work: OtherWork,
        folder: Folder,
        options: RunOptions,
    ) -> None:
        self._other_work = other_work
        self._memory = MemoryWatch(workstation.most_memory_bytes)
        self._gpus = GpuSharing(workstation.gpus)
        predictor = ModelPredictor(options.model)
        self._jobs = jobs
        self._workstation = workstation
        self._planner = Planner(workstation, FallbackPredictor(predictor), self._memory, self._gpus)
        self._observer = SweepObserver(workstation, predictor)
        self._folder = folder
        self._options = options
        self._light_plan = light_plan(min(_SAMPLE_INTERVAL_S, options.hang_timeout_s / 4))
        self._profiler = GroupProfiler(folder)
        self._code = CodeWatch(folder, jobs)
        self._code.warn_of_outdated_results()
        self._queue = [job for job in jobs if job.state == "waiting"]  # paused jobs rejoin it
        self._cpu_shares = CpuShares(share_of_cores(workstation.node, len(jobs)))
        self._retries = Retries(options.retries, self._memory)
        self._alive: dict[SweepJob, Sampler[Job]] = {}  # the jobs that run or are paused
        self._terminating: dict[SweepJob, Job] = {}  # ended jobs whose processes have yet to exit
        self._owner_started_s: dict[str, float] = {}
        self._exits = selectors.DefaultSelector()  # wakes the loop as soon as a job exits
        self._began = time.monotonic()
        self._polled_at_s = 0.0
        self._planned_at_s = 0.0
        self._observed_at_s = 0.0
        self._needs_plan = True

    def run(self, on_tick: OnTick, take_added_jobs: Callable[[], list[SweepJob]]) -> int | None:
        """Loop until every job has ended or a signal comes, and return that signal."""
        with _deferring_signals() as signals, self._exits:
            try:
                on_tick(self._jobs, self._now_s())
                if len(self._queue) > 1:
                    self._other_work.wait_for_first_reading()
                while (self._queue or self._alive) and not signals:
                    if self._needs_plan or self._now_s() > self._planned_at_s + _REPLAN_INTERVAL_S:
                        self._plan(signals)
                    on_tick(self._jobs, self._now_s())
                    self._exits.select(0 if self._needs_plan else _TICK_S)
                    self._poll_all()
                    self._enqueue(take_added_jobs())
                    if self._folder.is_asked_to_stop:
                        signals.append(signal.SIGTERM)
            finally:
                self._other_work.claim_share(False)
                self._stop_all()
        for job in self._jobs:
            job.summarize_retention()
        on_tick(self._jobs, self._now_s())
        return signals[0] if signals else None

    def _now_s(self) -> float:
        return time.monotonic() - self._began

    def _enqueue(self, added: list[SweepJob]) -> None:
        for job in added:
            job.arrived_s = self._now_s()
            if job.state == "waiting":
                self._queue.append(job)
                self._needs_plan = True

    def _plan(self, signals: list[int]) -> None:
        """Pause, start and resume jobs as the planner says, and drop queued jobs that can never run."""
        now_s = self._now_s()
        self._record_waits(now_s)
        self._needs_plan = False
        self._observe()
        self._planner.set_corrections(self._observer.corrections)
        self._planner.set_other_work(self._other_work.cores)
        self._pause_misplaced_jobs()
        self._fail_expired_jobs()
        candidates = [job for job in self._queue if job.state != "failed" and job not in self._terminating]
        for job in self._planner.choose(candidates, now_s):
            if signals:
                return
            self._start_or_resume(job)
            if not job.spec.pod.gang and self._now_s() > now_s + _MAX_STARTING_S:
                self._needs_plan = True
                break
        for job in self._queue:
            if job.state == "waiting" and job.cause:
                job.state = "never fits"
        self._queue = [job for job in self._queue if job.state in ("waiting", "paused")]
        self._planner.predict_retentions()
        jobs_left = max(1, len({*self._queue, *self._alive}))
        self._cpu_shares.spread(self._running(), share_of_cores(self._workstation.node, jobs_left))
        self._other_work.claim_share(any(job.wait_reason not in _NOT_FOR_CORES for job in self._queue))

    def _running(self) -> list[SweepJob]:
        return [job for job in self._alive if job.state == "running"]

    def _observe(self) -> bool:
        """Have the observer look at the running jobs, and return whether that changed any correction."""
        self._observed_at_s = self._now_s()
        return self._observer.update(self._running())

    def _record_waits(self, now_s: float) -> None:
        """Add the time since the last plan to each queued job's wait, under the reason given then."""
        for job in self._queue:
            job.add_wait(job.wait_reason, now_s - self._planned_at_s)
        self._planned_at_s = now_s

    def _pause_misplaced_jobs(self) -> None:
        while True:
            self._planner.sync(list(self._alive))
            job = self._planner.find_job_to_pause()
            if job is None:
                return
            process = self._alive[job].job
            process.find_process_groups()
            process.pause()
            job.state = "paused"
            job.paused_at_s = self._now_s()
            job.may_be_paused = False
            self._queue.insert(0, job)

    def _fail_expired_jobs(self) -> None:
        """Fail the waiting jobs whose owner's deadline passed before they could start."""
        for job in self._queue:
            if job.state == "waiting" and (cause := self._missed_deadline(job)):
                job.state = "failed"
                job.cause = cause

    def _missed_deadline(self, job: SweepJob) -> str | None:
        """Return a message if the job or its owner has passed its deadline."""
        spec = job.spec
        if spec.deadline_s and job in self._alive and self._alive[job].job.now_s() > spec.deadline_s:
            return f"passed its deadline of {spec.deadline_s:g} s"
        if spec.owner_deadline_s and spec.owner in self._owner_started_s:
            owner_age_s = self._now_s() - self._owner_started_s[spec.owner]
            if owner_age_s > spec.owner_deadline_s:
                return f"its Job passed its deadline of {spec.owner_deadline_s:g} s"
        return None

    def _start_or_resume(self, job: SweepJob) -> None:
        job.state = "running"
        if job in self._alive:
            self._alive[job].job.resume()
            return
        env = {**job.spec.command.env, **job.group.tuned_env, **self._gpus.environment(job)}
        if steps_regex := job.spec.command.steps_regex:
            env[STEPS_REGEX_VARIABLE] = steps_regex
        self._gpus.note_start(job, self._alive)
        if job.group.starts_confined:
            job.cpus = self._cpu_shares.pick(self._running(), job.group.tuned_threads)
        job.node = NODE_NAME
        job.attempts += 1
        job.oom_kills_at_start = count_oom_kills()
        job.had_neighbours = bool(self._alive)
        for other in self._alive:
            other.had_neighbours = True
        job.started_s = self._now_s()
        self._owner_started_s.setdefault(job.spec.owner, job.started_s)
        command = replace(job.spec.command, env=env)
        if job.spec.origin != "pod":
            command = replace(command, argv=without_hidden_failures(command.argv))
        mark_new_attempt(job.log_path)
        try:
            process = Job(command, cpus=job.cpus, output=job.log_path)
        except (InputError, OSError) as error:
            job.state = "failed"
            job.cause = str(error)
            job.finished_s = self._now_s()
            job.exit_code = _CANNOT_START
            self._needs_plan = True
            return
        job.code_version = self._code.version_of(job)
        process.counter.on_refusal = lambda error: warnings.warn(
            f"{job.name}: its steps are no longer read, since {error}", stacklevel=2
        )
        job.sampler = self._profiler.start_if_needed(job, process)
        if job.sampler is None:
            job.sampler = Sampler(process, self._light_plan)
        job.may_be_paused = not job.group.is_profile_final
        self._alive[job] = job.sampler
        self._exits.register(process, selectors.EVENT_READ)

    def _poll_all(self) -> None:
        now_s = self._now_s()
        elapsed_s = now_s - self._polled_at_s
        self._polled_at_s = now_s
        for job in list(self._alive):
            self._poll(job, elapsed_s)
        self._needs_plan |= self._other_work.update()
        self._needs_plan |= self._gpus.update(list(self._alive)) and bool(self._queue)
        if self._memory.update(list(self._alive)):
            self._keep_within_memory()
        if now_s > self._observed_at_s + _OBSERVE_INTERVAL_S:
            self._needs_plan |= self._observe()
        for job, process in list(self._terminating.items()):
            if process.has_terminated:
                process.stop()
                del self._terminating[job]
                self._needs_plan |= job.state == "waiting"  # for its next attempt

    def _keep_within_memory(self) -> None:
        if job := self._memory.job_to_restart():
            self._memory.ask_more_room(job, was_killed=False)
            self._finish(job, "stopped", "was ended before the jobs' memory ran out")
            self._start_over(job)
        elif self._memory.is_over_users_limit:
            limit = show_bytes(self._memory.most_bytes or 0)
            source = "--memory" if self._memory.most_bytes == self._options.memory_bytes else "Slurm"
            for job in list(self._alive):
                self._finish(job, "failed", f"needs more memory than the {limit} that {source} allows")
        # A projection that has fallen may let a job start.
        self._needs_plan |= any(job.wait_reason == LACKS_MEMORY for job in self._queue) and (
            self._now_s() > self._planned_at_s + _SAMPLE_INTERVAL_S
        )

    def _poll(self, job: SweepJob, elapsed_s: float) -> None:
        """Read a job's progress, sample it if that is due, and finish it if it has exited or hangs."""
        sampler = self._alive[job]
        process = sampler.job
        was_stalled = job.is_stalled
        has_new_sample = sampler.poll()
        if sampler.first_report is not None and job.state == "running":
            job.training_s += elapsed_s
            job.predicted_work_s += elapsed_s * job.current_retention

        status = job.exit_status(process)
        if status is not None:
            self._finish(job, "failed" if status else "done", describe_exit(status), status)
        elif cause := self._missed_deadline(job):
            self._finish(job, "hung", cause)
        elif job.is_idle_for(timeout_s := self._options.hang_timeout_s):
            self._finish(job, "hung", f"used no CPU and printed nothing for {timeout_s:g} s")
        elif has_new_sample:
            self._needs_plan |= job.is_stalled != was_stalled
            self._cpu_shares.confine_if_needed(job, self._running())
            self._cpu_shares.move_if_crowded(job)
            if self._profiler.is_profiling(job):
                self._needs_plan |= self._profiler.update(job)
            else:
                self._needs_plan |= self._profiler.check(job, sampler)
            if not self._profiler.is_profiling(job):
                sampler.plan = self._light_plan  # for a job whose profile has just been completed

        job.note_progress(sampler)
        if job.state in ("failed", "hung") and self._retries.allow(job, process.last_output()):
            self._start_over(job)

    def _start_over(self, job: SweepJob) -> None:
        warnings.warn(f"{job.name} {job.cause}, and will run again", stacklevel=2)
        job.wait_again()
        self._queue.append(job)

    def _finish(self, job: SweepJob, state: JobState, cause: str, status: int | None = None) -> None:
        """Put a job into its last state, and begin to end whatever remains of its processes."""
        sampler = self._alive.pop(job)
        process = sampler.job
        self._needs_plan = True
        self._exits.unregister(process)
        process.read_rest()
        job.note_progress(sampler)
        job.curve = process.rewards.curve if process.rewards else []
        if job.background and job.background.is_work and state != "stopped":
            cause = f"its work in the background {cause}"
        elif job.background and job.background.has_helpers and job.background.may_be_misjudged:
            warnings.warn(
                f"{job.name} left processes running, which are ended: end it with `wait` to keep them",
                stacklevel=2,
            )
        if state == "done" and hides_a_crash(
            job.spec.command.argv, process.counter.last_lines(), Path(job.spec.command.cwd or ".")
        ):
            state = "failed"
            cause = HIDDEN_CRASH
        process.terminate()
        self._terminating[job] = process

        job.state = state
        job.finished_s = self._now_s()
        job.duration_s = process.now_s()
        job.sampler = None
        job.exit_code = _shell_exit_code(status)
        self._memory.forget(job)
        self._gpus.forget(job)
        if self._profiler.is_profiling(job):
            self._profiler.finish(job)
        if state == "done":
            self._record_success(job, process, sampler.alone_s)
            return
        job.cause = cause
        job.last_lines = process.counter.last_lines()[-_LAST_LINES:]
        if job in self._queue:
            self._queue.remove(job)

    def _record_success(self, job: SweepJob, process: Job, solo_duration_s: float) -> None:
        job.group.has_succeeded = True
        job.group.solo_duration_s = solo_duration_s
        record = Record(
            pod=job.spec.pod.name,
            finished_at=timestamp(),
            duration_s=round(process.now_s(), 3),
            alone_s=round(solo_duration_s, 3),
            steps=_storable(job.steps),
            steps_per_s=_storable(job.steps_per_s),
            reward=job.reward,
            reward_name=job.reward_name,
            has_diverged=job.has_diverged or None,
            curve=tuple((point.steps, rounded(point.reward, 5)) for point in job.curve) or None,
            threads=job.group.tuned_threads,
            code_version=job.code_version,
        )
        self._folder.save_record(job.spec, record)

    def _stop_all(self) -> None:
        self._record_waits(self._now_s())
        for job, sampler in list(self._alive.items()):
            process = sampler.job
            process.read()  # it may have succeeded since the last poll
            status = job.exit_status(process)
            self._finish(job, "done" if status == 0 else "stopped", "the sweep was stopped", status)
        for process in self._terminating.values():
            process.stop()


def _storable(amount: float | None) -> float | None:
    return None if amount is None else min(1e18, amount)


def _shell_exit_code(status: int | None) -> int:
    """Return a status as a shell shows it. None means that the job still runs, and is getting SIGTERM."""
    if status is None:
        return 128 + signal.SIGTERM
    return 128 - status if status < 0 else status


@contextmanager
def _deferring_signals() -> Iterator[list[int]]:
    """Collect stop signals in a list, so that none interrupts between a job's end and its record."""
    received: list[int] = []
    previous_handlers = {}
    for number in (signal.SIGINT, signal.SIGTERM):
        # One that is ignored, as in a script's background, stays so.
        if signal.getsignal(number) != signal.SIG_IGN:
            previous_handlers[number] = signal.signal(number, lambda caught, _: received.append(caught))
    try:
        yield received
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
