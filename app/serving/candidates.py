"""Finds destinations worth scoring for a source, without a scan of the catalogue."""

import numpy as np

from model.events import Array
from model.state.table import Table
from model.traces.record import PARTNERS

FOLLOWED = (16, 96)  # nodes whose partners are read, at the second and third hop


class Walk:
    """Spreads weight from the source along recent partners, hop by hop. Each hop needs the records of `frontier`."""

    def __init__(self, source: int) -> None:
        self.source = source
        self.frontier, self.weights = np.array([source]), np.ones(1)
        self.reached: list[tuple[Array, Array]] = []

    @property
    def done(self) -> bool:
        return len(self.reached) > len(FOLLOWED) or not len(self.frontier)

    def step(self, table: Table) -> None:
        traces, rows = table.traces, table.index.find(self.frontier)
        real = np.arange(PARTNERS) < traces["distinct"][rows, None]
        keys, last = traces["partner_key"][rows], np.where(real, traces["partner_last"][rows], np.iinfo(np.int64).min)
        newer = PARTNERS - 1 - last.argsort(axis=1).argsort(axis=1)
        weights = self.weights[:, None] / (2 + newer) ** 0.5 / np.sqrt(1 + real.sum(1, keepdims=True))
        sent_to = real & (traces["partner_count"][rows, :, 1] > 0) | real & (not self.reached)
        self.reached.append(heaviest(keys[sent_to], weights[sent_to], None))
        onward = real & (keys != self.source)
        if len(self.reached) <= len(FOLLOWED):
            self.frontier, self.weights = heaviest(keys[onward], weights[onward], FOLLOWED[len(self.reached) - 1])

    def found(self) -> Array:
        """The source's own partners first, then the others by the weight that reached them."""
        own, *further = self.reached
        if not further:
            return own[0]
        keys = np.concatenate([keys for keys, _ in further])
        weights = np.concatenate([weights / (weights.sum() or 1) for _, weights in further])
        return np.concatenate([own[0], heaviest(keys, weights, None)[0]])


def heaviest(keys: Array, weights: Array, most: int | None) -> tuple[Array, Array]:
    """Distinct keys by their summed weight, heaviest first."""
    distinct, inverse = np.unique(keys, return_inverse=True)
    sums = np.bincount(inverse, weights, len(distinct))
    order = np.argsort(-sums, kind="stable")[:most]
    return distinct[order], sums[order]


def trending(newest_first: Array) -> Array:
    """Destinations by their count in the newest events, where an event counts less the more have come since."""
    return heaviest(newest_first, 1 / (1 + np.arange(len(newest_first)) / 500), None)[0]


def first_distinct(keys: Array) -> Array:
    return keys[np.sort(np.unique(keys, return_index=True)[1])]
