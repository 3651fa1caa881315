"""The items that come most often in one basket or session with each item. Shapes: I items, with a blank row 0."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Self

import numpy as np

from model.events import Array
from model.index import KeyIndex

COMPANIONS = 48  # that are kept for each item


@dataclass(frozen=True, eq=False)
class Companions:
    """All counts are of baskets, where older ones count less."""

    items: Array  # [I] their keys
    baskets: Array  # [I]
    starts: Array  # [I + 1] where each item's companions begin
    others: Array  # rows
    together: Array
    session_gap: Array  # holds the longest pause within a session
    weights: Array  # of the inputs in scoring.py, for an item in events and for one in none; or empty

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return self  # It never changes.

    def arrays(self) -> dict[str, Array]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    @cached_property
    def index(self) -> KeyIndex:
        return KeyIndex(self.items[1:])


NO_COMPANIONS = Companions(
    items=np.zeros(1, np.int64),
    baskets=np.zeros(1, np.float32),
    starts=np.zeros(2, np.int64),
    others=np.zeros(0, np.int32),
    together=np.zeros(0, np.float32),
    session_gap=np.array([1800 * 10**6]),
    weights=np.zeros(0, np.float32),
)
