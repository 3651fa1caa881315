"""Puts together the sources that are worth scoring for one destination."""

import numpy as np

from model.candidates.scope import in_turn
from model.candidates.shortlist import Search
from model.candidates.walk import Walk
from model.events import Array
from model.state.table import Table
from model.taste.tables import WIDTH, fitted_row, products, taste_by_content
from model.weighted import highest

SOURCES = 100  # the usual most. Each costs several times what a further candidate for one source does.


def audience_shortlist(table: Table, walk: Walk, search: Search) -> Array:
    """`walk` has been taken from the destination, and the search's trend is that of sources."""
    scope, wanted = search.scope.without(np.array([walk.source])), max(SOURCES, search.fewest)
    busy, depth = search.trending.within(scope, None), scope.depth(wanted // 2)
    found = [walk.partners(), walk.nearby(depth), *_by_taste(table, walk.source, search._replace(trending=busy), depth)]
    likely = in_turn([*found, busy.keys[:depth]], scope, wanted)
    return scope.narrow(np.append(likely, busy.keys[: wanted + len(scope.barred)]))[:wanted]


def _by_taste(table: Table, destination: int, search: Search, most: int) -> list[Array]:
    """The sources whose taste it suits: among those that are busy now, and among all."""
    taste, contents, key = table.dynamics.taste, table.dynamics.contents, np.array([destination])
    if not taste:
        return []
    direction = np.empty(WIDTH, np.float32)
    if item := fitted_row(taste.tables, taste.tables.item_cells, table.histories[table.index.find(key)[0]]):
        direction[:] = taste.directions[item]
    else:
        taste_by_content(taste.item_terms, contents.tables, contents.rows(key, search.time)[0], direction)
    keys, weights = search.trending.matched
    likings = products(taste.source_vectors[taste.source_index.find(keys)], direction)
    return [keys[highest(likings * weights**0.5, most)], taste.sources[taste.nearest_sources.search(direction, most)]]
