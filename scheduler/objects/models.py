"""The AdoptedModel: the model that every replica uses. Its CRD in `manifests/` states the same schema."""

import base64
import zlib
from typing import TYPE_CHECKING

from rlsched.profiler.errors import InputError
from rlsched.profiler.files.documents import Json
from rlsched.profiler.files.schema import Schema

if TYPE_CHECKING:
    from rlsched.predictor.model import Model

MODELS_PATH, MODEL_NAME = "/apis/rlsched.io/v1/adoptedmodels", "rlsched"
MAX_MODEL_CHARACTERS = 1_000_000  # etcd takes 1.5 MiB in one request
_MAX_UNPACKED_BYTES = 64 * 2**20


class AdoptedModelSpec(Schema):
    data: str  # a model file, compressed with zlib, in base64
    reason: str = ""


class AdoptedModel(Schema):
    spec: AdoptedModelSpec


def to_object(model: "Model", reason: str) -> Json:
    from rlsched.predictor.model import encode_model

    data = base64.b64encode(zlib.compress(encode_model(model), 9)).decode()
    if len(data) > MAX_MODEL_CHARACTERS:
        raise InputError(
            f"the model is too large to adopt: {len(data):,} characters, where the limit is"
            f" {MAX_MODEL_CHARACTERS:,}. Write it with -o, and give it to `serve --model`"
        )
    spec = AdoptedModelSpec(data=data, reason=reason).to_dict()
    return {
        "apiVersion": "rlsched.io/v1",
        "kind": "AdoptedModel",
        "metadata": {"name": MODEL_NAME},
        "spec": spec,
    }


def parse_model(body: object, where: str) -> "Model":
    from rlsched.predictor.model import decode_model

    try:
        packed = base64.b64decode(AdoptedModel.parse(body, where).spec.data)
        data = zlib.decompressobj().decompress(packed, _MAX_UNPACKED_BYTES)
    except InputError:
        raise
    except (ValueError, zlib.error):
        raise InputError(f"{where}: spec.data: not a model that `rlsched train --adopt` wrote") from None
    return decode_model(data, where)
