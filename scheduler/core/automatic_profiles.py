"""Decide which JobProfiles to write from the agents' measurements, and which of those to delete again.

A profile is rlsched's own only while its annotation holds the digest of its spec. So one that a user has
written or edited is never touched. A pod's name, namespace and node come from the cache, and not from the
report, so a measurement reaches only the profile of the pod that it is about.
"""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from threading import Lock, RLock
from typing import NamedTuple

from rlsched.common.api.job_profile import JobProfile, ProfileSpec, profile_named
from rlsched.common.api.node_load import NodeLoadSpec, PodAlone
from rlsched.common.files.documents import Json
from rlsched.common.formatting import timestamp
from rlsched.common.objects.raw import part_of, version_of
from rlsched.common.objects.schemas import seconds_of
from rlsched.common.objects.values import NamespacedName

from .cache import SchedulerCache
from .deadlines import unexpired
from .profile_specs import bears_out, renewed, spec_of
from .slow_pods import FRESH_S

DIGEST = "rlsched.io/spec-digest"
LAST_USED = "rlsched.io/last-used"
MAX_IN_A_NAMESPACE = 1000
_REFUTED_AFTER_S = 600.0
_RETRY_S = 30.0  # also the least time between two writes of one profile
_USES_NOTED_IN_EXPIRY = 10  # A profile's last use is stored again each time that so small a part has passed.


class _Doubt(NamedTuple):
    """A _Doubt is a run of reports that contradict a profile, with no gap and none that bears it out."""

    since: float
    until: float


@dataclass
class _Stored:
    """A _Stored is one of rlsched's own profiles, as the watch last showed it."""

    spec: ProfileSpec
    metadata: Json
    last_used_at: float
    doubt: _Doubt | None

    def is_refuted_by(self, seen: ProfileSpec, now: float) -> bool:
        """Take in a measurement, and return whether pods have contradicted the profile for long enough."""
        earlier = self.doubt
        since = earlier.since if earlier and now - earlier.until < FRESH_S else now
        is_contrary = not bears_out(seen, self.spec)
        is_refuted = is_contrary and now - since >= _REFUTED_AFTER_S
        self.doubt = _Doubt(since, now) if is_contrary and not is_refuted else None
        return is_refuted


class ProfileWrite(NamedTuple):
    """A ProfileWrite creates, replaces or deletes one profile, unless someone else has just written it."""

    name: NamespacedName
    resource_version: str | None  # None for a new one
    body: Json | None  # None for a deletion


@dataclass
class AutomaticProfiles:
    """AutomaticProfiles follow the stored profiles and the agents' reports. Any thread may use them."""

    scheduler_lock: RLock
    cache: SchedulerCache
    clock: Callable[[], float]
    _lock: Lock = field(default_factory=Lock)
    _own: dict[NamespacedName, _Stored] = field(default_factory=dict)
    _users: set[NamespacedName] = field(default_factory=set)
    _unwritten: dict[NamespacedName, ProfileSpec | None] = field(default_factory=dict)  # None deletes
    _not_before: dict[NamespacedName, float] = field(default_factory=dict)

    def set_stored(self, name: NamespacedName, body: Json, profile: JobProfile | None) -> None:
        """Take in a profile from the watch. `profile` is None if it is broken."""
        metadata = part_of(body, "metadata")
        annotations = part_of(metadata, "annotations")
        now = self.clock()
        with self._lock:
            earlier = self._own.pop(name, None)
            self._users.discard(name)
            if profile and annotations.get(DIGEST) == _digest(profile.spec):
                is_same = earlier is not None and earlier.spec.cpu == profile.spec.cpu
                doubt = earlier.doubt if earlier and is_same else None
                kept = {key: value for key, value in metadata.items() if key != "managedFields"}
                self._own[name] = _Stored(profile.spec, kept, _time_of(annotations, now), doubt)
            else:
                self._users.add(name)
                self._unwritten.pop(name, None)

    def remove_stored(self, name: NamespacedName) -> None:
        with self._lock:
            self._own.pop(name, None)
            self._users.discard(name)
            self._unwritten.pop(name, None)

    def observe(self, node_name: str, load: NodeLoadSpec) -> None:
        """Take in what a node's agent has measured of the pods that are bound to that node."""
        now = self.clock()
        measured = [each for each in load.pods if each.alone]
        if not measured or now - seconds_of(load.observed_at) > FRESH_S:
            return
        with self.scheduler_lock:
            node = self.cache.cluster.nodes.get(node_name)
            pods = {pod.uid: pod for pod in self.cache.cluster.pods_on(node_name).values() if pod.node_name}
        for each in measured:
            pod = pods.get(each.uid)
            if node and pod and pod.fingerprint and each.alone:
                name = NamespacedName(pod.namespace, pod.fingerprint)
                self._compare(name, spec_of(each.alone, pod, node, load), each.alone, now)

    def _compare(self, name: NamespacedName, seen: ProfileSpec, alone: PodAlone, now: float) -> None:
        with self._lock:
            stored = self._own.get(name)
            is_known = stored is not None or name in self._unwritten
            if name in self._users or (alone.is_brief and is_known):
                return
            is_refuted = stored is not None and stored.is_refuted_by(seen, now)
            latest = self._unwritten.get(name) or (stored.spec if stored else None)
            spec = renewed(latest, seen, alone, is_refuted=is_refuted) if latest else seen
            if spec != latest:
                self._unwritten[name] = spec

    def review_use(self) -> None:
        """Note which profiles running pods use, and have those deleted that are too old or too many."""
        now = self.clock()
        with self.scheduler_lock:
            pods = list(self.cache.bound.values())
            expiry_s = self.cache.cluster.settings.profile_expiry_s
        in_use = {pod.profile for pod in pods}
        with self._lock:
            newest_first = sorted(self._own, key=lambda name: (name in in_use, self._own[name].last_used_at))[
                ::-1
            ]
            kept = Counter[str]()
            for name in newest_first:
                unused_s = now - self._own[name].last_used_at
                kept[name.namespace] += 1
                if name in in_use:
                    if unused_s > expiry_s / _USES_NOTED_IN_EXPIRY:
                        self._unwritten[name] = self._unwritten.get(name) or self._own[name].spec
                elif unused_s > expiry_s or kept[name.namespace] > MAX_IN_A_NAMESPACE:
                    self._unwritten.setdefault(name, None)

    def take_writes(self, most: int) -> Iterator[ProfileWrite]:
        """Yield up to so many writes, new profiles first. One that fails is made again at the next report."""
        now = self.clock()
        with self._lock:
            self._not_before = unexpired(self._not_before, now)
            due = sorted(self._unwritten.keys() - self._not_before.keys(), key=self._own.__contains__)
            writes = [self._write(name, self._unwritten.pop(name), now) for name in due[:most]]
            self._not_before |= {write.name: now + _RETRY_S for write in writes}
        yield from writes

    def forget_unwritten(self) -> None:
        """Drop what a replica that only stands by has collected, since the leader writes the same."""
        with self._lock:
            self._unwritten.clear()

    def _write(self, name: NamespacedName, spec: ProfileSpec | None, now: float) -> ProfileWrite:
        stored = self._own.get(name)
        metadata = stored.metadata if stored else {"name": name.name, "namespace": name.namespace}
        version = str(version_of({"metadata": metadata})) if stored else None
        if spec is None:
            return ProfileWrite(name, version, None)
        annotations = part_of(metadata, "annotations") | {DIGEST: _digest(spec), LAST_USED: timestamp(now)}
        body = profile_named(name.name, spec).to_dict() | {
            "metadata": metadata | {"annotations": annotations}
        }
        return ProfileWrite(name, version, body)


def _digest(spec: ProfileSpec) -> str:
    """Return a hash of the spec that later versions, which may know more fields, must work out alike."""
    text = json.dumps(spec.model_dump(mode="json", exclude_defaults=True), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _time_of(annotations: Json, now: float) -> float:
    try:
        return min(now, seconds_of(datetime.fromisoformat(str(annotations.get(LAST_USED)))))
    except ValueError:
        return now
