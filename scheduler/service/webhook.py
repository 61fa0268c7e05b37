"""Serve the API server's admission calls for new pods. Every pod is allowed, changed or not."""

import base64
import logging

import orjson
from fastapi import FastAPI, HTTPException, Request, Response

from rlsched.common.errors import InputError
from rlsched.common.files.documents import Json
from rlsched.common.objects.raw import part_of

from ..admission import patch_for
from ..core.scheduler import Scheduler
from .bodies import decode_json, read_body
from .metrics import Metrics

MAX_REVIEW_BYTES = 4 * 2**20  # The API server takes no object above 3 MiB.
_log = logging.getLogger(__name__)


def create_webhook_app(scheduler: Scheduler, metrics: Metrics) -> FastAPI:
    """Return an application with the one route of a mutating admission webhook. Any replica may serve it."""
    app = FastAPI(openapi_url=None)

    @app.post("/admit")
    async def admit(request: Request) -> Response:
        try:
            review = decode_json(await read_body(request, MAX_REVIEW_BYTES))
        except InputError as error:
            raise HTTPException(400, str(error)) from None
        asked = part_of(review, "request") if isinstance(review, dict) else {}
        response: Json = {"uid": str(asked.get("uid", "")), "allowed": True}
        try:
            patch = patch_for(part_of(asked, "object"), str(asked.get("namespace")), scheduler.find_profile)
        except InputError as error:
            _log.warning("a new pod is left as it is: %s", error)
            patch = []
        if patch:
            response |= {"patchType": "JSONPatch", "patch": base64.b64encode(orjson.dumps(patch)).decode()}
        metrics.admissions.labels("changed" if patch else "unchanged").inc()
        reply = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
        return Response(orjson.dumps(reply), media_type="application/json")

    return app
