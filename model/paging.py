"""Large arrays lie in mapped files, so the system can page them out and a graph need not fit in memory."""

import math
import mmap
import os
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np
from numpy.typing import DTypeLike

from model.events import Array

FEWEST_PAGED_BYTES = 256 * 2**20

_folder: Path | None = None


def page_into(folder: Path) -> None:
    """Keep the files here. By default they are in the temporary folder, which may itself lie in memory."""
    global _folder
    _folder = folder


def mapped_zeros(shape: int | tuple[int, ...], dtype: DTypeLike, advice: int = mmap.MADV_NORMAL) -> Array:
    """The file has no name, so its space and its contents go with the array, however the process ends."""
    if not (size := _bytes_of(shape, dtype)):
        return np.zeros(shape, dtype)
    with TemporaryFile(dir=_folder) as file:
        file.truncate(size)
        if hasattr(os, "posix_fallocate"):  # A full disk must be an error now, and not a bus error later.
            os.posix_fallocate(file.fileno(), 0, size)
        mapped = mmap.mmap(file.fileno(), size)
    mapped.madvise(advice)
    return np.frombuffer(mapped, dtype).reshape(shape)


def paged_zeros(shape: int | tuple[int, ...], dtype: DTypeLike) -> Array:
    """A table whose rows are written in any order. Only a large one is mapped, as plain memory is faster.

    The system writes a changed page back whole. Without the advice its pages span up to 2 MB, and each event would
    send that much to the disk.
    """
    if _bytes_of(shape, dtype) < FEWEST_PAGED_BYTES:
        return np.zeros(shape, dtype)
    return mapped_zeros(shape, dtype, mmap.MADV_RANDOM)


def _bytes_of(shape: int | tuple[int, ...], dtype: DTypeLike) -> int:
    return int(math.prod(np.atleast_1d(shape).tolist())) * np.dtype(dtype).itemsize


def paged_copy(array: Array) -> Array:
    copy = paged_zeros(array.shape, array.dtype)
    copy[...] = array
    return copy
