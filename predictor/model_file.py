"""A model's file: XGBoost's own format, with metadata inside it, so that it is replaced in one step."""

import json
from pathlib import Path
from typing import Literal, TypeVar

import xgboost

from rlsched.profiler.errors import InputError
from rlsched.profiler.files.schema import ClosedSchema

FORMAT_VERSION = 1
DATA = Path(__file__).parent / "data"
_METADATA_KEY = "rlsched"


class Versioned(ClosedSchema):
    version: Literal[1] = 1
    features: tuple[str, ...]


M = TypeVar("M", bound=Versioned)


def decode(data: bytes, schema: type[M], features: tuple[str, ...], where: str) -> tuple[xgboost.Booster, M]:
    booster = xgboost.Booster()
    try:
        if not data.startswith(b"{") or not data.endswith(b"}"):  # XGBoost's reader can abort on the rest
            raise ValueError
        booster.load_model(bytearray(data))
        stored = json.loads(booster.attr(_METADATA_KEY) or "")
        version = stored["version"]
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{where}: not a model that `rlsched train` wrote, or a damaged one") from None
    if version != FORMAT_VERSION:
        raise InputError(
            f"{where}: model format {version!r} needs a newer rlsched; this one reads {FORMAT_VERSION}"
        )
    if stored.get("features") != list(features) or booster.num_features() != len(features):
        raise InputError(f"{where}: a model of another kind: its features should be {', '.join(features)}")
    metadata = schema.parse(stored, where)
    booster.set_param({"nthread": 1})  # a pool of its own would spin beside the jobs that it places
    return booster, metadata


def encode(booster: xgboost.Booster, metadata: Versioned, form: Literal["ubj", "json"] = "ubj") -> bytes:
    copy = booster.copy()
    copy.set_attr(**{_METADATA_KEY: json.dumps(metadata.to_dict())})
    return bytes(copy.save_raw(form))
