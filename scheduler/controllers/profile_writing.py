"""Store and delete automatic profiles, at a bounded rate."""

import logging

from prometheus_client import Counter

from rlsched.common.api.job_profile import JobProfile
from rlsched.common.kube.client import ApiError, KubeClient

from ..core.automatic_profiles import AutomaticProfiles, ProfileWrite

WRITES_AT_A_TIME = 2  # and that once a second
_log = logging.getLogger(__name__)


def write_profiles(api: KubeClient, profiles: AutomaticProfiles, writes: Counter) -> None:
    """Make the next few writes."""
    for write in profiles.take_writes(WRITES_AT_A_TIME):
        try:
            writes.labels(_send(api, write)).inc()
        except ApiError as error:
            writes.labels("error").inc()
            if error.status != 409:  # Someone else has just written it, and the watch will show that.
                _log.warning("the JobProfile %s/%s cannot be written: %s", *write.name, error)


def _send(api: KubeClient, write: ProfileWrite) -> str:
    collection = JobProfile.resource.path_in(write.name.namespace)
    path = f"{collection}/{write.name.name}"
    if write.body is None:
        api.call("DELETE", path, {"preconditions": {"resourceVersion": write.resource_version}})
        return "deleted"
    if write.resource_version is None:
        api.call("POST", collection, write.body)
        return "created"
    api.call("PUT", path, write.body)
    return "renewed"
