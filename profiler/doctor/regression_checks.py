"""Check whether a job has become slower than an earlier profile of it."""

from collections.abc import Mapping

from rlsched.common.api.job_profile import Gpu, JobProfile, Machine, Training

from .examination import Examination
from .finding import Finding

_REGRESSED_BELOW = 0.75  # of the profile's speed; machines drift by a sixth or so
_TRAINING_RESULTS = ("steps", "reward")  # these differ between runs, and are not settings


def regression(exam: Examination, earlier: JobProfile) -> Finding | None:
    """Report a job that is much slower than its earlier profile, with all that differs between the two."""
    spec = earlier.spec
    if spec.steps_per_s is None or exam.steps_per_s is None:
        return None
    if exam.steps_per_s > _REGRESSED_BELOW * spec.steps_per_s:
        return None
    evidence = (
        f"It makes {exam.steps_per_s:,.4g} steps a second, where the profile {earlier.name} has"
        f" {spec.steps_per_s:,.4g}."
    )
    changes = _changed_versions(exam, earlier) + _changed_settings(exam, earlier)
    if changes:
        evidence += f" What differs: {'; '.join(changes)}."
        remedy = "Undo those changes one at a time, and pin what brings the speed back."
    else:
        evidence += " No version or setting that can be seen differs."
        remedy = "Compare the job's own code, its flags and its machine with those that were profiled."
    if image := (spec.software or {}).get("image"):
        evidence += f" That profile was taken in the image {image}."
    return Finding("regression", evidence, remedy, spec.steps_per_s / exam.steps_per_s)


def _changed_versions(exam: Examination, earlier: JobProfile) -> list[str]:
    versions = dict(earlier.spec.software or {})
    versions.pop("image", None)  # a running process does not show its image
    return _differences(versions, exam.software) if versions else []


def _changed_settings(exam: Examination, earlier: JobProfile) -> list[str]:
    spec = earlier.spec
    then = _settings(
        spec.threads.environment, spec.threads.largest_pool, spec.training, spec.machine, spec.gpu
    )
    largest_pool = max(exam.usage.busy_threads())
    now = _settings(exam.thread_settings, largest_pool, exam.training, exam.machine, exam.gpu)
    return _differences(then, now)


def _settings(
    thread_settings: Mapping[str, str],
    largest_pool: int,
    training: Training | None,
    machine: Machine,
    gpu: Gpu | None,
) -> dict[str, object]:
    """Return all that is compared between two runs, by the name under which it is shown."""
    training_fields = training.to_dict() if training else {}
    return {
        **thread_settings,
        **{name: value for name, value in training_fields.items() if name not in _TRAINING_RESULTS},
        "busy threads in a process": largest_pool,
        "CPU": machine.cpu_model,
        "CPUs": machine.cpus,
        "kernel": machine.kernel,
        "GPU": gpu.model if gpu else None,
    }


def _differences(then: Mapping[str, object], now: Mapping[str, object]) -> list[str]:
    return [
        f"{name} {_show(then.get(name))} -> {_show(now.get(name))}"
        for name in sorted(then.keys() | now.keys())
        if then.get(name) != now.get(name)
    ]


def _show(value: object) -> str:
    return "absent" if value is None else str(value)
