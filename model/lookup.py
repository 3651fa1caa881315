"""Vectorised look-ups in a column of a log."""

import numpy as np

from model.events import Array
from model.index import KeyIndex


def distinct(keys: Array) -> Array:
    """np.unique, whose hash table takes ten times as long as this sort over millions of keys."""
    keys = np.sort(keys, axis=None)
    return keys[np.append(True, keys[1:] != keys[:-1])[: len(keys)]]


def newest_before(codes: Array, wanted: Array, end: Array) -> Array:
    """For each wanted code, the last position below its `end` at which it stands in `codes`, or -1."""
    index = KeyIndex()
    code = index.add(wanted)
    numbered = index.find(codes)
    if not len(positions := np.flatnonzero(numbered)):
        return np.full(len(wanted), -1)
    order = np.sort(numbered[positions] << 32 | positions)
    found = order[np.searchsorted(order, code << 32 | end) - 1]
    position = found & 0xFFFFFFFF
    return np.where((found >> 32 == code) & (position < end), position, -1)


def first_from(codes: Array, wanted: Array, start: Array) -> Array:
    """For each wanted code, the first position from its `start` on at which it stands, or len(codes)."""
    return len(codes) - 1 - newest_before(codes[::-1], wanted, len(codes) - start)
