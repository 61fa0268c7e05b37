"""The REST routes: dry runs and predictions."""

import json
import secrets
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated

from anyio import CapacityLimiter, to_thread
from fastapi import FastAPI, HTTPException, Request, Response
from pydantic import Field

from rlsched.predictor.model import MAX_CPUS
from rlsched.predictor.report import PredictedJob, predict_jobs
from rlsched.profiler.errors import InputError
from rlsched.profiler.files.disk import read_bytes
from rlsched.profiler.files.documents import Json, parse_documents
from rlsched.profiler.files.schema import ClosedSchema
from rlsched.profiler.job_profile import JobProfile

from ..booking.ledger import Ledger
from ..dry_run import place_documents
from ..objects.workloads import passed_over
from ..placement.explain import Placement
from .backend import Backend
from .bodies import BODY, decode, read_body, takes
from .metrics import Metrics

MAX_REST_BYTES = 16 * 2**20
_SHORTEST_TOKEN = 16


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


@dataclass(frozen=True)
class Access:
    """Who may call REST. The token's file is read for each call, so a new token needs no restart."""

    on_loopback: bool = True
    token_file: Path | None = None

    def token(self) -> bytes | None:
        if self.token_file is None:
            return None
        token = read_bytes(self.token_file).removeprefix(b"\xef\xbb\xbf").strip()
        if len(token) < _SHORTEST_TOKEN or not all(33 <= byte < 127 for byte in token):
            raise InputError(
                f"{self.token_file}: expected one token of at least {_SHORTEST_TOKEN} printable characters"
            )
        return token

    def check(self, request: Request) -> None:
        try:
            token = self.token()
        except InputError:
            raise HTTPException(503, "the service cannot read its token") from None
        if token is None and not self.on_loopback:
            raise HTTPException(403, "away from loopback, REST is off until the service has a --token-file")
        scheme, _, given = request.headers.get("Authorization", "").partition(" ")
        if token and not (
            scheme.lower() == "bearer" and secrets.compare_digest(given.strip().encode(), token)
        ):
            raise HTTPException(401, "a bearer token is missing or wrong", {"WWW-Authenticate": "Bearer"})


def add_rest(app: FastAPI, ledger: Ledger, backend: Backend, metrics: Metrics, access: Access) -> None:
    limiter = CapacityLimiter(2)
    refusals: dict[int | str, Json] = {status: {"model": Refusal} for status in (401, 403, 413, 422, 503)}

    async def serve(
        route: str, request: Request, work: Callable[[bytes, list[str]], Predictions | Placements]
    ) -> Response:
        with metrics.request_seconds.labels(route).time():
            body, warnings = await read_body(request, MAX_REST_BYTES), list[str]()
            try:
                text = await to_thread.run_sync(
                    lambda: json.dumps(asdict(work(body, warnings))), limiter=limiter
                )
            except InputError as error:
                return Response(json.dumps({"detail": str(error)}), 422, media_type="application/json")
            response = Response(text, media_type="application/json")
            for warning in warnings:  # as the Kubernetes API gives them
                response.headers.append("Warning", f'299 - "{warning}"')
            return response

    @app.post(
        "/v1/placements",
        tags=["REST"],
        response_model=Placements,
        responses=refusals,
        openapi_extra=takes({"type": "object", "required": ["kind"]}),
    )
    async def placements(request: Request) -> Response:
        """A dry run for a Pod, a Job, a RayJob or a List, in JSON or YAML. Nothing is bound or held."""
        access.check(request)
        if cause := backend.why_not_ready():
            raise HTTPException(503, cause)

        def work(body: bytes, warnings: list[str]) -> Placements:
            documents = parse_documents(body, BODY)
            warnings += passed_over(documents)
            return Placements(place_documents(documents, ledger.snapshot(), ledger.predictor))

        return await serve("placements", request, work)

    @app.post(
        "/v1/predictions",
        tags=["REST"],
        response_model=Predictions,
        responses=refusals,
        openapi_extra=takes({"$ref": "#/components/schemas/PredictionRequest"}),
    )
    async def predictions(request: Request) -> Response:
        """These jobs on one node, with equal requests."""
        access.check(request)

        def work(body: bytes, warnings: list[str]) -> Predictions:
            asked, failures = PredictionRequest.parse(decode(body), BODY), ledger.predictor.failures
            jobs = predict_jobs(asked.profiles, asked.cpus, ledger.predictor)
            if ledger.predictor.failures > failures:
                warnings.append("the model failed, so these figures assume fair sharing")
            return Predictions(jobs)

        return await serve("predictions", request, work)

    # It must come last: FastAPI builds its document once, from the routes that it has by then.
    schema = PredictionRequest.model_json_schema(ref_template="#/components/schemas/{model}")
    app.openapi()["components"]["schemas"] |= schema.pop("$defs") | {"PredictionRequest": schema}
