"""Puts together a source's candidates. Training, the report and the API all rank what this gives."""

from typing import NamedTuple

import numpy as np

from model.candidates.scope import Scope, in_turn
from model.candidates.trending import Trending
from model.candidates.walk import Walk
from model.content.tables import likeness
from model.events import Array
from model.index import KEY, ROW
from model.state.reading import for_ranker
from model.state.table import Table
from model.taste.tables import LIFETIME, companions_of, direction_of, taste_by_content, tastes_by_kind
from model.weighted import heaviest, highest, is_among

MET, UNMET = 120, 280  # the usual most of each
HUB_EVENTS = 5000  # The past destinations of a source with this many events are not looked up.


class Shortlist(NamedTuple):
    """Each part has its likeliest first."""

    met: Array  # destinations that the source has had
    unmet: Array

    @property
    def keys(self) -> Array:
        return np.append(self.met, self.unmet)


class Search(NamedTuple):
    """What candidates are sought for."""

    trending: Trending
    scope: Scope
    fewest: int  # that each part has, where the scope allows so many
    kinds: int  # a mask
    time: int


def shortlist(table: Table, walk: Walk, past: Array, search: Search) -> Shortlist:
    """`walk` has been taken, and `past` has the destination of each of the source's events, or is empty for a hub."""
    scope, partners = search.scope.without(np.array([walk.source])), walk.partners()
    most_met, wanted = max(MET, search.fewest), max(UNMET, search.fewest)
    most_frequent = heaviest(past, np.ones(len(past)), len(past) if scope.allows else most_met + len(scope.barred)).keys
    met = scope.narrow(np.concatenate([partners[is_among(partners, past)], most_frequent]))[:most_met]

    scope, trending = scope.without(past), search.trending.within(scope, table.dynamics.taste)
    depth = scope.depth(wanted // 2)
    found = [walk.further(depth), *_by_preference(table, walk.source, search._replace(trending=trending), depth)]
    likely = np.append(scope.narrow(partners), in_turn([*found, trending.keys[:depth]], scope, wanted))
    unmet = np.append(likely, trending.keys[: wanted + len(scope.barred)])
    return Shortlist(met, scope.narrow(unmet)[:wanted])


def _by_preference(table: Table, source: int, search: Search, most: int) -> list[Array]:
    """What suits the source's taste, what shares baskets with its newest items, and what is described like them."""
    taste, contents, trending = table.dynamics.taste, table.dynamics.contents, search.trending
    if not taste:
        return []
    row = int(table.index.find(np.array([source]))[0])
    node, given = table.histories[row], for_ranker(table.for_kernels(), row, np.array([source]))
    direction = given.source.directions[LIFETIME]
    if table.dynamics.kinds.are_inputs:
        direction = 0.5 * direction + direction_of(
            tastes_by_kind(taste.tables, node, given.partner_kinds), search.kinds
        )
    if not direction.any():
        (own_row,) = contents.rows(given.keys, search.time)
        taste_by_content(taste.source_terms, contents.tables, own_row, direction)
    found = [trending.liked(taste, direction, most), taste.items[taste.nearest.search(direction, most)]]
    cells, shares = companions_of(taste.tables, given.source)
    (listed,) = cells[:, ROW].nonzero()
    found.append(taste.items[cells[listed, KEY][highest(shares[cells[listed, ROW]].sum(axis=1), most)]])
    if not contents.encoder:
        return found

    (entries,) = given.is_wanted.nonzero()
    newest_first = node["partner_key"][entries[np.argsort(-node["partner_last"][entries], kind="stable")]]
    profile = contents.profile(newest_first, 1 / (2 + np.arange(len(entries))), search.time)
    keys, weights = trending.matched
    alike = likeness(contents.tables, profile, contents.rows(keys, search.time))
    return [*found, keys[highest(alike**3 * weights, most)], contents.most_like(profile, most, search.time)]
