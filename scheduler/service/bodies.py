"""Read requests' bodies. We parse them ourselves, for limits and for messages that name the field."""

import orjson
from fastapi import HTTPException, Request

from rlsched.profiler.errors import InputError
from rlsched.profiler.files.documents import Json

BODY = "request body"


async def read_body(request: Request, limit_bytes: int) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit_bytes:
            raise HTTPException(413, f"{BODY}: larger than the limit of {limit_bytes // 2**20} MiB")
    return bytes(body)


def decode(body: bytes) -> object:
    try:
        return orjson.loads(body)
    except ValueError as error:
        raise InputError(f"{BODY}: not valid JSON: {error}") from None


def takes(schema: Json) -> Json:
    """For the OpenAPI document."""
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}
