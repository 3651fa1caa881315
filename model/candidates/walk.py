"""Spreads weight from a source along recent partners, hop by hop. It needs no training, so it finds the newest."""

from typing import NamedTuple

import numpy as np

from model.compiled import kernel
from model.events import Array
from model.index import row_of
from model.inputs.history import AS_SOURCE, PARTNERS, listed_partners
from model.state.table import Table
from model.weighted import Weighted, heaviest

FOLLOWED = (16, 64)  # nodes whose partners are read, at the second and third hop


class Reached(NamedTuple):
    """The partners of some nodes, with repeats."""

    keys: Array
    weights: Array
    as_destination: Array  # the same weights, but 0 where the node has never gone to that partner


@kernel
def _spread(histories: Array, cells: Array, keys: Array, weights: Array, source: int) -> Reached:
    most, found = len(keys) * PARTNERS, 0
    partners, shares, as_destination = np.empty(most, np.int64), np.empty(most), np.empty(most)
    for at in range(len(keys)):
        node = histories[row_of(cells, keys[at])]
        listed = listed_partners(node)
        for entry in range(listed):
            if node.partner_key[entry] != source:
                newer = 0
                for other in range(listed):
                    newer += node.partner_last[other] > node.partner_last[entry]
                partners[found], shares[found] = (
                    node.partner_key[entry],
                    weights[at] / np.sqrt((2 + newer) * (1 + listed)),
                )
                as_destination[found] = shares[found] * (node.partner_count[entry, AS_SOURCE] > 0)
                found += 1
    return Reached(partners[:found], shares[:found], as_destination[:found])


class Walk:
    """Before each hop, the table must have the records that are `needed`."""

    def __init__(self, source: int) -> None:
        self.source, self.frontier = source, Weighted(np.array([source]), np.ones(1))
        self.hops: list[Reached] = []

    @property
    def is_done(self) -> bool:
        return len(self.hops) > len(FOLLOWED)

    @property
    def needed(self) -> Array:
        return np.append(self.frontier.keys, self.source)

    def hop(self, table: Table) -> None:
        reached = _spread(table.histories, table.index.cells, *self.frontier, self.source)
        self.hops.append(reached)
        if not self.is_done:
            self.frontier = heaviest(reached.keys, reached.weights, FOLLOWED[len(self.hops) - 1])

    def partners(self) -> Array:
        """The source's own newest partners, in either direction."""
        return self.hops[0].keys

    def further(self, most: int) -> Array:
        """The destinations two and three hops away, by the weight that reached them. Each hop has an equal say."""
        return self._heaviest([hop.as_destination for hop in self.hops[1:]], most)

    def nearby(self, most: int) -> Array:
        """The same for a walk from a destination, which seeks sources."""
        return self._heaviest([hop.weights - hop.as_destination for hop in self.hops[1:]], most)

    def _heaviest(self, by_hop: list[Array], most: int) -> Array:
        weights = [each / (each.sum() or 1) for each in by_hop]
        return heaviest(np.concatenate([hop.keys for hop in self.hops[1:]]), np.concatenate(weights), most).keys
