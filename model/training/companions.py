"""Counts which items come most often in one basket or session."""

from typing import NamedTuple

import numpy as np

from model.compiled import kernel
from model.events import Array, Events
from model.kinds import Kinds, negative_events
from model.taste.fitted import SHORTEST_SESSION_GAP

COMPANIONS = 48  # that are kept for each item
LARGEST_BASKET = 300  # A longer session is cut into pieces.
MOST_EVENTS = 2_000_000
HALF_LIFE = 0.2  # of a basket's weight, as a share of the log's events


class Companions(NamedTuple):
    """These are fields of a Taste."""

    baskets: Array
    companion_starts: Array
    companions: Array
    together: Array
    session_gap: Array


def _by_source(events: Events, kinds: Kinds) -> Array:
    """The positions of the events that can be in a basket, with each source's together and in time order."""
    (kept,) = np.nonzero(~negative_events(events, kinds.targets) & (events.src != events.dst))
    return kept[np.argsort(events.src[kept], kind="stable")]


def baskets_of(events: Events, kinds: Kinds, gap: int | None) -> tuple[Array, Array, int]:
    """Positions of events, basket after basket; where each basket begins among those, with the end last; and the gap.

    By default the gap that parts two baskets is half an hour, or more where that would leave most events alone.
    """
    order = _by_source(events, kinds)
    gaps, is_same_source = np.diff(events.time[order]), np.diff(events.src[order]) == 0
    if gap is None:
        gap = max(SHORTEST_SESSION_GAP, int(np.median(gaps[is_same_source])) if is_same_source.any() else 0)
    begins = np.ones(len(order), bool)
    begins[1:] = ~is_same_source | (gaps > gap)
    place = np.arange(len(order)) - np.flatnonzero(begins)[np.cumsum(begins) - 1]
    return order, np.append(np.flatnonzero(place % LARGEST_BASKET == 0), len(order)), gap


def count_companions(events: Events, kinds: Kinds, items: Array, size: int) -> Companions:
    """`items` has the row of each event's destination, among so many."""
    events, items = events[-MOST_EVENTS:], items[-MOST_EVENTS:]
    order, bounds, gap = baskets_of(events, kinds, None)
    freshness = (0.5 ** ((1 - order[bounds[:-1]] / len(events)) / HALF_LIFE)).astype(np.float32)
    return Companions(
        *_counted(items[order], np.argsort(items[order], kind="stable"), bounds, freshness, size), np.array([gap])
    )


@kernel
def _counted(
    items: Array, by_item: Array, bounds: Array, weights: Array, size: int
) -> tuple[Array, Array, Array, Array]:
    """Goes item by item, so that no item-by-item matrix is ever held."""
    basket_of = np.repeat(np.arange(len(weights)), np.diff(bounds))
    baskets, starts = np.zeros(size, np.float32), np.zeros(size + 1, np.int64)
    others, together = np.empty(size * COMPANIONS, np.int32), np.empty(size * COMPANIONS, np.float32)
    sums, counted_in, touched = np.zeros(size, np.float32), np.full(size, -1), np.empty(size, np.int32)
    at = 0
    for item in range(size):
        found = 0
        while at < len(items) and items[by_item[at]] == item:
            basket = basket_of[by_item[at]]
            if at == 0 or items[by_item[at - 1]] != item or basket_of[by_item[at - 1]] != basket:
                baskets[item] += weights[basket]
                for other in items[bounds[basket] : bounds[basket + 1]]:
                    if other != item and counted_in[other] != at:
                        touched[found] = other
                        found += sums[other] == 0
                        sums[other] += weights[basket]
                        counted_in[other] = at
            at += 1
        best = touched[:found][np.argsort(-sums[touched[:found]], kind="mergesort")[:COMPANIONS]]
        starts[item + 1] = starts[item] + len(best)
        others[starts[item] : starts[item + 1]], together[starts[item] : starts[item + 1]] = best, sums[best]
        sums[touched[:found]] = 0
    return baskets, starts, others[: starts[-1]].copy(), together[: starts[-1]].copy()
