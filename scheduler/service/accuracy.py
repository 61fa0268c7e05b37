"""Compare the model in use with what the agents observe."""

from prometheus_client import Histogram

from rlsched.common.api.observation_log import ObservationLogSpec
from rlsched.common.formatting import timestamp
from rlsched.predictor.measured.observed import prediction_errors

from ..core.scheduler import Scheduler


class AccuracyRecorder:
    """An AccuracyRecorder adds the model's error on each new observation to a histogram.

    Each observation counts once. Those taken before the service started are ignored, since another model may
    have been in use then.
    """

    def __init__(self, scheduler: Scheduler, errors: Histogram) -> None:
        self._scheduler = scheduler
        self._errors = errors
        self._started_at = timestamp()
        self._recorded_until: dict[str, str] = {}  # the timestamp of each node's latest observation

    def record(self, node: str, log: ObservationLogSpec | None) -> None:
        """Record the errors on what is new in a node's ObservationLog. None means that it was deleted."""
        since = self._recorded_until.pop(node, self._started_at)
        if log is None:
            return
        latest = max([since, *(observation.taken_at for observation in log.observations)])
        self._recorded_until[node] = latest
        if latest == since:
            return
        scheduler = self._scheduler
        for error in prediction_errors([log], scheduler.find_profile, scheduler.predictor, since):
            self._errors.observe(error)
