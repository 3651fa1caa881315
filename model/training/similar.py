"""Counts which items share baskets, and learns how to weigh the evidence that two items go together."""

from dataclasses import replace

import numpy as np
import torch
from torch import nn

from model.compiled import kernel
from model.events import SECOND, Array, Events
from model.index import KeyIndex
from model.inference import Anchor, GraphState, Scope, Trending
from model.kinds import negative_events
from model.similar.companions import COMPANIONS, NO_COMPANIONS, Companions
from model.similar.scoring import USUAL_WEIGHTS
from model.tasks.classes.calibration import minimise
from model.weighted import is_among

SHORTEST_GAP = 1800 * SECOND
LARGEST_BASKET = 60  # A longer session is cut into pieces.
MOST_EVENTS = 3_000_000
HALF_LIFE = 0.12  # of a basket's weight, as a share of the log's events
MOST_ANCHORS, FEWEST_ANCHORS = 1000, 30
SHARE_POWER = 0.5
PRIOR = 1.0  # how strongly the weights are drawn to the usual ones


def _by_source(events: Events) -> Array:
    """The positions of the events that can be in a basket, with each source's together and in time order."""
    (kept,) = np.nonzero(~negative_events(events) & (events.src != events.dst))
    return kept[np.argsort(events.src[kept], kind="stable")]


def session_gap(events: Events) -> int:
    """Half an hour, or more where that would leave most events alone."""
    order = _by_source(events)
    gaps = np.diff(events.time[order])[np.diff(events.src[order]) == 0]
    return max(SHORTEST_GAP, int(np.median(gaps)) if len(gaps) else 0)


def baskets_of(events: Events, gap: int) -> tuple[Array, Array]:
    """Positions of events, basket after basket; and where each basket begins among those, with the end last."""
    order = _by_source(events)
    begins = np.ones(len(order), bool)
    begins[1:] = (np.diff(events.src[order]) != 0) | (np.diff(events.time[order]) > gap)
    place = np.arange(len(order)) - np.flatnonzero(begins)[np.cumsum(begins) - 1]
    return order, np.append(np.flatnonzero(place % LARGEST_BASKET == 0), len(order))


@kernel
def _companions(items: Array, bounds: Array, weights: Array, size: int) -> tuple[Array, Array, Array, Array]:
    """Goes item by item, so that no item-by-item matrix is ever held. Returns the columns of Companions."""
    basket_of = np.repeat(np.arange(len(weights)), np.diff(bounds))
    by_item, baskets, starts = (
        np.argsort(items, kind="mergesort"),
        np.zeros(size, np.float32),
        np.zeros(size + 1, np.int64),
    )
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


def count_companions(events: Events, weights: Array = NO_COMPANIONS.weights) -> Companions:
    """`weights` are those that an earlier count has learned."""
    events, index = events[-MOST_EVENTS:], KeyIndex()
    order, bounds = baskets_of(events, gap := session_gap(events))
    items = index.add(events.dst[order])
    freshness = (0.5 ** ((1 - order[bounds[:-1]] / len(events)) / HALF_LIFE)).astype(np.float32)
    return Companions(index.keys(), *_companions(items, bounds, freshness, index.size), np.array([gap]), weights)


def with_weights(companions: Companions, state: GraphState, trending: Trending, later: Events) -> Companions:
    """Learn from the later events' baskets. The state has these companions, and stands just before those events."""
    order, bounds = baskets_of(later, int(companions.session_gap[0]))
    items, basket_of = later.dst[order], np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))
    (lines,) = np.nonzero((np.diff(bounds)[basket_of] > 1) & (state.roles(items) > 0))
    lines, search = np.random.default_rng(0).permutation(lines)[:MOST_ANCHORS], state.search(trending, Scope())

    def fitted(lines: Array, *, as_new: bool) -> Array:
        inputs, are_mates = [], []
        for line, basket in zip(lines, basket_of[lines], strict=True):
            similarity = state.similarity(Anchor(int(items[line]), is_source=False, as_new=as_new), search)
            inputs.append(similarity.inputs(keys := similarity.candidates()))
            are_mates.append(is_among(keys, items[bounds[basket] : bounds[basket + 1]]))
        return _logistic_weights(inputs, are_mates)

    of_new = lines[: MOST_ANCHORS // 2 if state.description.attributes else 0]
    return replace(companions, weights=np.stack([fitted(lines, as_new=False), fitted(of_new, as_new=True)]))


def _logistic_weights(inputs: list[Array], are_mates: list[Array]) -> Array:
    """Each anchor has an array of both. One with many mates counts less, as any guess would do in a huge basket."""
    usual = torch.tensor(list(USUAL_WEIGHTS.values()), dtype=torch.double)
    if sum(each.any() for each in are_mates) < FEWEST_ANCHORS:
        return usual.numpy()
    shares = [np.full(len(each), (1 + each.sum()) ** -SHARE_POWER) for each in are_mates]
    rows, truth, share = (torch.from_numpy(np.concatenate(part)).double() for part in (inputs, are_mates, shares))
    weights = nn.Parameter(usual.clone())

    def loss() -> torch.Tensor:
        misfit = nn.functional.binary_cross_entropy_with_logits(rows @ weights, truth, share, reduction="sum")
        return (misfit + PRIOR * (weights - usual).square().sum()) / len(inputs)

    minimise(loss, [weights])
    return weights.detach().numpy()
