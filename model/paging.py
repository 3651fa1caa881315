"""Large arrays lie in mapped files, so the system can page them out and a graph need not fit in memory."""

import math
import mmap
import os
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np
from numpy.typing import DTypeLike

from model.events import Array

FEWEST_PAGED_BYTES = 32 * 2**20

_folder: Path | None = None


def page_into(folder: Path) -> None:
    """Keep the files here. By default they are in the temporary folder, which may itself lie in memory."""
    global _folder
    _folder = folder


def paged_zeros(shape: int | tuple[int, ...], dtype: DTypeLike) -> Array:
    """The file has no name, so its space and its contents go with the array, however the process ends."""
    size = math.prod(np.atleast_1d(shape).tolist()) * np.dtype(dtype).itemsize
    if size < FEWEST_PAGED_BYTES:
        return np.zeros(shape, dtype)
    with TemporaryFile(dir=_folder) as file:
        file.truncate(size)
        if hasattr(os, "posix_fallocate"):  # A full disk must be an error now, and not a bus error later.
            os.posix_fallocate(file.fileno(), 0, size)
        return np.frombuffer(mmap.mmap(file.fileno(), size), dtype).reshape(shape)


def paged_copy(array: Array) -> Array:
    copy = paged_zeros(array.shape, array.dtype)
    copy[...] = array
    return copy
