"""Fits taste to a log: a vector for each node from a truncated SVD."""

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import randomized_svd

from model.candidates.trending import trend_of
from model.events import Array, Events
from model.index import KeyIndex
from model.taste.fitted import Taste
from model.taste.nearest import cluster_centres
from model.taste.tables import DAMPING, WIDTH

HALF_LIFE = 0.5  # of a meeting's weight, as a share of the log's events


def fit_taste(events: Events) -> Taste:
    """The events must be in time order. Only the newest meeting of each pair counts."""
    source_index, item_index = KeyIndex(), KeyIndex()
    sources, items = source_index.add(events.src), item_index.add(events.dst)
    _, from_the_end = np.unique((sources << 32 | items)[::-1], return_index=True)
    newest = len(events) - 1 - from_the_end
    sources, items = sources[newest], items[newest]
    weights = (0.5 ** ((1 - newest / len(events)) / HALF_LIFE)).astype(np.float32)

    meetings = sparse.csr_array((weights, (sources, items)), (source_index.size, item_index.size))
    popularity = meetings.sum(axis=0)
    item_scale = (1 + popularity) ** -DAMPING
    vectors = _item_vectors(meetings * item_scale * (1e-3 + meetings.sum(axis=1)[:, None]) ** -DAMPING)
    lengths = np.linalg.norm(vectors, axis=1)
    directions = np.divide(vectors, lengths[:, None], out=np.zeros_like(vectors), where=lengths[:, None] > 1e-6)

    trending, trend = trend_of(events.dst[::-1]), np.zeros(item_index.size, np.float32)
    trend[item_index.find(trending.keys)] = trending.weights
    return Taste(
        items=item_index.keys(),
        directions=directions,
        lengths=lengths,
        popularity=popularity,
        trend=trend + popularity * (0.2 * trend.sum() / popularity.sum()),  # An item that is resting keeps a chance.
        sources=source_index.keys(),
        source_vectors=meetings @ (vectors * item_scale[:, None]),
        centroids=cluster_centres(directions),
        through=events.time[-1:].copy(),
    )


def _item_vectors(meetings: sparse.sparray) -> Array:
    """Weak directions are shrunk as by a ridge, so the vectors' products are a low-rank form of EASE's weights."""
    rank = min(WIDTH, *meetings.shape)
    _, strengths, directions = randomized_svd(meetings.tocsr(), rank, n_iter=3, random_state=0)
    ridge = 2 * max(strengths[-1], 0.01 * strengths[0]) ** 2
    vectors = np.zeros((meetings.shape[1], WIDTH), np.float32)
    vectors[1:, :rank] = (directions.T * strengths / np.sqrt(strengths**2 + ridge))[1:]
    return vectors
