"""Sums weights by key, and picks the highest. Ties keep their order, so every machine picks the same."""

from typing import NamedTuple

import numpy as np

from model.compiled import kernel
from model.events import Array
from model.index import add_keys, cells_for, row_of


class Weighted(NamedTuple):
    keys: Array
    weights: Array


def highest(weights: Array, most: int) -> Array:
    """The positions of up to `most` positive weights, highest first."""
    lowest = np.partition(weights, -most)[-most] if most < len(weights) else 0
    (positions,) = (weights >= lowest if lowest > 0 else weights > 0).nonzero()
    return positions[(-weights[positions]).argsort(kind="stable")[:most]]


def heaviest(keys: Array, weights: Array, most: int) -> Weighted:
    """Up to `most` distinct keys by their summed weight, heaviest first."""
    summed, sums = _summed(keys, weights)
    best = highest(sums, most)
    return Weighted(summed[best], sums[best])


@kernel
def _summed(keys: Array, weights: Array) -> tuple[Array, Array]:
    _, rows, size = add_keys(cells_for(len(keys)), keys, 1)
    summed, sums = np.empty(size - 1, np.int64), np.zeros(size - 1)
    for at in range(len(keys)):
        summed[rows[at] - 1] = keys[at]
        sums[rows[at] - 1] += weights[at]
    return summed, sums


@kernel
def is_among(keys: Array, others: Array) -> Array:
    """np.isin, which takes ten times as long over a few hundred keys."""
    cells, _, _ = add_keys(cells_for(len(others)), others, 1)
    found = np.empty(len(keys), np.bool_)
    for at in range(len(keys)):
        found[at] = row_of(cells, keys[at]) > 0
    return found


@kernel
def first_distinct(keys: Array, barred: Array) -> Array:
    """The keys that are not barred, each once and in their order."""
    cells, _, first_free = add_keys(cells_for(len(keys) + len(barred)), barred, 1)
    _, rows, size = add_keys(cells, keys, first_free)
    kept = np.empty(size - first_free, np.int64)
    for at in range(len(keys)):
        if rows[at] >= first_free:
            kept[rows[at] - first_free] = keys[at]
    return kept
