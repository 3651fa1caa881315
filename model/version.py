"""A model and a snapshot as bytes."""

from dataclasses import asdict

import numpy as np
import torch

from model.archive import MODEL_FORMAT, SNAPSHOT_FORMAT, pack, unpack
from model.clock import Clock
from model.config import Config
from model.errors import check_format
from model.events import Array
from model.features import FeatureEncoder
from model.predictor import Predictor, Question
from model.state.table import record_type
from model.upgrade import upgraded

PARTS = ("config", "clock", "features", "question")
FACTS = ("no_classifier", "no_links", "two_sided")


def dump_model(predictor: Predictor, through: int) -> bytes:
    """`through` is the time of the newest event that the weights learned from."""
    parts = {name: (part := getattr(predictor, name)) and asdict(part) for name in PARTS}
    facts = {name: getattr(predictor, name) for name in FACTS}
    weights = {name: part.cpu().contiguous().numpy() for name, part in predictor.state_dict().items()}
    return pack(weights, {"format": MODEL_FORMAT, "through": through, **facts, **parts})


def load_model(data: bytes) -> tuple[Predictor, int]:
    arrays, about = unpack(data)
    about = upgraded(about)
    config, clock, features = Config(**about["config"]), Clock(**about["clock"]), FeatureEncoder(**about["features"])
    predictor = Predictor(
        config, clock, features, arrays["nodes"], arrays["destinations"], len(arrays["memory.vectors"]) - 1
    )
    for name in FACTS:
        setattr(predictor, name, about[name])
    if about["question"]:
        predictor.add_classifier(Question(**about["question"]))
    predictor.load_state_dict({name: torch.from_numpy(array) for name, array in arrays.items()})
    return predictor.eval(), about["through"]


def dump_records(records: Array) -> bytes:
    about = {"format": SNAPSHOT_FORMAT, "state_size": records.dtype["state"].shape[0]}
    return pack({"records": np.frombuffer(records, np.uint8)}, about)


def load_records(data: bytes) -> Array:
    arrays, about = unpack(data)
    check_format("this snapshot", about["format"], SNAPSHOT_FORMAT)
    return arrays["records"].view(record_type(about["state_size"]))
