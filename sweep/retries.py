"""Decide whether a job that did not succeed runs again, and with what more room."""

import re
import signal
from collections import Counter

from .job import SweepJob
from .memory import MemoryWatch, count_oom_kills

# These are the words of PyTorch, cuBLAS, cuDNN, JAX, TensorFlow and vLLM.
_LACKS_GPU_MEMORY = re.compile(
    r"CUDA(?: error:)? out of memory|CUDA_ERROR_OUT_OF_MEMORY|cudaErrorMemoryAllocation|_STATUS_ALLOC_FAILED"
    r"|RESOURCE_EXHAUSTED|ResourceExhaustedError|OutOfMemoryError: (?!Java)|Free memory on device"
)
_NAMES_A_HIDDEN_GPU = re.compile(r"invalid device ordinal|CUDA device \d+ but torch\.cuda\.device_count")


class Retries:
    """Retries counts each job's failures. One that the sweep itself may have caused does not count."""

    def __init__(self, most: int, memory: MemoryWatch) -> None:
        self._most = most
        self._memory = memory
        self._counts = Counter[SweepJob]()

    def allow(self, job: SweepJob, last_output: str) -> bool:
        """Return whether to queue a job again. A gang's member cannot start alone. A deadline is final."""
        spec = job.spec
        if spec.pod.gang or spec.deadline_s or spec.owner_deadline_s:
            return False
        if self._make_room(job, last_output):
            return True
        self._counts[job] += 1
        return self._counts[job] <= self._most

    def _make_room(self, job: SweepJob, last_output: str) -> bool:
        """Name the cause if the job lacked room, and return whether its next attempt can have more."""
        if job.exit_code == 128 + signal.SIGKILL and count_oom_kills() > job.oom_kills_at_start:
            job.cause = "was killed for lack of memory"
            if job.had_neighbours:
                self._memory.ask_more_room(job, was_killed=True)
                return True
        elif _LACKS_GPU_MEMORY.search(last_output):
            job.cause = "ran out of GPU memory"
            if job.has_shared_gpu and not job.needs_own_gpu:
                job.needs_own_gpu = True
                return True
        elif _NAMES_A_HIDDEN_GPU.search(last_output) and job.gpu_indexes and not job.must_see_all_gpus:
            job.cause = "asked for a GPU that it was not given"
            job.must_see_all_gpus = True
            return True
        return False
