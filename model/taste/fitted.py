"""One fit of taste, as a model keeps it. Shapes are those of `tables.py`."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Self

import numpy as np

from model.events import SECOND, Array
from model.index import KeyIndex
from model.taste.nearest import NearestItems
from model.taste.tables import DAMPING, WIDTH, TasteTables

SHORTEST_SESSION_GAP = 1800 * SECOND


@dataclass(frozen=True, eq=False)
class Taste:
    items: Array  # their keys, by row
    directions: Array
    lengths: Array
    popularity: Array
    trend: Array  # [I] each item's weight among the newest events, as of the fit
    baskets: Array
    companion_starts: Array
    companions: Array
    together: Array
    session_gap: Array  # holds the longest pause within one basket
    sources: Array  # their keys, by row
    source_vectors: Array
    kind_keys: Array  # by row of kind_vectors
    kind_vectors: Array
    item_terms: Array
    source_terms: Array
    centroids: Array  # of the clusters that a search goes through; there are none for few items and sources
    through: Array  # holds the time of the newest event in the fit

    def __bool__(self) -> bool:
        return len(self.items) > 1

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return self  # It never changes.

    def arrays(self) -> dict[str, Array]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    @cached_property
    def item_index(self) -> KeyIndex:
        return KeyIndex(self.items[1:])

    @cached_property
    def source_index(self) -> KeyIndex:
        return KeyIndex(self.sources[1:])

    @cached_property
    def tables(self) -> TasteTables:
        of_items = (
            self.directions,
            self.lengths,
            self.popularity,
            self.baskets,
            self.companion_starts,
            self.companions,
            self.together,
        )
        of_sources = (
            self.source_index.cells,
            self.source_vectors,
            KeyIndex(self.kind_keys[1:]).cells,
            self.kind_vectors,
        )
        of_terms = (self.item_terms, self.source_terms)
        return TasteTables(self.item_index.cells, *of_items, *of_sources, *of_terms, int(self.through[0]))

    def offered(self, rows: Array | slice, trend: Array) -> Array:
        """These items' vectors, scaled so that a product with a taste gives the predicted liking times the trend."""
        popularity = self.popularity[rows]
        scale = self.lengths[rows] * (1 + popularity) ** DAMPING * trend / (2 + popularity)
        return self.directions[rows] * scale[:, None].astype(np.float32)

    @cached_property
    def nearest(self) -> NearestItems:
        return NearestItems(self.offered(slice(None), self.trend), self.centroids)

    @cached_property
    def nearest_sources(self) -> NearestItems:
        """Long vectors, which are those of busy sources, are damped so that they do not head every search."""
        lengths = np.linalg.norm(self.source_vectors, axis=1, keepdims=True)
        return NearestItems(self.source_vectors / np.sqrt(lengths + 1e-9), self.centroids)


NO_TASTE = Taste(
    items=np.zeros(1, np.int64),
    directions=np.zeros((1, WIDTH), np.float32),
    lengths=np.zeros(1, np.float32),
    popularity=np.zeros(1, np.float32),
    trend=np.zeros(1, np.float32),
    baskets=np.zeros(1, np.float32),
    companion_starts=np.zeros(2, np.int64),
    companions=np.zeros(0, np.int32),
    together=np.zeros(0, np.float32),
    session_gap=np.array([SHORTEST_SESSION_GAP]),
    sources=np.zeros(1, np.int64),
    source_vectors=np.zeros((1, WIDTH), np.float32),
    kind_keys=np.zeros(1, np.int64),
    kind_vectors=np.zeros((1, WIDTH), np.float32),
    item_terms=np.zeros((1, WIDTH), np.float32),
    source_terms=np.zeros((1, WIDTH), np.float32),
    centroids=np.zeros((0, WIDTH), np.float32),
    through=np.zeros(1, np.int64),
)
