"""Rankings that need no network, to show what a model's lists are worth."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from scipy import sparse

from model.evaluation.top_k import TOP
from model.events import Array, Events
from model.weighted import first_distinct, highest

TREND_HALF_LIFE = 0.04  # as a share of the log's events
RIDGE = 500
MOST_EVENTS, MOST_ITEMS = 1_000_000, 20_000  # The item-to-item model keeps to the newest and the most trending.
SOURCES_AT_ONCE, ITERATIONS = 128, 6


def rival_lists(events: Events, sources: Array, past: Sequence[Array]) -> dict[str, list[Array]]:
    """Each rival's ranking for each of the sources, as of the end of the events. What it leaves open, trend fills."""
    events = events[-MOST_EVENTS:]
    items, item_of, counts = np.unique(events.dst, return_inverse=True, return_counts=True)
    trend = np.bincount(item_of, 0.5 ** (np.linspace(1, 0, len(events)) / TREND_HALF_LIFE))
    by_trend = highest(trend, MOST_ITEMS)
    trending = items[by_trend]

    def trend_of(keys: Array) -> Array:
        return trend[np.searchsorted(items, keys).clip(max=len(items) - 1)]

    def filled(rankings: Sequence[Array]) -> list[Array]:
        return [
            first_distinct(np.append(ranking, trending[: 1 + TOP + len(own)]), np.array([source]))
            for ranking, source, own in zip(rankings, sources, past, strict=True)
        ]

    likings = ease_scores(_meetings(events.src, events.dst, trending), _histories(past, trending))
    boost = (trend / counts)[by_trend]
    return {
        "trending": filled([own[:0] for own in past]),
        "most_frequent": filled([most_frequent(own, trend_of) for own in past]),
        "item_to_item": filled(
            [trending[highest(liking * boost, 1 + TOP + len(own))] for liking, own in zip(likings, past, strict=True)]
        ),
    }


def most_frequent(past: Array, trend_of: Callable[[Array], Array]) -> Array:
    """A source's own destinations by their count, and then by their trend."""
    keys, counts = np.unique(past, return_counts=True)
    return keys[np.lexsort((-trend_of(keys), -counts))]


def _meetings(sources: Array, destinations: Array, items: Array, rows: int | None = None) -> sparse.csr_array:
    """A 1 for each source and each of these items that it has met. With `rows`, the sources are row numbers."""
    order = np.argsort(items)
    column = order[np.searchsorted(items, destinations, sorter=order).clip(max=len(items) - 1)]
    row = sources if rows else np.unique(sources, return_inverse=True)[1]
    kept, shape = items[column] == destinations, (rows or row.max() + 1, len(items))
    return sparse.csr_array((np.ones(kept.sum(), np.float32), (row[kept], column[kept])), shape).sign()


def _histories(past: Sequence[Array], items: Array) -> sparse.csr_array:
    rows = np.repeat(np.arange(len(past)), list(map(len, past)))
    return _meetings(rows, np.concatenate(past), items, len(past))


def ease_scores(meetings: sparse.csr_array, histories: sparse.csr_array, ridge: float = RIDGE) -> Iterator[Array]:
    """EASE's scores (Steck, 2019) for each history, with no item-by-item matrix.

    With P = (XᵀX + λI)⁻¹, they are x - xP / diag(P). Conjugate gradients give xP, and diag(P) is taken from the
    diagonal of XᵀX + λI alone.
    """
    transposed, diagonal = meetings.T.tocsr(), meetings.sum(axis=0)[:, None] + ridge
    for start in range(0, histories.shape[0], SOURCES_AT_ONCE):
        history = histories[start : start + SOURCES_AT_ONCE].T.toarray(order="C")
        solution, residual = np.zeros_like(history), history.copy()
        direction = residual / diagonal
        error = (residual * direction).sum(0) + 1e-20
        for _ in range(ITERATIONS):
            product = transposed @ (meetings @ direction) + ridge * direction
            step = error / ((direction * product).sum(0) + 1e-20)
            solution += step * direction
            residual -= step * product
            error, earlier_error = (residual**2 / diagonal).sum(0) + 1e-20, error
            direction = residual / diagonal + error / earlier_error * direction
        yield from (history - solution * diagonal).T
