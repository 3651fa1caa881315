"""The fitted tables, and how a source's taste is read from them and from its live history.

Nothing here is in a node's record. So the tables can be made afresh at any time, with no replay. An *item* is a node
that has been a destination. Row 0 of each table is blank, and stands for a node that the fit did not see.

Shapes: I items, S sources, W the width of a vector.
"""

from typing import Any, NamedTuple

import numpy as np

from model.compiled import Struct, kernel
from model.content.tables import ContentTables
from model.events import Array
from model.index import add_keys, cells_for, row_of
from model.kinds import MOST_KINDS

WIDTH = 64
DAMPING = 0.25  # In the fit, a node's events are divided by this power of their number.
COMPANIONS_OF = 6  # An item brings its companions until the source has had so many newer ones.
LIFETIME, RECENT, NEWEST = SPANS = 0, 1, 2  # the parts of a source's history that a taste can sum


class TasteTables(NamedTuple):
    """What compiled code reads."""

    item_cells: Array  # of the items' KeyIndex
    directions: Array  # [I, W] each item's vector, at length 1
    lengths: Array  # [I]
    popularity: Array  # [I] its sources, where older meetings count less
    baskets: Array  # [I] the baskets or sessions that it was in, where older ones count less
    companion_starts: Array  # [I + 1] where each item's commonest companions in those begin
    companions: Array  # rows
    together: Array  # the baskets that they share
    source_cells: Array
    source_vectors: Array  # [S, W] the sum of each source's items' vectors
    kind_cells: Array  # of a KeyIndex of each source and kind that have met, as `with_kind` gives their key
    kind_vectors: Array
    item_terms: Array  # for each of the commonest terms of content, the mean direction of the items that have it
    source_terms: Array  # the same, of the sources
    through: int  # the time of the newest event in the fit


class SourceTaste(NamedTuple):
    """A source as of now. Shapes: M the items among its newest partners."""

    directions: Array  # [SPANS, W] at length 1, or zero
    length: float  # of the lifetime vector
    items: Array  # [M] rows
    newer: Array  # [M] how many of the others it has met more lately


@kernel
def dot(first: Array, second: Array) -> float:
    total = np.float32(0)
    for at in range(len(first)):
        total += first[at] * second[at]
    return float(total)


@kernel
def products(vectors: Array, query: Array) -> Array:
    """vectors @ query. For so small a product, BLAS would spend longer on waking its threads."""
    result = np.empty(len(vectors), np.float32)
    for row in range(len(vectors)):
        result[row] = dot(vectors[row], query)
    return result


@kernel
def add_scaled(total: Array, vector: Array, weight: float) -> None:
    for at in range(len(total)):
        total[at] += np.float32(weight) * vector[at]


@kernel
def normalise(vector: Array) -> float:
    """Scale a vector to length 1 in place, unless it is zero. Returns the length that it had."""
    length = np.sqrt(dot(vector, vector))
    if length > 0:
        for at in range(len(vector)):
            vector[at] /= length
    return length


@kernel
def fitted_row(tables: TasteTables, cells: Array, node: Struct) -> int:
    """A node that began after the fit is not the one that the fit saw, even with its key: that one was erased."""
    return row_of(cells, node.key) if node.count and node.first <= tables.through else 0


@kernel
def _share_of(tables: TasteTables, item: int) -> float:
    """How much of an item's direction goes into the taste of a source that has had it."""
    return tables.lengths[item] / (1 + tables.popularity[item]) ** DAMPING


@kernel
def companions_of(tables: TasteTables, source: SourceTaste) -> tuple[Array, Array]:
    """The companions of a source's newest items: the cells of an index of their rows, and their sums by its rows.

    Each sum is of the share of an item's baskets that had the companion, for the RECENT items and for the NEWEST.
    """
    starts, latest = tables.companion_starts, source.items[source.newer < COMPANIONS_OF]
    most = (starts[latest + 1] - starts[latest]).sum()
    cells, sums, size = cells_for(most), np.zeros((most + 1, len(SPANS)), np.float32), 1
    for item, newer in zip(latest, source.newer[source.newer < COMPANIONS_OF]):  # noqa: B905 - Numba has no `strict`.
        cells, rows, size = add_keys(cells, tables.companions[starts[item] : starts[item + 1]].astype(np.int64), size)
        for at, row in enumerate(rows):
            share = tables.together[starts[item] + at] / (1 + tables.baskets[item])
            sums[row, RECENT] += share / (2 + newer)
            sums[row, NEWEST] += share * (newer == 0)
    return cells, sums


@kernel
def with_kind(key: Any, kind: Any) -> Any:
    return key ^ (kind * 0x2545F4914F6CDD1D)


@kernel
def tastes_by_kind(tables: TasteTables, node: Struct, partner_kinds: Array) -> Array:
    """A source's taste in the events of each kind alone: [MOST_KINDS, W]."""
    tastes, is_fitted = np.zeros((MOST_KINDS, WIDTH), np.float32), fitted_row(tables, tables.source_cells, node) > 0
    for kind in range(MOST_KINDS if is_fitted else 0):
        add_scaled(tastes[kind], tables.kind_vectors[row_of(tables.kind_cells, with_kind(node.key, kind))], 1.0)
    for entry in range(len(partner_kinds)):
        if not is_fitted or node.partner_last[entry] > tables.through:
            item = row_of(tables.item_cells, node.partner_key[entry])
            for kind in range(MOST_KINDS):
                if partner_kinds[entry] >> kind & 1:
                    add_scaled(tastes[kind], tables.directions[item], _share_of(tables, item))
    return tastes


@kernel
def direction_of(tastes: Array, kinds: int) -> Array:
    """The direction of the sum of some kinds' tastes. `kinds` is a mask."""
    direction = np.zeros(WIDTH, np.float32)
    for kind in range(MOST_KINDS):
        add_scaled(direction, tastes[kind], kinds >> kind & 1)
    normalise(direction)
    return direction


@kernel
def taste_by_content(by_term: Array, contents: ContentTables, row: int, direction: Array) -> None:
    """Write the direction that a node's content predicts. `by_term` is the items' or the sources' table."""
    direction[:] = 0
    for term in contents.terms[row]:
        if 0 < term < len(by_term):
            add_scaled(direction, by_term[term], contents.weights[term])
    normalise(direction)


@kernel
def source_taste(tables: TasteTables, node: Struct, has_sent: Array) -> SourceTaste:
    """The fitted vector, with the items that the source has met since. `has_sent` says which partners count."""
    directions, items, found = np.zeros((len(SPANS), WIDTH), np.float32), np.empty(len(has_sent), np.int64), 0
    fitted, newer_than = fitted_row(tables, tables.source_cells, node), np.empty(len(has_sent), np.int64)
    add_scaled(directions[LIFETIME], tables.source_vectors[fitted], 1.0)
    for entry in range(len(has_sent)):
        item = row_of(tables.item_cells, node.partner_key[entry]) if has_sent[entry] else 0
        if not item:
            continue
        last, newer = node.partner_last[entry], 0
        for other in range(len(has_sent)):
            newer += has_sent[other] > 0 and node.partner_last[other] > last
        direction, size = tables.directions[item], _share_of(tables, item)
        add_scaled(directions[LIFETIME], direction, size * (not fitted or last > tables.through))
        add_scaled(directions[RECENT], direction, size / (2 + newer))
        add_scaled(directions[NEWEST], direction, size * (newer == 0))
        items[found], newer_than[found] = item, newer
        found += 1
    normalise(directions[RECENT])
    normalise(directions[NEWEST])
    return SourceTaste(directions, normalise(directions[LIFETIME]), items[:found], newer_than[:found])
