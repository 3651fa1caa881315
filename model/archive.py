"""Arrays and a JSON description as one safetensors file. Nothing in it can run code when it is loaded."""

import json
from typing import Any

import numpy as np
import safetensors.numpy

from model.events import Array

MODEL_FORMAT, SNAPSHOT_FORMAT = 2, 1


def pack(arrays: dict[str, Array], about: dict[str, Any]) -> bytes:
    return safetensors.numpy.save({**arrays, "about": np.frombuffer(json.dumps(about).encode(), np.uint8)})


def unpack(data: bytes) -> tuple[dict[str, Array], dict[str, Any]]:
    arrays = safetensors.numpy.load(data)
    return arrays, json.loads(arrays.pop("about").tobytes())
