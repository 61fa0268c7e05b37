"""Serve the REST routes, which answer dry runs and predictions."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Annotated

from anyio import CapacityLimiter, move_on_after, to_thread
from fastapi import FastAPI, HTTPException, Request, Response
from pydantic import Field, ValidatorFunctionWrapHandler, WrapValidator

from rlsched.common.api.job_profile import JobProfile
from rlsched.common.api.resource import API_VERSION
from rlsched.common.errors import InputError
from rlsched.common.files.documents import Json, parse_documents
from rlsched.common.files.parsing import parse_values
from rlsched.common.files.schema import ClosedSchema
from rlsched.common.objects.quantity import Quantity
from rlsched.predictor.model import MAX_CPUS, MAX_JOBS, MAX_THREADS_PER_CORE
from rlsched.predictor.report import NamedProfile, PredictedJob, memory_needed_bytes, predict_jobs

from ..core.scheduler import Scheduler
from ..dry_run import place_documents
from ..placement.explain import Placement
from .access import Access
from .backend import Backend
from .bodies import BODY, EXAMPLE_POD, Refusal, openapi_request_body, read_body
from .metrics import Metrics

# REST shares its process with the extender. These limits bound the memory and time that REST can take.
MAX_REST_BYTES = 16 * 2**20
MAX_REST_VALUES = 250_000
MAX_REST_CALLS = 16  # admitted at once; those that no worker has taken wait
MAX_UPLOAD_S = 30.0
MAX_DRY_RUN_S = 60.0
_WORKER_THREADS = 2
_MAX_WARNINGS = 10
_EXAMPLE_PROFILE = {
    "apiVersion": API_VERSION,
    "kind": "JobProfile",
    "metadata": {"name": "ppo"},
    "spec": {
        "basis": "estimated",
        "stepsPerS": 1000,
        "cpu": {"cores": 1, "queueWaitCores": 0},
        "threads": {"busy": 1, "largestPool": 1, "busyProcesses": 1},
        "memory": {"peakBytes": 2**30},
        "machine": {"cpus": 2, "cpuModel": "", "memoryBytes": 2**33, "architecture": "x86_64", "kernel": ""},
        "estimation": {"lowStepsPerS": 500, "highStepsPerS": 2000},
    },
}
_EXAMPLE_PREDICTION = {"profiles": [_EXAMPLE_PROFILE] * 3, "cpus": 2}


def _name_or_profile(value: object, parse_profile: ValidatorFunctionWrapHandler) -> object:
    """Take a text as a name. Anything else must be a profile, so that an error names only its own field."""
    return value if isinstance(value, str) else parse_profile(value)


_ProfileOrName = Annotated[
    JobProfile, WrapValidator(_name_or_profile, json_schema_input_type=JobProfile | str)
]


class PredictionRequest(ClosedSchema):
    """A PredictionRequest asks how fast these jobs would run together on a node with this many CPUs.

    Each is a whole JobProfile, or the name of a stored one: NAMESPACE/NAME, or NAME in `default`.
    """

    profiles: Annotated[list[_ProfileOrName], Field(min_length=1, max_length=MAX_JOBS)]
    cpus: Annotated[float, Field(gt=0, le=MAX_CPUS, strict=True)]
    threads_per_core: Annotated[float, Field(ge=1, le=MAX_THREADS_PER_CORE, strict=True)] | None = None
    memory: Quantity | None = None


@dataclass
class Predictions:
    """Predictions is the reply to a PredictionRequest, with one entry for each profile."""

    jobs: list[PredictedJob]
    memory_bytes: int  # that they need together
    fits_in_memory: bool | None


@dataclass
class Placements:
    """Placements is the reply to a dry run, with one entry for each pod."""

    placements: list[Placement]


Warn = Callable[[str], None]
Handler = Callable[[bytes, Warn], Predictions | Placements]  # computes the reply to a request's body


class _WorkerPool:
    """A _WorkerPool admits a limited number of calls, and runs their handlers off the event loop."""

    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self._workers = CapacityLimiter(_WORKER_THREADS)
        self._admitted = 0

    async def answer(self, route: str, request: Request, handler: Handler) -> Response:
        if self._admitted >= MAX_REST_CALLS:
            cause = f"more than the limit of {MAX_REST_CALLS} calls at once"
            raise HTTPException(429, cause, {"Retry-After": "1"})
        self._admitted += 1
        try:
            with self._metrics.request_seconds.labels(route).time():
                body = await _read_body_in_time(request)
                return await to_thread.run_sync(_respond, body, handler, limiter=self._workers)
        finally:
            self._admitted -= 1


async def _read_body_in_time(request: Request) -> bytes:
    with move_on_after(MAX_UPLOAD_S):
        return await read_body(request, MAX_REST_BYTES)
    raise HTTPException(408, f"{BODY}: took longer than the limit of {MAX_UPLOAD_S:g} s to arrive")


def _respond(body: bytes, handler: Handler) -> Response:
    warnings: list[str] = []
    try:
        reply = asdict(handler(body, warnings.append))
        status = 200
    except InputError as error:
        reply = {"detail": str(error)}
        status = 422
    response = Response(json.dumps(reply), status, media_type="application/json")
    for warning in warnings[:_MAX_WARNINGS]:  # in the form that the Kubernetes API uses
        response.headers.append("Warning", f"299 - {json.dumps(warning[:400])}")
    return response


def _resolve(given: JobProfile | str, index: int, scheduler: Scheduler) -> NamedProfile:
    if isinstance(given, JobProfile):
        return NamedProfile.of(given)
    reference = given if "/" in given else f"default/{given}"
    stored = scheduler.find_profile(reference)
    if stored is None:
        raise InputError(f"{BODY}: profiles[{index}]: no usable JobProfile is stored as {reference[:320]!r}")
    return NamedProfile(given, stored)


def add_rest(app: FastAPI, scheduler: Scheduler, backend: Backend, metrics: Metrics, access: Access) -> None:
    """Add /v1/placements and /v1/predictions. Call this after every other route has been added."""
    pool = _WorkerPool(metrics)
    refusals: dict[int | str, Json] = {
        status: {"model": Refusal} for status in (400, 401, 403, 408, 413, 422, 429, 503)
    }

    @app.post(
        "/v1/placements",
        tags=["REST"],
        response_model=Placements,
        responses=refusals,
        openapi_extra=openapi_request_body({"type": "object", "required": ["kind"]}, EXAMPLE_POD),
    )
    async def placements(request: Request) -> Response:
        """Say where a Pod, a Job, a RayJob or a List, in JSON or YAML, would go. Nothing is bound or held."""
        access.check(request)
        if cause := backend.why_not_ready():
            raise HTTPException(503, cause)

        def place(body: bytes, warn: Warn) -> Placements:
            documents = parse_documents(body, BODY, MAX_REST_VALUES)
            cluster = scheduler.snapshot()
            return Placements(place_documents(documents, cluster, scheduler.predictor, warn, MAX_DRY_RUN_S))

        return await pool.answer("placements", request, place)

    @app.post(
        "/v1/predictions",
        tags=["REST"],
        response_model=Predictions,
        responses=refusals,
        openapi_extra=openapi_request_body(
            {"$ref": "#/components/schemas/PredictionRequest"}, _EXAMPLE_PREDICTION
        ),
    )
    async def predictions(request: Request) -> Response:
        """Predict the speeds of these jobs when they share one node, with equal requests."""
        access.check(request)

        def predict(body: bytes, warn: Warn) -> Predictions:
            values = parse_values(body, BODY, MAX_REST_VALUES)
            failures_before = scheduler.predictor.failures
            query = PredictionRequest.parse(values[0] if len(values) == 1 else values, BODY)
            profiles = [_resolve(each, index, scheduler) for index, each in enumerate(query.profiles)]
            jobs = predict_jobs(profiles, query.cpus, query.threads_per_core, scheduler.predictor)
            if scheduler.predictor.failures > failures_before:
                warn("the model failed, so these figures assume fair sharing")
            needed_bytes = memory_needed_bytes(profiles)
            return Predictions(
                jobs, needed_bytes, None if query.memory is None else needed_bytes <= query.memory
            )

        return await pool.answer("predictions", request, predict)

    # This must come last: FastAPI builds its document once, from the routes that it has by then.
    schema = PredictionRequest.model_json_schema(ref_template="#/components/schemas/{model}")
    definitions = schema.pop("$defs")
    app.openapi()["components"]["schemas"] |= definitions | {"PredictionRequest": schema}
