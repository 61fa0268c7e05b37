"""Read what has become of a submitted sweep's Jobs, and store the results as `run` does."""

import statistics
import warnings
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from rlsched.common.api.job_profile import THREAD_VARIABLES
from rlsched.common.files.documents import Json
from rlsched.common.files.schema import as_name
from rlsched.common.formatting import rounded
from rlsched.common.kube.client import ApiError, KubeClient
from rlsched.common.kube.paths import collection_path, pod_path
from rlsched.common.objects.annotations import RETENTION, STEPS_REGEX, SWEEP
from rlsched.common.objects.pod_states import JobContainer, ended_by_eviction, job_container, why_waiting
from rlsched.common.objects.raw import key_of, part_of
from rlsched.profiler.logs.log import as_number
from rlsched.profiler.logs.rewards import CurvePoint
from rlsched.scheduler.report.timeline import JobHistory, JobState

from .cluster_logs import Progress, read_progress
from .code_versions import CodeVersions
from .folder import REPORT_NAME, RESULTS_NAME, Folder
from .hidden_crashes import HIDDEN_CRASH, hides_a_crash
from .params import distinct_names
from .report import cluster_page
from .results import JobResult, as_csv
from .status import Status, end_of_queue_s
from .submission import Outcome, Submission, SubmittedJob, read_outcome, save_outcome

# So many of the latest lines of a log are read, once its job has ended and while that runs.
_ENDED_LINES = 500_000
_RUNNING_LINES = 2000
_READERS = 8
_LOG_LOST = "its log was deleted before it could be saved, so its steps and reward are unknown"
_CUT_SHORT = "was evicted, and exited with 0, so its Job did not start it again"
_NOT_THERE = "its Job is not on the cluster: `rlsched submit` makes it again"


class ClusterSweep:
    """A ClusterSweep holds a submission's Jobs and pods, as they were listed when it was made."""

    def __init__(self, api: KubeClient, submission: Submission, folder: Path) -> None:
        self._api = api
        self._submission = submission
        self._folder = folder
        self.jobs_path = collection_path("/apis/batch/v1", "jobs", submission.namespace)
        self._labels = f"{SWEEP}={submission.id}"
        pages = list(api.pages(self.jobs_path, "", self._labels))
        self._listed_version = pages[0]["metadata"].get("resourceVersion", "")
        self.jobs = {key_of(job).name: job for page in pages for job in page["items"] or ()}
        self._pods: defaultdict[str, list[Json]] = defaultdict(list)  # by their Job's UID, the oldest first
        pods = api.items(collection_path("/api/v1", "pods", submission.namespace), labels=self._labels)
        for pod in sorted(pods, key=lambda pod: pod["metadata"]["creationTimestamp"]):
            for owner in pod["metadata"].get("ownerReferences") or ():
                self._pods[owner["uid"]].append(pod)

    def outcomes(self, jobs: Sequence[SubmittedJob], *, is_stopping: bool = False) -> list[Outcome]:
        """Return how each job stands, and store that for those that have ended by themselves."""
        with ThreadPoolExecutor(_READERS) as pool:
            return list(pool.map(lambda job: self._outcome(job, is_stopping), jobs))

    def store_ended(self, stored: set[tuple[str, int]]) -> bool:
        """Store the results of the jobs that have ended, and return whether none is left to wait for.

        `stored` has the keys and rounds of results that are known to be in the folder, and gains those found
        now. Raise ApiError if all that is left are logs that cannot be read at present.
        """
        unchecked = [job for job in self._submission.jobs if (job.key, job.round) not in stored]
        stored.update((job.key, job.round) for job in unchecked if read_outcome(self._folder, job))
        unstored = [job for job in unchecked if (job.key, job.round) not in stored]
        states = [_state_of(*self._job_and_pod(job))[0] for job in unstored]
        ended = [job for job, state in zip(unstored, states, strict=True) if state in ("done", "failed")]
        self.outcomes(ended)
        if "waiting" in states or "running" in states:
            return False
        if not all(read_outcome(self._folder, job) for job in ended):
            raise ApiError("some results could not be stored")
        return True

    def wait_for_change(self, timeout_s: int) -> None:
        """Return once any of the Jobs differs from how it was listed, or else after so long."""
        for event in self._api.watch(self.jobs_path, "", self._listed_version, timeout_s, self._labels):
            if event.get("type") != "BOOKMARK":
                return

    def _job_and_pod(self, submitted: SubmittedJob) -> tuple[Json, Json]:
        """Return the Job, and its pod that succeeded or else its latest. A missing one is empty."""
        job = self.jobs.get(submitted.name, {})
        pods = self._pods[key_of(job).uid]
        succeeded = [pod for pod in pods if part_of(pod, "status").get("phase") == "Succeeded"]
        return job, succeeded[0] if succeeded else pods[-1] if pods else {}

    def _outcome(self, submitted: SubmittedJob, is_stopping: bool) -> Outcome:
        if stored := read_outcome(self._folder, submitted):
            return stored
        job, pod = self._job_and_pod(submitted)
        container = job_container(pod)
        state, cause = _state_of(job, pod)
        if is_stopping and state in ("waiting", "running"):
            state = "stopped"
            cause = "the sweep was stopped"
        progress = None
        is_whole = state != "running"
        is_final = state in ("done", "failed")
        is_log_lost = is_final and not pod
        try:
            if container.started_at:
                progress = self._progress(pod, container, is_whole=is_whole)
        except ApiError as error:
            is_log_lost = is_final and error.status in (400, 404)
            is_final = is_log_lost
            warnings.warn(f"some jobs' logs cannot be read: {_without_name(error, pod)}", stacklevel=1)
        if state == "done" and progress and hides_a_crash(container.command, progress.last_lines):
            state = "failed"
            cause = HIDDEN_CRASH
        if is_log_lost:
            cause = "; ".join(filter(None, (cause, _LOG_LOST)))
        log_path = self._save_log(submitted, progress, is_whole=is_whole)

        result = self._result(submitted, pod, container, progress, state)
        result.cause = cause
        pods = self._pods[key_of(job).uid]
        result.attempts = max(sum(bool(job_container(each).started_at) for each in pods), _pods_ended(job))
        result.log = str(log_path)
        curve = progress.rewards.curve if progress and progress.rewards else []
        outcome = Outcome(
            round=submitted.round,
            result=result,
            node=part_of(pod, "spec").get("nodeName"),
            image_digest=container.image_digest,
            curve=[(point.steps, rounded(point.reward, 5)) for point in curve],
        )
        if is_final:
            save_outcome(self._folder, outcome)
        return outcome

    def _save_log(self, job: SubmittedJob, progress: Progress | None, *, is_whole: bool) -> Path:
        """Store a log, and return its path. A running job's last lines go apart, and replace no whole log."""
        whole = Path("logs", f"{as_name(job.name)}.log")
        tail = whole.with_suffix(".tail.log")
        path = whole if is_whole else tail
        if progress:
            Folder(self._folder).save(str(path), progress.text)
            if is_whole:
                with suppress(OSError):
                    (self._folder / tail).unlink()
        return self._folder / path

    def _progress(self, pod: Json, container: JobContainer, *, is_whole: bool) -> Progress:
        lines = _ENDED_LINES if is_whole else _RUNNING_LINES
        query = {"container": container.name, "timestamps": "true", "tailLines": lines}
        log = self._api.read(f"{pod_path(key_of(pod))}/log", query)
        return read_progress(log, part_of(pod["metadata"], "annotations").get(STEPS_REGEX))

    def _result(
        self,
        job: SubmittedJob,
        pod: Json,
        container: JobContainer,
        progress: Progress | None,
        state: JobState,
    ) -> JobResult:
        def since_submission(at: datetime | None) -> float | None:
            return None if at is None else round(max(0.0, at.timestamp() - self._submission.submitted_at), 3)

        started_s = since_submission(container.started_at)
        until = container.finished_at or datetime.now(UTC)
        has_ended = state not in ("waiting", "running")
        rewards = progress.rewards if progress else None
        rate = progress.steps_per_s if progress else None
        return JobResult(
            namespace=self._submission.namespace,
            pod=key_of(pod).name or job.name,
            name=job.name,
            command=job.command,
            params=job.params,
            state=state,
            exit_code=container.exit_code if has_ended else None,
            cause=None,
            attempts=0,
            started_s=started_s,
            finished_s=since_submission(until) if has_ended and started_s is not None else None,
            duration_s=round((until - container.started_at).total_seconds(), 3)
            if container.started_at
            else None,
            steps=progress.steps if progress else None,
            steps_per_s=None if rate is None else round(rate, 3),
            predicted_retention=as_number(part_of(part_of(pod, "metadata"), "annotations").get(RETENTION)),
            observed_retention=None,
            reward=rewards.reward if rewards else None,
            reward_name=rewards.name if rewards else None,
            has_diverged=bool(rewards and rewards.has_diverged),
            env={name: value for name, value in container.variables.items() if name in THREAD_VARIABLES},
            cpus=None,
            log="",
            key=job.key,
        )


def status_of(outcomes: Sequence[Outcome], submission: Submission, path: Path) -> Status:
    """Return the sweep's status, and bring its results and its report up to date."""
    results = [outcome.result for outcome in outcomes]
    versions = list(dict.fromkeys(job.version for job in submission.jobs))
    if len(versions) > 1:  # Jobs of another image or command are no seeds of the same setting.
        for result, job in zip(results, submission.jobs, strict=True):
            result.params = {"submission": str(versions.index(job.version) + 1), **job.params}
    _number_images(outcomes, submission)
    names = distinct_names([result.params for result in results], [job.name for job in submission.jobs])
    for result, name in zip(results, names, strict=True):
        result.name = name
        result.log = str(result.log_in(path))
    curves = {each.result.key: [CurvePoint(*point) for point in each.curve] for each in outcomes}
    folder = Folder(path)
    folder.save(RESULTS_NAME, as_csv(results))
    folder.save(REPORT_NAME, cluster_page(results, curves, list(map(_history_of, outcomes))))
    is_running = not all(result.has_ended for result in results)
    return Status(running=is_running, eta_s=_time_left_s(results), jobs=results)


def _number_images(outcomes: Sequence[Outcome], submission: Submission) -> None:
    """Give each job the version of its image, since a tag may be rebuilt while a sweep goes on."""
    versions = CodeVersions()
    pairs = zip(outcomes, submission.jobs, strict=True)
    for outcome, job in sorted(pairs, key=lambda pair: pair[0].result.started_s or 0):
        if outcome.image_digest:
            outcome.result.code_version = versions.add({job.version: outcome.image_digest})


def _state_of(job: Json, pod: Json) -> tuple[JobState, str | None]:
    """Return a job's state, and why it has failed or waits."""
    if not job or part_of(job, "metadata").get("deletionTimestamp"):
        return "stopped", _NOT_THERE
    container = job_container(pod)
    conditions = part_of(job, "status").get("conditions") or ()
    messages = {each["type"]: each.get("message") for each in conditions if each.get("status") == "True"}
    is_single = (part_of(job, "spec").get("completions") or 1) == 1
    if "Complete" in messages or (is_single and part_of(pod, "status").get("phase") == "Succeeded"):
        return ("failed", _CUT_SHORT) if ended_by_eviction(pod) else ("done", None)
    if "Failed" in messages:
        return "failed", container.failure or messages["Failed"]
    if container.started_at and (container.finished_at is None or container.exit_code == 0):
        return "running", None
    if container.finished_at or not pod:
        return "waiting", messages.get(
            "Suspended"
        ) or "its Job has yet to make a pod: `kubectl describe job` says why"
    return "waiting", why_waiting(pod)


def _pods_ended(job: Json) -> int:
    """Return how many of a Job's pods have ended, since some of them may have been deleted."""
    status = part_of(job, "status")
    return int((status.get("failed") or 0) + (status.get("succeeded") or 0))


def _without_name(error: ApiError, pod: Json) -> str:
    """Return an error's text with no pod in it, so that the same warning is given only once."""
    return str(error).replace(key_of(pod).name, "POD")


def _history_of(outcome: Outcome) -> JobHistory:
    result = outcome.result
    return JobHistory(
        result.name,
        state=result.state,
        node=outcome.node,
        started_s=result.started_s,
        finished_s=result.finished_s,
    )


def _time_left_s(results: Sequence[JobResult]) -> float | None:
    """Estimate how long the sweep will go on, if the rest take as long as those that are done."""
    durations_s = [each.duration_s for each in results if each.has_succeeded and each.duration_s is not None]
    ages_s = [each.duration_s or 0.0 for each in results if each.state == "running"]
    if not durations_s or not ages_s:
        return None
    usual_s = statistics.fmean(durations_s)
    waiting_s = [usual_s for each in results if each.state == "waiting"]
    return end_of_queue_s([max(0.0, usual_s - age_s) for age_s in ages_s], waiting_s)
