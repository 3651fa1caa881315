"""Large arrays lie in mapped files, so the system can page them out and a graph need not fit in memory."""

import contextlib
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
_in_huge_pages = hasattr(mmap, "MADV_HUGEPAGE")


def page_into(folder: Path) -> None:
    """Keep the files here. By default they are in the temporary folder, which may itself lie in memory."""
    global _folder
    _folder = folder


def use_small_pages() -> None:
    """Huge pages are faster in bulk. But for a server, each event would have the system write megabytes to disk."""
    global _in_huge_pages
    _in_huge_pages = False


def mapped_zeros(shape: int | tuple[int, ...], dtype: DTypeLike) -> Array:
    """The file has no name, so its space and its contents go with the array, however the process ends."""
    if not (size := _bytes_of(shape, dtype)):
        return np.zeros(shape, dtype)
    with TemporaryFile(dir=_folder) as file:
        file.truncate(size)
        if hasattr(os, "posix_fallocate"):  # A full disk must be an error now, and not a bus error later.
            os.posix_fallocate(file.fileno(), 0, size)
        mapped = mmap.mmap(file.fileno(), size)
    if _in_huge_pages:
        with contextlib.suppress(OSError):  # Some kernels have none.
            mapped.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(mapped, dtype).reshape(shape)


def paged_zeros(shape: int | tuple[int, ...], dtype: DTypeLike) -> Array:
    """Only a large array is mapped, as plain memory is faster to write."""
    return (mapped_zeros if _bytes_of(shape, dtype) >= FEWEST_PAGED_BYTES else np.zeros)(shape, dtype)


def _bytes_of(shape: int | tuple[int, ...], dtype: DTypeLike) -> int:
    return int(math.prod(np.atleast_1d(shape).tolist())) * np.dtype(dtype).itemsize


def paged_copy(array: Array) -> Array:
    copy = paged_zeros(array.shape, array.dtype)
    copy[...] = array
    return copy
