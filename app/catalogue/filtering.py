"""Applies one query's `where`, `max_per` and the hidden nodes, as its list is filled."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from app.catalogue.conditions import MaxPer, Where
from app.catalogue.index import AttributeIndex
from model.events import NOTHING, Array
from model.inference import Scope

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
        mask = index.matches(self.where)
        for rule, column, taken in zip(self.max_per, columns, self.taken, strict=True):
            if full := {value for value, count in taken.items() if count >= rule.most}:
                mask = mask & ~column.has_any(full, slice(None))
        count = int(np.count_nonzero(mask[: index.rows.size]))
        is_named = thorough or (self.where and count <= MOST_AMONG)
        among = index.sample(mask, self.other_side, MOST_AMONG + len(barred)) if is_named else NOTHING
        share = count / index.rows.size if self.where or thorough else 1.0
        return Scope(barred, lambda keys: mask[index.rows.find(keys)], among, share)

    def take(self, index: AttributeIndex, ranked: Array, most: int) -> list[int]:
        """The positions of the first of these that `max_per` leaves room for, up to `most`. They count from now on."""
        if not self.max_per:
            return list(range(min(most, len(ranked))))
        kept, columns = list[int](), [index.column(rule.name, "max_per") for rule in self.max_per]
        for position, row in enumerate(index.rows.find(ranked).tolist()):
            if len(kept) == most:
                break
            rules = list(zip(self.max_per, self.taken, (column.values_at(row) for column in columns), strict=True))
            if all(taken[value] < rule.most for rule, taken, values in rules for value in values):
                kept.append(position)
                for _, taken, values in rules:
                    taken.update(values)
        return kept
