"""Applies one query's `where`, `max_per` and the hidden nodes, as its list is filled."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from app.catalogue.conditions import MaxPer, Where
from app.catalogue.index import MISSING, AttributeIndex
from model.events import NOTHING, Array
from model.inference import Scope
from model.weighted import is_among

MOST_AMONG = 4000


class Filter:
    """It keeps no rows between calls, since attributes may change while a list is being filled."""

    def __init__(self, where: Where, max_per: Sequence[MaxPer], other_side: str) -> None:
        self.where, self.max_per, self.other_side = where, max_per, other_side
        self.taken = [Counter[int]() for _ in max_per]  # for each rule, how often each value is in the list

    def scope(self, index: AttributeIndex, barred: Array, *, thorough: bool) -> Scope:
        """With `thorough`, it also names nodes that no search would find. Raises InvalidError."""
        columns = [index.column(rule.name, "max_per") for rule in self.max_per]
        if (index.rows.size == 1 and not self.where) or not (self.where or index.hidden_count or thorough):
            return Scope(barred)
        matches = index.matches(self.where)
        mask = matches.mask
        for rule, column, taken in zip(self.max_per, columns, self.taken, strict=True):
            if full := [value for value, count in taken.items() if count >= rule.most]:
                mask = mask & ~is_among(column.hashes, np.array(full, np.int64))
        among = NOTHING
        if thorough:
            among = index.sample(mask, self.other_side, MOST_AMONG + len(barred))
        elif self.where:
            if self.other_side not in matches.samples:
                matches.samples[self.other_side] = index.sample(mask, self.other_side, MOST_AMONG)
            among = matches.samples[self.other_side]
        return Scope(barred, lambda keys: mask[index.rows.find(keys)], among, is_strict=bool(self.where or thorough))

    def take(self, index: AttributeIndex, ranked: Array, most: int) -> list[int]:
        """The positions of the first of these that `max_per` leaves room for, up to `most`. They count from now on."""
        if not self.max_per:
            return list(range(min(most, len(ranked))))
        rows, kept = index.rows.find(ranked), list[int]()
        values = zip(*(index.column(rule.name, "max_per").hashes[rows].tolist() for rule in self.max_per), strict=True)
        for position, own in enumerate(values):
            counted = [
                (rule, taken, value)
                for rule, taken, value in zip(self.max_per, self.taken, own, strict=True)
                if value != MISSING
            ]
            if len(kept) < most and all(taken[value] < rule.most for rule, taken, value in counted):
                kept.append(position)
                for _, taken, value in counted:
                    taken[value] += 1
        return kept
