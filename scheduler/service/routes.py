"""The FastAPI application."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass
from importlib.metadata import version
from typing import Annotated, TypeVar

from anyio import CapacityLimiter, to_thread
from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import Field

from rlsched.predictor.model import MAX_CPUS, Model
from rlsched.predictor.report import PredictedJob, predict_jobs
from rlsched.profiler.errors import InputError
from rlsched.profiler.files import Json, parse_documents
from rlsched.profiler.job_profile import JobProfile
from rlsched.profiler.schema import ClosedSchema, Schema

from ..dry_run import place_documents
from ..ledger import Ledger
from ..objects.workloads import passed_over
from ..placement.explain import Placement
from .backend import Backend
from .extender import Extender
from .messages import BindingArgs, ExtenderArgs, PreemptionArgs
from .metrics import Metrics

MAX_REST_BYTES = 16 * 2**20
MAX_EXTENDER_BYTES = 256 * 2**20  # without `nodeCacheCapable`, a request holds every node whole
_BODY = "request body"
Message = TypeVar("Message", bound=Schema)


class PredictionRequest(ClosedSchema):
    profiles: Annotated[list[JobProfile], Field(min_length=1, max_length=1000)]
    cpus: Annotated[float, Field(gt=0, le=MAX_CPUS, strict=True)]


@dataclass
class Predictions:
    jobs: list[PredictedJob]


@dataclass
class Placements:
    placements: list[Placement]


@dataclass
class Refusal:
    detail: str


def create_app(ledger: Ledger, backend: Backend, model: Model | None) -> FastAPI:
    app = FastAPI(title="rlsched", version=version("rlsched"), redoc_url=None)
    metrics = Metrics(ledger, lambda: backend.why_not_ready() is None)
    _add_extender(app, Extender(ledger, backend, metrics), metrics)
    _add_rest(app, ledger, backend, model, metrics)

    @app.get("/healthz", tags=["operations"], response_class=PlainTextResponse)
    async def health() -> str:
        """The process answers."""
        return "ok"

    @app.get("/readyz", tags=["operations"], response_class=PlainTextResponse, responses={503: {}})
    async def readiness() -> PlainTextResponse:
        """The cache is in step with the cluster."""
        cause = backend.why_not_ready()
        return PlainTextResponse(cause or "ok", 503 if cause else 200)

    @app.get("/metrics", tags=["operations"], response_class=PlainTextResponse)
    def prometheus_metrics() -> Response:
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    # FastAPI does not know the bodies' schemas: we parse them, for limits and messages that name the field.
    schema = PredictionRequest.model_json_schema(ref_template="#/components/schemas/{model}")
    app.openapi()["components"]["schemas"] |= schema.pop("$defs") | {"PredictionRequest": schema}
    return app


def _add_extender(app: FastAPI, extender: Extender, metrics: Metrics) -> None:
    def add(verb: str, message: type[Message], answer: Callable[[Message], object], threads: int) -> None:
        # Each verb has threads of its own, so that binds waiting on the API server never delay a filter.
        limiter = CapacityLimiter(threads)

        def respond(body: bytes) -> Response:
            try:
                return JSONResponse(answer(message.parse(_decode(body), _BODY)))
            except InputError as error:
                # kube-scheduler reads only the body of a 200, and only two replies have this field.
                return JSONResponse(
                    {"Error": f"rlsched: {error}"}, 200 if verb in ("filter", "bind") else 400
                )

        async def handle(request: Request) -> Response:
            with metrics.request_seconds.labels(verb).time():
                return await to_thread.run_sync(
                    respond, await _read(request, MAX_EXTENDER_BYTES), limiter=limiter
                )

        app.post(f"/extender/{verb}", name=verb, tags=["extender"], openapi_extra=_takes({"type": "object"}))(
            handle
        )

    add("filter", ExtenderArgs, extender.filter, threads=1)
    add("prioritize", ExtenderArgs, extender.prioritize, threads=1)
    add("bind", BindingArgs, extender.bind, threads=32)
    add("preempt", PreemptionArgs, extender.preempt, threads=1)


def _add_rest(app: FastAPI, ledger: Ledger, backend: Backend, model: Model | None, metrics: Metrics) -> None:
    limiter = CapacityLimiter(2)
    refusals: dict[int | str, Json] = {status: {"model": Refusal} for status in (413, 422)}

    async def serve(
        route: str, request: Request, work: Callable[[bytes], Predictions | Placements]
    ) -> Response:
        with metrics.request_seconds.labels(route).time():
            body = await _read(request, MAX_REST_BYTES)
            try:
                text = await to_thread.run_sync(lambda: json.dumps(asdict(work(body))), limiter=limiter)
            except InputError as error:
                return Response(json.dumps({"detail": str(error)}), 422, media_type="application/json")
            return Response(text, media_type="application/json")

    @app.post(
        "/v1/placements",
        tags=["REST"],
        response_model=Placements,
        responses=refusals | {503: {"model": Refusal}},
        openapi_extra=_takes({"type": "object", "required": ["kind"]}),
    )
    async def placements(request: Request) -> Response:
        """A dry run for a Pod, Job, Deployment or List, in JSON or YAML. Nothing is bound or held."""
        if cause := backend.why_not_ready():
            raise HTTPException(503, cause)

        warnings: list[str] = []

        def work(body: bytes) -> Placements:
            documents = parse_documents(body, _BODY)
            warnings.extend(passed_over(documents))
            return Placements(place_documents(documents, ledger.snapshot(), ledger.predictor))

        response = await serve("placements", request, work)
        for warning in warnings:  # as the Kubernetes API gives them
            response.headers.append("Warning", f'299 - "{warning}"')
        return response

    @app.post(
        "/v1/predictions",
        tags=["REST"],
        response_model=Predictions,
        responses=refusals,
        openapi_extra=_takes({"$ref": "#/components/schemas/PredictionRequest"}),
    )
    async def predictions(request: Request) -> Response:
        """These jobs on one node, with equal requests."""

        def work(body: bytes) -> Predictions:
            asked = PredictionRequest.parse(_decode(body), _BODY)
            return Predictions(predict_jobs(asked.profiles, asked.cpus, model))

        return await serve("predictions", request, work)


def _takes(schema: Json) -> Json:
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}


async def _read(request: Request, limit_bytes: int) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit_bytes:
            raise HTTPException(413, f"{_BODY}: larger than the limit of {limit_bytes // 2**20} MiB")
    return bytes(body)


def _decode(body: bytes) -> object:
    try:
        return json.loads(body)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{_BODY}: not valid JSON: {error}") from None
