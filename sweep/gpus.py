"""Spread a sweep's jobs over the GPUs, and share each for as long as memory fits and throughput rises."""

import time
from collections.abc import Collection, Mapping, Sequence

from rlsched.common.api.job_profile import JAX_PREALLOCATE
from rlsched.common.formatting import show_bytes
from rlsched.common.objects.values import GPU
from rlsched.profiler.jobs.sampler import Interval
from rlsched.profiler.system.gpu import (
    SMALLEST_CONTEXT_BYTES,
    Device,
    has_driver_open,
    pids_are_hidden,
    read_devices,
)

from .gpu_limit import GpuLimit
from .gpu_needs import GpuNeeds, chosen_gpus, is_launcher, is_warm, requested_gpus, stated_bytes
from .job import SweepJob

_INTERVAL = Interval(1.0, longest_s=10.0, budget_cores=0.02)
_MEMORY_MARGIN = 1.1
_BUSY_UTILISATION = 0.05
_FEWEST_UNKNOWN = 2  # So many jobs of a script start before its use is known, or one for each GPU.

# These say why a job waits. Where the GPUs differ, the first that applies to any is given.
_IS_FULL = "more jobs would not make a GPU faster, or that is being measured"
_BREAKS_A_FLOOR = "sharing a GPU would break a floor"
_LACKS_MEMORY = "insufficient GPU memory"
_IS_UNKNOWN = "the jobs' use of the GPUs is not known yet"
_IS_TAKEN = "no GPU is free for a job that needs its own"
GPU_REASONS = (_IS_FULL, _BREAKS_A_FLOOR, _LACKS_MEMORY, _IS_UNKNOWN, _IS_TAKEN)


class GpuSharing:
    """GpuSharing says on which GPUs a job may start, and reads what the running jobs hold there."""

    def __init__(self, devices: Mapping[int, Device]) -> None:
        self._devices = dict(devices)
        self._needs = GpuNeeds()
        self._limits = {index: GpuLimit() for index in devices}
        self._others_bytes = {index: device.used_bytes for index, device in devices.items()}
        self._held_bytes: dict[int, dict[SweepJob, int]] = {index: {} for index in devices}
        self._due_at_s = 0.0

    def why_never(self, job: SweepJob) -> str:
        """Return why a job can never start here, or "" if it can."""
        requested = requested_gpus(job)
        if requested > len(self._devices):
            return f"insufficient {GPU} (needs {requested}, and the machine has {len(self._devices)})"
        needed_bytes = job.spec.pod.gpu_memory_bytes or 0
        most_bytes = max(map(_total_bytes, self._devices.values()), default=0)
        if requested and needed_bytes > most_bytes:
            return (
                f"{_LACKS_MEMORY} (needs {show_bytes(needed_bytes)}, and a GPU has {show_bytes(most_bytes)})"
            )
        return ""

    def assign(self, jobs: Sequence[SweepJob], alive: Collection[SweepJob]) -> str:
        """Set the `gpu_indexes` of one job or of a gang and return "", or return why it must wait."""
        if not self._devices:
            return ""
        others = list(alive)
        for job in jobs:
            chosen = chosen_gpus(job, list(self._devices))
            if chosen == [] and job.needs_own_gpu and any(other.holds_gpu for other in others):
                return _IS_TAKEN
            indexes = self._worth_trying(job) if chosen is None else chosen
            tenants = {index: self._tenants(index, others) for index in indexes}
            reasons = {index: self._why_not(job, index, tenants[index], others) for index in indexes}
            free = [index for index, reason in reasons.items() if not reason]
            count = self._count_for(job) if chosen is None else len(chosen)
            if len(free) < count:
                return min(filter(None, reasons.values()), key=GPU_REASONS.index)
            load = {index: (len(tenants[index]), *self._load(index, others)) for index in free}
            job.gpu_indexes = sorted(sorted(free, key=load.__getitem__)[:count])
            others.append(job)
        return ""

    def environment(self, job: SweepJob) -> dict[str, str]:
        """Return the variables that confine a job to its GPUs, and keep JAX from taking most of them."""
        variables = {}
        if self._devices and job.gpu_reserved_share is None:
            variables[JAX_PREALLOCATE] = "false"
        if job.gpu_indexes and chosen_gpus(job, list(self._devices)) is None:
            # NVML numbers GPUs by their place on the bus, and CUDA does so only if told.
            variables["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
            variables["CUDA_VISIBLE_DEVICES"] = ",".join(map(str, job.gpu_indexes))
        return variables

    def update(self, alive: Sequence[SweepJob]) -> bool:
        """Read the GPUs if that is due, and return whether a job that waits for one may now start."""
        now_s = time.monotonic()
        if not self._devices or now_s < self._due_at_s:
            return False
        began_s = time.thread_time()
        earlier = self._devices
        devices = read_devices()
        self._devices = {index: devices.get(index, device) for index, device in earlier.items()}
        self._read_held_bytes(alive, pids_are_hidden(devices))
        has_news = False
        for job in alive:
            held_bytes = max(held.get(job, 0) for held in self._held_bytes.values())
            job.holds_gpu |= held_bytes > 0
            has_news |= self._needs.learn(job, held_bytes, now_s)
        for index, device in self._devices.items():
            has_news |= self._update_gpu(index, self._tenants(index, alive), now_s)
            has_news |= device.free_bytes > earlier[index].free_bytes + SMALLEST_CONTEXT_BYTES
        self._due_at_s = now_s + _INTERVAL.after(time.thread_time() - began_s)
        return has_news

    def forget(self, job: SweepJob) -> None:
        """Stop following a job that has ended."""
        if self._devices and job.state == "done":
            self._needs.note_success(job)
        self._due_at_s = 0.0

    def note_start(self, job: SweepJob, alive: Collection[SweepJob]) -> None:
        """Mark a job that starts, and those that it joins, as having shared a GPU."""
        job.has_shared_gpu = any(map(self._is_used_by_others, job.gpu_indexes))
        for other in alive:
            is_placed = job.gpu_indexes and other.gpu_indexes
            if self._devices and (not is_placed or set(job.gpu_indexes) & set(other.gpu_indexes)):
                job.has_shared_gpu = other.has_shared_gpu = True

    def _count_for(self, job: SweepJob) -> int:
        return requested_gpus(job) or (len(self._devices) if is_launcher(job) else 1)

    def _worth_trying(self, job: SweepJob) -> list[int]:
        """Return the GPUs for a job. Unless its size is sure, none that others have mostly filled."""
        is_size_sure = not job.needs_own_gpu and self._needs.size_bytes(job, 0) is not None
        room = {index: _total_bytes(gpu) - self._others_bytes[index] for index, gpu in self._devices.items()}
        least_bytes = sorted(room.values())[-self._count_for(job)] * (0.9 if job.needs_own_gpu else 0.4)
        return [index for index in room if is_size_sure or room[index] >= least_bytes]

    def _is_used_by_others(self, index: int) -> bool:
        return self._others_bytes[index] > 0.1 * _total_bytes(self._devices[index])

    def _tenants(self, index: int, jobs: Collection[SweepJob]) -> list[SweepJob]:
        """Return the jobs that use a GPU, or were given it and may do so."""
        return [
            job
            for job in jobs
            if job in self._held_bytes[index]
            or (index in job.gpu_indexes and self._needs.uses_gpu(job) is not False)
        ]

    def _load(self, index: int, jobs: Collection[SweepJob]) -> tuple[bool, int, int]:
        device = self._devices[index]
        return (
            self._is_used_by_others(index),
            sum(index in job.gpu_indexes for job in jobs),
            -device.free_bytes,
        )

    def _why_not(self, job: SweepJob, index: int, tenants: list[SweepJob], alive: list[SweepJob]) -> str:
        """Return why a job may not join these tenants of a GPU, or "" if it may."""
        uses_gpu = self._needs.uses_gpu(job)
        if uses_gpu is False:
            return ""
        if tenants and any(each.needs_own_gpu for each in (job, *tenants)):
            return _IS_TAKEN
        if uses_gpu is None:
            unknown = [
                each for each in alive if each.script == job.script and self._needs.uses_gpu(each) is None
            ]
            most = 1 if is_launcher(job) else max(_FEWEST_UNKNOWN, len(self._devices))
            return _IS_UNKNOWN if len(unknown) >= most and not job.spec.pod.gang else ""
        device = self._devices[index]
        sizes = {each: self._needs.size_bytes(each, _total_bytes(device)) for each in (job, *tenants)}
        if not tenants:
            # With nothing else to run, a size that was only measured is put to the test.
            is_tried_anyway = not alive and not job.spec.pod.gpu_memory_bytes and device is self._emptiest
            return _LACKS_MEMORY if (sizes[job] or 0) > device.free_bytes and not is_tried_anyway else ""
        is_with_own_gang = job.spec.pod.gang and all(
            each.spec.pod.gang == job.spec.pod.gang for each in tenants
        )
        if None in sizes.values():
            return "" if is_with_own_gang else _IS_UNKNOWN
        held = self._held_bytes[index]
        wanted_bytes = sum(
            max(0, _planned_bytes(each, size) - held.get(each, 0)) for each, size in sizes.items()
        )
        if wanted_bytes > device.free_bytes:
            return _LACKS_MEMORY
        return "" if is_with_own_gang else self._why_too_many(job, index, tenants)

    def _why_too_many(self, job: SweepJob, index: int, tenants: list[SweepJob]) -> str:
        limit = self._limits[index]
        is_stated = job.spec.pod.gpu_memory_bytes or stated_bytes(job)
        if len(tenants) >= (2 if is_stated and not limit.is_measured else limit.jobs):
            return _IS_FULL
        # A floor that the user set is not put at risk by a trial. The jobs are taken to share the GPU's time.
        floor = max(each.spec.pod.min_retention or 0.0 for each in (job, *tenants))
        return _BREAKS_A_FLOOR if floor * sum(map(_utilisation_alone, (job, *tenants))) > 1 else ""

    @property
    def _emptiest(self) -> Device:
        return max(self._devices.values(), key=lambda device: device.free_bytes)

    def _read_held_bytes(self, alive: Sequence[SweepJob], are_pids_hidden: bool) -> None:
        """Find what each job holds. In a container, only the growth of a GPU's total can tell that."""
        pids = {job: set(job.sampler.snapshot.pids) for job in alive if job.sampler}
        for index, device in self._devices.items():
            if are_pids_hidden:
                given = [job for job in pids if index in job.gpu_indexes]
                holders = [job for job in given if any(map(has_driver_open, pids[job]))]
                self._others_bytes[index] = min(self._others_bytes[index], device.used_bytes)
                grown_bytes = device.used_bytes - self._others_bytes[index]
                held = {job: grown_bytes // len(holders) for job in holders}
            else:
                held = {job: device.bytes_of(own) for job, own in pids.items()}
            if not are_pids_hidden or not held:
                self._others_bytes[index] = device.used_bytes - sum(held.values())
            self._held_bytes[index] = {
                job: size for job, size in held.items() if size >= SMALLEST_CONTEXT_BYTES
            }

    def _update_gpu(self, index: int, tenants: list[SweepJob], now_s: float) -> bool:
        device = self._devices[index]
        running = {job: job.sampler for job in tenants if job.sampler and job.state == "running"}
        for job, sampler in running.items():
            own = device.utilisation_of(set(sampler.snapshot.pids))
            if job.holds_gpu and (own or 0.0) > _BUSY_UTILISATION:
                sampler.note_activity()
        reports = {job: sampler.job.last_report for job, sampler in running.items()}
        are_all_warm = all(job.holds_gpu and is_warm(job) for job in running)
        return self._limits[index].update(reports if are_all_warm else None, device.utilisation, now_s)


def _total_bytes(device: Device) -> int:
    return device.free_bytes + device.used_bytes


def _planned_bytes(job: SweepJob, size_bytes: int | None) -> float:
    """Return a size with a margin, unless it is the one that the user declared."""
    return (size_bytes or 0) * (1.0 if size_bytes == job.spec.pod.gpu_memory_bytes else _MEMORY_MARGIN)


def _utilisation_alone(job: SweepJob) -> float:
    group = job.group
    gpu = group.given_gpu or (group.profile.gpu if group.profile else None)
    return 1.0 if gpu is None or gpu.utilisation is None else gpu.utilisation
