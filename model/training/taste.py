"""Fits taste to a log: a vector for each node from a truncated SVD."""

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import randomized_svd

from model.candidates.trending import trend_of
from model.content.contents import Contents
from model.evaluation.negatives import first_meetings
from model.events import Array, Events
from model.index import KeyIndex
from model.kinds import Kinds
from model.taste.fitted import Taste
from model.taste.nearest import MOST_SCANNED, cluster_centres
from model.taste.tables import DAMPING, WIDTH, with_kind
from model.training.companions import count_companions

HALF_LIFE = 0.5  # of a meeting's weight, as a share of the log's events
MOST_TERMS = 20_000
MOST_EVENTS, MOST_NODES = 4_000_000, 400_000  # on each side. They bound the time, the memory and the model's size.
TERM_PRIOR = 3  # A term's direction is shrunk as if so many more nodes, with no direction, had it.


def is_withheld(keys: Array) -> Array:
    """The quarter of all items that training shows the ranker as if they were in no event."""
    return keys >> 8 & 3 == 0


def fit_taste(events: Events, kinds: Kinds, contents: Contents, *, withhold: bool = False) -> Taste:
    """The events must be in time order. With `withhold`, terms learn nothing from the items that are withheld."""
    after, events = int(events.time[-1]) + 1, _of_the_busiest(events)
    source_index, item_index, kind_index = KeyIndex(), KeyIndex(), KeyIndex()
    sources, items, codes = source_index.add(events.src), item_index.add(events.dst), kinds.codes(events)
    is_liked = kinds.liked_mask >> codes & 1 > 0
    meetings = _meetings(sources, items, is_liked, (source_index.size, item_index.size))
    by_kind = sparse.csr_array((1, item_index.size), dtype=np.float32)
    if kinds.are_inputs:  # The events of each kind also count as those of a source of their own.
        rows = kind_index.add(with_kind(events.src, codes))
        by_kind = _meetings(rows, items, np.ones(len(events), bool), (kind_index.size, item_index.size))

    popularity, both = meetings.sum(axis=0), sparse.vstack([meetings, by_kind[1:]], format="csr")
    item_scale = (1 + popularity) ** -DAMPING
    vectors = _item_vectors(both * item_scale * (1e-3 + both.sum(axis=1)[:, None]) ** -DAMPING)
    source_vectors = meetings @ (vectors * item_scale[:, None])
    directions, source_directions = _directions(vectors), _directions(source_vectors)

    trending, trend = trend_of(events.dst[::-1]), np.zeros(item_index.size, np.float32)
    trend[item_index.find(trending.keys)] = trending.weights
    item_keys, source_keys = item_index.keys(), source_index.keys()
    item_rows = contents.rows(item_keys, after) * ~(is_withheld(item_keys) & withhold)
    return Taste(
        items=item_keys,
        directions=directions,
        lengths=np.linalg.norm(vectors, axis=1),
        popularity=popularity,
        trend=trend + popularity * (0.2 * trend.sum() / (popularity.sum() or 1)),  # A resting item keeps a chance.
        **count_companions(events, kinds, items, item_index.size)._asdict(),
        sources=source_keys,
        source_vectors=source_vectors,
        kind_keys=kind_index.keys(),
        kind_vectors=by_kind @ (vectors * item_scale[:, None]),
        item_terms=_term_directions(contents, item_rows, directions),
        source_terms=_term_directions(contents, contents.rows(source_keys, after), source_directions),
        centroids=cluster_centres(directions if len(directions) > MOST_SCANNED else source_directions),
        through=np.array([after - 1]),
    )


def _of_the_busiest(events: Events) -> Events:
    """The newest events, among the nodes that have the most. Any other node gets its taste as a new one does."""
    events = events[-MOST_EVENTS:]
    for end in ("dst", "src") if len(events) > MOST_NODES else ():
        rows = KeyIndex().add(getattr(events, end))
        if len(counts := np.bincount(rows)) > 1 + MOST_NODES:
            is_kept = np.zeros(len(counts), bool)
            is_kept[np.argsort(counts, kind="stable")[-MOST_NODES:]] = True
            events = events[is_kept[rows]]
    return events


def _meetings(rows: Array, items: Array, counts: Array, shape: tuple[int, int]) -> sparse.csr_array:
    """A weight for each pair whose newest event `counts`. So an item that was returned adds nothing to a taste."""
    newest = len(rows) - 1 - first_meetings(np.column_stack([rows, items])[::-1])
    newest = newest[counts[newest]]
    weights = (0.5 ** ((1 - newest / len(rows)) / HALF_LIFE)).astype(np.float32)
    return sparse.csr_array((weights, (rows[newest], items[newest])), shape)


def _directions(vectors: Array) -> Array:
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.divide(vectors, lengths, out=np.zeros_like(vectors), where=lengths > 1e-6)


def _term_directions(contents: Contents, rows: Array, directions: Array) -> Array:
    """For each term, the mean direction of the nodes that have it, less that of all. `rows` are their content's."""
    (described,) = np.nonzero(contents.tables.scale[rows] * directions.any(axis=1))
    if not len(described):
        return np.zeros((1, WIDTH), np.float32)
    terms = contents.tables.terms[rows[described]]
    node, place = np.nonzero((terms > 0) & (terms < MOST_TERMS))
    size = 1 + int(terms[node, place].max(initial=0))
    held = sparse.csr_array((np.ones(len(node), np.float32), (terms[node, place], node)), (size, len(described)))
    centred = directions[described] - directions[described].mean(axis=0)
    return held @ centred / (TERM_PRIOR + held.sum(axis=1))[:, None]


def _item_vectors(meetings: sparse.sparray) -> Array:
    """Weak directions are shrunk as by a ridge, so the vectors' products are a low-rank form of EASE's weights."""
    rank = min(WIDTH, *meetings.shape)
    _, strengths, directions = randomized_svd(meetings.tocsr(), rank, n_iter=3, random_state=0)
    ridge = 2 * max(strengths[-1], 0.01 * strengths[0], 1e-9) ** 2
    vectors = np.zeros((meetings.shape[1], WIDTH), np.float32)
    vectors[1:, :rank] = (directions.T * strengths / np.sqrt(strengths**2 + ridge))[1:]
    return vectors
