"""The baselines: FastAPI handlers that do nothing, as cheaply as we know how."""

import sys

import orjson
import uvicorn
from fastapi import FastAPI, Request, Response

from rlsched.scheduler.service.messages import ExtenderArgs

app = FastAPI()


def _answer(value: object) -> Response:
    return Response(orjson.dumps(value), media_type="application/json")


@app.get("/readyz")
async def ready() -> Response:
    return Response()


@app.post("/extender/filter")
async def pass_all(request: Request) -> Response:
    return _answer({"NodeNames": orjson.loads(await request.body())["NodeNames"]})


@app.post("/extender/prioritize")
async def score_none(request: Request) -> Response:
    await request.body()
    return _answer([])


@app.post("/parse")
async def only_parse(request: Request) -> Response:
    ExtenderArgs.parse(orjson.loads(await request.body()), "the request")
    return _answer({})


if __name__ == "__main__":
    uvicorn.run(app, port=int(sys.argv[1]), access_log=False, timeout_keep_alive=120)
