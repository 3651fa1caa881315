"""Finds destinations worth scoring for a source, without a scan of the catalogue."""

import numpy as np

from model.events import Array
from model.inference import GraphState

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

    def step(self, graph: GraphState) -> None:
        partners, hop = graph.partners(self.frontier), len(self.reached)
        listed, keys = partners.listed, partners.key
        oldest_first = np.where(listed, partners.last, np.iinfo(np.int64).min).argsort(axis=1)
        newer_partners = keys.shape[1] - 1 - oldest_first.argsort(axis=1)
        weights = self.weights[:, None] / (2 + newer_partners) ** 0.5 / np.sqrt(1 + listed.sum(1, keepdims=True))
        offered = listed & (partners.sent > 0) if hop else listed  # Further out, only what a node went to counts.
        self.reached.append(heaviest(keys[offered], weights[offered], None))
        if hop < len(FOLLOWED):
            onward = listed & (keys != self.source)
            self.frontier, self.weights = heaviest(keys[onward], weights[onward], FOLLOWED[hop])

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
