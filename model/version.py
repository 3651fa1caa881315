"""A model and a snapshot as bytes, in safetensors. Nothing here can run code when it is loaded."""

import json
from dataclasses import asdict

import numpy as np
import safetensors.numpy
import torch

from model.clock import Clock
from model.config import Config
from model.errors import check_format
from model.events import Array
from model.features import FeatureEncoder
from model.predictor import Predictor, Question
from model.state.table import record_type

FORMAT = 1


def _pack(arrays: dict[str, Array], about: dict[str, object]) -> bytes:
    header = np.frombuffer(json.dumps({"format": FORMAT, **about}).encode(), np.uint8)
    return safetensors.numpy.save({**arrays, "about": header})


def dump_model(predictor: Predictor, through: int) -> bytes:
    """`through` is the time of the newest event that the weights learned from."""
    parts = {name: getattr(predictor, name) for name in ("config", "clock", "features", "question")}
    weights = {name: part.cpu().contiguous().numpy() for name, part in predictor.state_dict().items()}
    return _pack(
        weights,
        {
            "through": through,
            "no_classifier": predictor.no_classifier,
            **{name: part and asdict(part) for name, part in parts.items()},
        },
    )


def load_model(data: bytes) -> tuple[Predictor, int]:
    arrays = safetensors.numpy.load(data)
    about = json.loads(arrays.pop("about").tobytes())
    check_format("this model", about["format"], FORMAT)
    config, clock, features = Config(**about["config"]), Clock(**about["clock"]), FeatureEncoder(**about["features"])
    predictor = Predictor(
        config, clock, features, arrays["nodes"], arrays["destinations"], len(arrays["memory.vectors"]) - 1
    )
    predictor.no_classifier = about["no_classifier"]
    if about["question"]:
        predictor.add_classifier(Question(**about["question"]))
    predictor.load_state_dict({name: torch.from_numpy(array) for name, array in arrays.items()})
    return predictor.eval(), about["through"]


def dump_records(records: Array) -> bytes:
    return _pack({"records": np.frombuffer(records, np.uint8)}, {"state_size": records.dtype["state"].shape[0]})


def load_records(data: bytes) -> Array:
    arrays = safetensors.numpy.load(data)
    about = json.loads(arrays["about"].tobytes())
    check_format("this snapshot", about["format"], FORMAT)
    return arrays["records"].view(record_type(about["state_size"]))
