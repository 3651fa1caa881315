"""Vectorised "as of" look-ups in a column of a log."""

import numpy as np

from model.events import Array


def newest_before(codes: Array, wanted: Array, end: Array) -> Array:
    """For each wanted code, the last position below its `end` at which it stands in `codes`, or -1."""
    if not len(codes):
        return np.full(len(wanted), -1)
    distinct, dense = np.unique(codes, return_inverse=True)
    order = np.sort(dense << 32 | np.arange(len(codes)))
    code = np.searchsorted(distinct, wanted).clip(max=len(distinct) - 1)
    found = order[np.searchsorted(order, code << 32 | end) - 1]
    position = found & 0xFFFFFFFF
    return np.where((distinct[code] == wanted) & (found >> 32 == code) & (position < end), position, -1)


def first_from(codes: Array, wanted: Array, start: Array) -> Array:
    """For each wanted code, the first position from its `start` on at which it stands, or len(codes)."""
    return len(codes) - 1 - newest_before(codes[::-1], wanted, len(codes) - start)
