"""A model and a snapshot as bytes. Each file describes itself, and so depends on none of today's defaults."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from model.archive import pack, unpack
from model.config import Config, grouped
from model.content.encoder import NO_ENCODER, ContentEncoder
from model.description import ModelDescription
from model.errors import DamagedError, FormatError
from model.events import Array
from model.inputs.layout import InputLayout
from model.predictor import Predictor
from model.state.table import as_bytes, record_type
from model.tasks.classes.trees import Trees
from model.taste.fitted import Taste
from model.upgrade import MODEL_FORMAT, SNAPSHOT_FORMAT, upgraded_model, upgraded_snapshot

BASE_WEIGHTS = Path(__file__).parent / "base" / "weights.safetensors"

# These begin the names of their arrays.
TASTE, TREES, CONTENT = "taste.", "trees:{}.", "content."


def dump_model(predictor: Predictor) -> bytes:
    layout = predictor.layout
    about = {
        "format": MODEL_FORMAT,
        "model": predictor.description.to_json(),
        "inputs": _input_names(layout),
        "record": describe_record(record_type(layout, predictor.memory.size)),
    }
    arrays = {name: part.cpu().contiguous().numpy() for name, part in predictor.state_dict().items()}
    for prefix, tables in ((TASTE, predictor.taste), (CONTENT, predictor.contents.encoder)):
        arrays |= {prefix + name: array for name, array in tables.arrays().items()} if tables else {}
    if len(predictor.similarity_weights):
        arrays["similarity_weights"] = predictor.similarity_weights
    for task in predictor.description.tasks:
        if trees := predictor.classifier(task).trees:
            arrays |= {TREES.format(task) + name: array for name, array in trees._asdict().items()}
    return pack(arrays, about)


def _taken(arrays: dict[str, Array], prefix: str) -> dict[str, Array]:
    """Take out the arrays whose names begin so."""
    return {name.removeprefix(prefix): arrays.pop(name) for name in list(arrays) if name.startswith(prefix)}


def _input_names(layout: InputLayout) -> dict[str, list[str]]:
    """Each classifier lists its own class inputs."""
    return {"node": list(layout.node_inputs), "pair": list(layout.pair_inputs), "ranker": list(layout.ranker_inputs)}


def load_model(data: bytes) -> Predictor:
    return _predictor(*upgraded_model(*unpack(data)))


def _predictor(arrays: dict[str, Array], about: dict[str, Any]) -> Predictor:
    description = ModelDescription.from_json(about["model"])
    encoder = (
        ContentEncoder(description.attributes, **_taken(arrays, CONTENT)) if description.attributes else NO_ENCODER
    )
    predictor = Predictor(
        description, arrays["nodes"], arrays["destinations"], len(arrays["memory.vectors"]) - 1, encoder
    )
    if about["inputs"] != _input_names(predictor.layout):
        raise FormatError("this model was trained on other inputs than this release computes: upgrade cpdg")
    if taste := _taken(arrays, TASTE):
        predictor.taste = Taste(**taste)
    predictor.similarity_weights = arrays.pop("similarity_weights", predictor.similarity_weights)
    for task in description.tasks:
        if trees := _taken(arrays, TREES.format(task)):
            predictor.classifier(task).trees = Trees(**trees)
    predictor.load_state_dict({name: torch.from_numpy(array) for name, array in arrays.items()})
    return predictor.eval()


def load_base() -> Predictor:
    """The weights that ship with the package. They know no log, and of their settings only the network's matter."""
    arrays, about = upgraded_model(*unpack(BASE_WEIGHTS.read_bytes()))
    about["model"]["config"] = grouped(Config.of().settings()) | {"network": about["model"]["config"]["network"]}
    return _predictor(arrays, about)


def describe_record(record: np.dtype[Any]) -> dict[str, Any]:
    """A record's size, and the type, shape and offset of each field, as JSON would give them back."""
    return json.loads(json.dumps({"size": record.itemsize, "fields": dict(_leaves(record))}))


def _leaves(struct: np.dtype[Any], prefix: str = "", start: int = 0) -> Iterator[tuple[str, tuple[Any, ...]]]:
    for name, (kind, offset, *_) in (struct.fields or {}).items():
        if kind.fields:
            yield from _leaves(kind, f"{prefix}{name}.", start + offset)
        else:
            yield prefix + name, (kind.base.str, kind.shape, start + offset)


def dump_records(records: Array) -> bytes:
    about = {"format": SNAPSHOT_FORMAT, "record": describe_record(records.dtype)}
    return pack({"records": np.frombuffer(records, np.uint8)}, about)


def load_records(data: bytes, record: np.dtype[Any]) -> Array:
    """Read a snapshot's records as this type. Where the two layouts differ, fields are matched by name."""
    arrays, about = unpack(data)
    stored, wanted = upgraded_snapshot(about)["record"], describe_record(record)
    if stored == wanted:
        return arrays["records"].view(record)
    source = arrays["records"].reshape(-1, stored["size"])
    records = np.zeros(len(source), record)
    for name, (kind, shape, offset) in wanted["fields"].items():
        stored_kind, stored_shape, stored_offset = stored["fields"].get(name, (None, (), 0))
        if (stored_kind, list(stored_shape)) != (kind, shape):
            raise DamagedError(f"its records lack the model's field {name}")
        size = np.dtype((kind, tuple(shape))).itemsize
        as_bytes(records)[:, offset : offset + size] = source[:, stored_offset : stored_offset + size]
    return records
