"""Sort a sweep's jobs into groups of seeds, and give each group its thread settings and its profile."""

import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence

from rlsched.common.api.job_profile import JobProfile, thread_settings, threads_set_by
from rlsched.common.files.schema import as_name
from rlsched.common.objects.values import NamespacedName
from rlsched.profiler.system.machine import describe_machine, usable_cpus

from .folder import Folder, Record
from .groups import Family, SeedGroup
from .seeds import without_seeds
from .specs import JobSpec, Sweep, digest_of
from .threads import has_own_cpus, has_own_threads, imports_jax_or_tensorflow, settings_for, share_of_cores
from .workstation import Workstation


class Grouping:
    """A Grouping holds a sweep's groups, so that jobs which are added later join them.

    With no folder, stored profiles are ignored.
    """

    def __init__(self, workstation: Workstation, folder: Folder | None, *, tune: bool) -> None:
        self._workstation = workstation
        self._folder = folder
        self._tune = tune
        self._machine = describe_machine()
        self._job_count = 0
        self._groups: dict[str, SeedGroup] = {}  # by fingerprint
        self._families: defaultdict[str, Family] = defaultdict(Family)

    def assign(self, sweep: Sweep, records: Sequence[Record | None]) -> list[SeedGroup]:
        """Return the group of each job. `records` has those of the jobs that have succeeded before."""
        self._job_count += len(sweep.specs)
        fingerprints = list(map(self._fingerprint, sweep.specs))
        to_run = {
            fingerprint for fingerprint, record in zip(fingerprints, records, strict=True) if not record
        }
        earlier_threads: defaultdict[str, set[int | None]] = defaultdict(set)
        for fingerprint, record in zip(fingerprints, records, strict=True):
            if record:
                earlier_threads[fingerprint].add(record.threads)

        first_specs: dict[str, JobSpec] = {}
        for fingerprint, spec in zip(fingerprints, sweep.specs, strict=True):
            first_specs.setdefault(fingerprint, spec)

        has_changed = False
        for fingerprint, spec in first_specs.items():
            earlier = earlier_threads[fingerprint]
            group = self._groups.get(fingerprint)
            if group:
                earlier.add(group.tuned_threads)
            threads = self._threads_for(spec, earlier)
            if group is None or threads != group.tuned_threads:
                group = self._new_group(spec, fingerprint, sweep.profiles, threads)
                self._groups[fingerprint] = group
            has_changed |= fingerprint in to_run and bool(earlier - {group.tuned_threads})
        if has_changed:
            warnings.warn(
                "earlier seeds of these settings may have had other thread counts, which can change a seed's"
                " exact result: --again runs them all alike",
                stacklevel=2,
            )
        return [self._groups[fingerprint] for fingerprint in fingerprints]

    def _fingerprint(self, spec: JobSpec) -> str:
        machine = self._machine
        # Stored profiles are found by this, and version 0.1.0 did not tell Arm's processors apart.
        cpu_model = "unknown" if machine.cpu_model.startswith("Arm 0x") else machine.cpu_model
        # Pods that name the same profile are trusted to be alike, unless their thread settings differ.
        identity = spec.pod.profile or without_seeds(spec.unseeded or spec.command)
        return digest_of(identity, thread_settings(spec.command.environment), cpu_model, machine.cpus)

    def _threads_for(self, spec: JobSpec, earlier: set[int | None]) -> int | None:
        """Return a job's share of the cores, or the smaller one that its earlier seeds had, or None.

        A job that has all the CPUs that it can see to itself is left as it is.
        """
        node = self._workstation.node
        has_it_all = self._job_count == 1 and node.cpus >= len(usable_cpus())
        if not self._tune or has_it_all or has_own_threads(spec.command):
            return None
        return min([share_of_cores(node, self._job_count), *filter(None, earlier)])

    def _new_group(
        self, spec: JobSpec, fingerprint: str, given: Mapping[NamespacedName, JobProfile], threads: int | None
    ) -> SeedGroup:
        """Return a group with the profile that was given or stored. Other settings need another profile."""
        pod = spec.pod
        group = SeedGroup(_group_name(spec, fingerprint))
        if profile := given.get(pod.profile or NamespacedName(pod.namespace, group.name)):
            group.set_final_profile(profile)
        else:
            self._load_profile(group)

        settings = settings_for(group.profile, threads, has_neighbours=self._job_count > 1) if threads else {}
        if pod.profile and not group.profile:
            warnings.warn(f"JobProfile {pod.profile_name} was not given, so it is taken here", stacklevel=2)
        if settings:
            untuned = group.profile
            group = SeedGroup(_group_name(spec, digest_of(fingerprint, settings)), tuned_env=settings)
            group.min_memory_bytes = untuned.memory.most_bytes if untuned else 0
            self._load_profile(group)
        group.given_gpu = profile.spec.gpu if profile else None
        group.tuned_threads = threads
        group.threads = threads or threads_set_by(spec.command.environment)
        group.family = self._families[spec.family] if spec.family else Family()
        group.may_be_confined = bool(threads) and not has_own_cpus(spec.command)
        # A job that computes on a GPU gains nothing by it, and would compile on one core.
        if group.may_be_confined and not self._workstation.gpus:
            group.starts_confined = imports_jax_or_tensorflow(spec.command)
        return group

    def _load_profile(self, group: SeedGroup) -> None:
        if self._folder:
            group.set_stored_profile(self._folder.load_profile(group.name))


def _group_name(spec: JobSpec, digest: str) -> str:
    name = spec.unseeded.name if spec.unseeded else spec.pod.profile_name or spec.pod.name
    stem = as_name(name).rstrip("0123456789-")
    return f"{stem or 'job'}-{digest[:8]}"
