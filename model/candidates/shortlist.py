"""Puts together a source's candidates. Training, the report and the API all rank what this gives."""

from typing import NamedTuple

import numpy as np

from model.candidates.trending import Trending
from model.candidates.walk import Walk
from model.events import Array
from model.inputs.taste import taste_of
from model.state.table import Table
from model.taste.tables import LIFETIME
from model.weighted import first_distinct, heaviest, is_among

MET, UNMET = 120, 280  # the usual most of each
HUB_EVENTS = 5000  # The past destinations of a source with this many events are not looked up.


class Shortlist(NamedTuple):
    """Each part has its likeliest first."""

    met: Array  # destinations that the source has had
    unmet: Array

    @property
    def keys(self) -> Array:
        return np.append(self.met, self.unmet)


def shortlist(table: Table, walk: Walk, past: Array, trending: Trending, barred: Array, fewest: int) -> Shortlist:
    """`walk` has been taken, and `past` has the destination of each of the source's events, or is empty for a hub.

    Each part has at least `fewest`, where there are so many that are not `barred`.
    """
    barred, partners = np.append(barred, walk.source), walk.partners()
    most_met = max(MET, fewest)
    most_frequent = heaviest(past, np.ones(len(past)), most_met + len(barred)).keys
    met = first_distinct(np.concatenate([partners[is_among(partners, past)], most_frequent]), barred)[:most_met]

    wanted, barred = max(UNMET, fewest), np.concatenate([barred, past])
    searched = wanted // 2 + min(len(barred), wanted)  # in each way, since some of what it finds will be barred
    found = [walk.further(searched), *_by_taste(table, walk.source, trending, searched), trending.keys[:searched]]
    in_turn = np.full((searched, len(found)), walk.source)
    for column, keys in zip(in_turn.T, found, strict=True):
        column[: len(keys)] = keys
    unmet = np.concatenate([partners, in_turn.ravel(), trending.keys[: wanted + len(barred)]])
    return Shortlist(met, first_distinct(unmet, barred)[:wanted])


def _by_taste(table: Table, source: int, trending: Trending, most: int) -> list[Array]:
    """The items that suit the source's taste: among those that trend now, and in the whole catalogue."""
    if not (taste := table.dynamics.taste):
        return []
    direction = taste_of(taste.tables, table.histories[table.index.find(np.array([source]))[0]]).directions[LIFETIME]
    return [trending.liked(taste, direction, most), taste.items[taste.nearest.search(direction, most)]]
