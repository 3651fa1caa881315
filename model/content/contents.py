"""The content of every node that has attributes, as one version reads it.

It is in no node's record. So attributes can change at any moment with no replay, and a node needs no event.
"""

import copy
from collections.abc import Sequence
from typing import Self

import numpy as np

from model.attributes import FROM_THE_START, Described, as_text, elements
from model.content.encoder import NO_ENCODER, ContentEncoder
from model.content.search import TermIndex
from model.content.tables import MOST_TERMS, TOPICS, ContentTables, content_rows, profile_of
from model.events import NOTHING, Array
from model.index import KeyIndex
from model.weighted import highest

ENCODED_AT_ONCE = 20_000

Spellings = dict[tuple[str, int], str]  # a category's value, by its attribute and its place among the commonest


class Contents:
    """`update` keeps it current while serving. `of_history` makes one that answers as of any time, for a backtest."""

    def __init__(self, encoder: ContentEncoder) -> None:
        self.encoder, self.index, self._search = encoder, KeyIndex(), TermIndex()
        self.keys, self.is_item = np.zeros(1, np.int64), np.zeros(1, bool)  # by row
        self.has_history = False  # whether any row holds only for a time
        self.spellings: Spellings = {}
        blank = np.zeros(1, np.int64)
        values = np.array([[0] * TOPICS + [np.nan] * len(encoder.attributes)], np.float32)
        terms, scale = np.zeros((1, MOST_TERMS), np.uint16), np.zeros(1, np.float32)
        of_terms = (encoder.weights, encoder.groups)
        self.tables = ContentTables(self.index.cells, blank, blank.copy(), terms, scale, values, *of_terms)

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return self  # It is no part of a model's weights.

    @classmethod
    def of_history(cls, encoder: ContentEncoder, history: Sequence[Described]) -> Self:
        """Each node's states must come in the order of their times."""
        contents, newest = cls(encoder), {each.key: each for each in history}
        contents.update(list(newest.values()))
        superseded = [each for each in history if newest[each.key] is not each]
        older_rows = np.arange(len(superseded)) + contents.index.size
        contents._write(older_rows, superseded)
        rows = [*older_rows.tolist(), *range(1, contents.index.size)]
        row_before: dict[int, int] = {}
        for row, each in zip(rows, [*superseded, *newest.values()], strict=True):
            contents.tables.earlier[row], contents.tables.since[row] = row_before.get(each.key, 0), each.since
            row_before[each.key] = row
        contents.has_history = any(each.since != FROM_THE_START for each in history) or bool(superseded)
        return contents

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin.index, twin.tables, twin.keys, twin.is_item, twin.spellings = copy.deepcopy(
            (self.index, self.tables, self.keys, self.is_item, self.spellings)
        )
        twin._search = TermIndex()
        return twin

    def update(self, nodes: Sequence[Described]) -> None:
        """Give these nodes these attributes, for a query at any time."""
        nodes = list({each.key: each for each in nodes}.values())
        rows = self.index.add(np.array([each.key for each in nodes], np.int64))
        self._make_room(self.index.size)
        before = self.tables.terms[rows]
        self._write(rows, nodes)
        self._search.outdate(rows[(self.tables.terms[rows] != before).any(axis=1)], self.index.size)

    def _write(self, rows: Array, nodes: Sequence[Described]) -> None:
        self._make_room(1 + int(rows.max(initial=0)))
        tables, is_item = self.tables, self.encoder.describes_an_item
        self.keys[rows], tables.since[rows] = [each.key for each in nodes], FROM_THE_START
        self.is_item[rows] = [
            bool(each.attributes) and (each.side == "item" if each.side else is_item(each.attributes)) for each in nodes
        ]
        for start in range(0, len(rows) if self.encoder else 0, ENCODED_AT_ONCE):
            some = slice(start, start + ENCODED_AT_ONCE)
            encoded = self.encoder.encode([each.attributes for each in nodes[some]])
            tables.terms[rows[some]], tables.scale[rows[some]], tables.values[rows[some]] = encoded
            self._note_spellings(nodes[some], encoded.values[:, TOPICS:])

    def _note_spellings(self, nodes: Sequence[Described], values: Array) -> None:
        """The encoder knows only hashes, and a classifier's reasons need the words."""
        for attribute, column in zip(self.encoder.attributes, values.T, strict=True):
            places, holders = np.unique(column if attribute.type == "category" else (), return_index=True)
            for place, holder in zip(places.tolist(), holders.tolist(), strict=True):
                if place < len(attribute.commonest):
                    given = elements(nodes[holder].attributes[attribute.name])
                    value = next(each for each in given if attribute.value(each) == place)
                    self.spellings[attribute.name, int(place)] = as_text(value)

    def _make_room(self, size: int) -> None:
        self.tables = self.tables._replace(cells=self.index.cells)
        if size <= len(self.keys):
            return

        def grown(column: Array) -> Array:
            return np.concatenate([column, column[:1].repeat(max(size - len(column), len(column) // 4), axis=0)])

        by_row = {name: grown(getattr(self.tables, name)) for name in ("earlier", "since", "terms", "scale", "values")}
        self.tables, self.keys, self.is_item = self.tables._replace(**by_row), grown(self.keys), grown(self.is_item)

    def prepare_search(self) -> None:
        """Make the index of terms now, so that no query waits for it."""
        self._search.matches(self.tables, np.zeros(len(self.encoder.weights), np.float32), self.encoder.holders)

    def rows(self, keys: Array, time: int) -> Array:
        return content_rows(self.tables, keys, time)

    def are_items(self, keys: Array, time: int) -> Array:
        """Which of these nodes are described as items, and so can be offered before they are in any event."""
        return self.is_item[self.rows(keys, time)]

    def profile(self, keys: Array, shares: Array, time: int) -> Array:
        return profile_of(self.tables, self.rows(keys, time), shares)

    def most_like(self, profile: Array, most: int, time: int) -> Array:
        """The keys of the nodes that are most like a profile. Among equals the lowest key comes first."""
        if not self.encoder:
            return NOTHING
        rows, products = self._search.matches(self.tables, profile, self.encoder.holders)
        if self.has_history:
            stands = self.rows(self.keys[rows], time) == rows
            rows, products = rows[stands], products[stands]
        if len(rows) > most:
            is_best = products >= np.partition(products, -most)[-most]
            rows, products = rows[is_best], products[is_best]
        by_key = np.argsort(self.keys[rows])
        return self.keys[rows[by_key[highest(products[by_key], most)]]]


NO_CONTENTS = Contents(NO_ENCODER)
