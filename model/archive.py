"""Arrays and a JSON description as one safetensors file, with a checksum. Loading it can run no code."""

import json
from typing import Any

import numpy as np
import safetensors.numpy
from xxhash import xxh3_128

from model.errors import DamagedError
from model.events import Array
from model.upgrade import may_lack_checksum


def _checksum(arrays: dict[str, Array]) -> Array:
    digest = xxh3_128()
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode())
        digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return np.frombuffer(digest.digest(), np.uint8)


def pack(arrays: dict[str, Array], about: dict[str, Any]) -> bytes:
    arrays = {**arrays, "about": np.frombuffer(json.dumps(about).encode(), np.uint8)}
    return safetensors.numpy.save({**arrays, "checksum": _checksum(arrays)})


def unpack(data: bytes) -> tuple[dict[str, Array], dict[str, Any]]:
    """Returns the arrays and the description. Raises DamagedError."""
    try:
        arrays = safetensors.numpy.load(data)
        checksum = arrays.pop("checksum", None)
        sound = checksum is None or np.array_equal(checksum, _checksum(arrays))
        about = json.loads(arrays.pop("about").tobytes())
    except (safetensors.SafetensorError, KeyError, ValueError):
        raise DamagedError("it is cut short, or is not a CPDG file") from None
    if not sound or (checksum is None and not may_lack_checksum(about)):
        raise DamagedError("its checksum does not match")
    return arrays, about
