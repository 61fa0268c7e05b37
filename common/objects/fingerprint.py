"""Work out a pod's fingerprint, which names the profile that rlsched makes for all pods like it.

It is a hash of all that may affect the job's speed, so a setting that is not known here counts as one.
Stored profiles are found by it. A change to it loses nothing, but makes every cluster measure its jobs anew.
"""

import hashlib
import json
import re
from functools import lru_cache

from ..command_lines import is_irrelevant, masked, without_secrets, words_of
from .membership import RAY_CLUSTER, Membership
from .resources import declared_requests, limit_cores
from .schemas import PodObject
from .values import is_gpu

AUTOMATIC_PREFIX = "auto-"
# A number under such a name changes what a job learns, or is a member's place in its gang.
_HARMLESS_NUMBER = re.compile(
    r"((?:^|[-_. +])(?:lr|learning[-_]?rate|gamma|discount|(?:gae[-_])?lambda|tau|eps(?:ilon)?"
    r"|weight[-_]decay|(?:ent|entropy|vf|value|clip|kl)[-_](?:coef+|range|param)|max[-_]grad[-_]norm"
    r"|(?:node|local|global)[-_]rank|completion[-_]index|port)|(?:^|--)rank)[= ]-?[\d.]+(?:e[-+]?\d+)?(?!\S)",
    re.IGNORECASE,
)
_HARMLESS_TEXT = re.compile(r"(?:^|[-_.])(?:addr(?:ess)?|endpoint)$|^WANDB_", re.IGNORECASE)
_NAMES_THE_DATA = re.compile(r"train[-_.]?(?:file|path)$", re.IGNORECASE)
_MAX_READ_CHARACTERS = 8192  # The rest of a longer command counts as it is, since reading takes time.


def fingerprint_of(pod: PodObject, membership: Membership) -> str:
    """Return the name of the pod's automatic profile. Only its first container's variables count."""
    job = pod.spec.containers[0]
    variables = sorted(f"{each.name}={each.value or _as_json(each.value_from)}" for each in job.env)
    gpus = {name: str(amount) for name, amount in declared_requests(job.resources).items() if is_gpu(name)}
    config_maps = [volume["configMap"] for volume in pod.spec.volumes if "configMap" in volume]
    parts = (
        [(each.image, _relevant(" ".join([*each.command, *each.args]))) for each in pod.spec.containers],
        [_relevant(variable) for variable in variables],
        job.env_from,
        config_maps,
        job.working_dir,
        limit_cores(pod.spec),
        gpus,
        membership.role,
        membership.task,
        pod.metadata.labels.get(RAY_CLUSTER),  # Ray's pods have the same command, whatever they are to run.
    )
    return AUTOMATIC_PREFIX + hashlib.sha256(_as_json(parts).encode()).hexdigest()[:16]


def _relevant(line: str) -> str:
    return _masked_line(line[:_MAX_READ_CHARACTERS]) + line[_MAX_READ_CHARACTERS:]


@lru_cache(maxsize=1024)
def _masked_line(line: str) -> str:
    words = masked(words_of([without_secrets(line)]), _is_masked)
    return _HARMLESS_NUMBER.sub(r"\1=*", " ".join(words))


def _is_masked(setting: str) -> bool:
    if _NAMES_THE_DATA.search(setting[-100:]):
        return False
    return is_irrelevant(setting) or bool(_HARMLESS_TEXT.search(setting[-100:]))


def _as_json(value: object) -> str:
    return json.dumps(value, sort_keys=True, default=str)
