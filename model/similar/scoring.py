"""Finds and scores the nodes that go with one node, the *anchor*.

The score is a logistic model of a few kinds of evidence. Its weights are learned from which items came together in
later baskets. Where that was not possible, for sources, and for a node in no event, it has fixed weights.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from model.candidates.scope import in_turn
from model.candidates.shortlist import Search
from model.compiled import kernel
from model.content.tables import likeness
from model.events import NOTHING, Array
from model.index import KeyIndex, row_of
from model.inputs.history import AS_DESTINATION, AS_SOURCE, PARTNERS, listed_partners
from model.state.table import Table
from model.taste.tables import fitted_row, products, taste_by_content
from model.weighted import Weighted, heaviest, highest

CANDIDATES = 200
USUAL_WEIGHTS = {
    "bias": -6.0,
    "share_of_anchor": 0.0,  # the share of the anchor's baskets that have the other
    "share_of_other": 0.0,
    "root_of_anchor": 1.0,  # the roots of those two
    "root_of_other": 1.0,
    "shared_partners": 2.0,  # from the newest partners of the anchor's newest partners, and so live
    "shared_sessions": 2.0,  # the same, where both came in one session
    "taste": 3.0,  # the cosine of their vectors. An anchor with none has the one that its content predicts.
    "close_taste": 0.0,
    "content": 0.5,
    "close_content": 0.2,
    "trend": 0.0,  # the log of the other's weight among the newest events
    "high_trend": 0.0,
    "trend_of_companion": 0.0,
    "baskets": 0.0,  # the log of 1 + the other's baskets
}
# Weights that are learned for a node in no event favour best sellers, which are like nothing in particular.
NEWCOMER_WEIGHTS = dict.fromkeys(USUAL_WEIGHTS, 0.0) | {
    "bias": -6.0,
    "taste": 2.0,
    "content": 2.0,
    "close_content": 1.0,
}


class Anchor(NamedTuple):
    key: int
    is_source: bool  # whether it stands for the sources' side


@kernel
def _beside(histories: Array, cells: Array, key: int, role: int, session_gap: int) -> tuple[Array, Array, Array]:
    """The nodes that have met the anchor's partners in the same role, with a weight each, and one for sessions."""
    node, found = histories[row_of(cells, key)], 0
    keys, weights, in_session = np.empty(PARTNERS**2, np.int64), np.empty(PARTNERS**2), np.empty(PARTNERS**2)
    for entry in range(listed_partners(node)):
        partner = histories[row_of(cells, node.partner_key[entry])]
        for other in range(listed_partners(partner) if node.partner_count[entry, role] else 0):
            if partner.partner_key[other] != key and partner.partner_count[other, 1 - role]:
                keys[found] = partner.partner_key[other]
                weights[found] = 1 / np.sqrt(listed_partners(partner) * listed_partners(node))
                is_near = abs(partner.partner_last[other] - node.partner_last[entry]) <= session_gap
                in_session[found] = weights[found] * is_near
                found += 1
    return keys[:found], weights[:found], in_session[:found]


def _looked_up(weighted: Weighted, keys: Array) -> Array:
    return np.append(0, weighted.weights)[KeyIndex(weighted.keys).find(keys)]


class Similarity:
    """What is known of one anchor. The table must have the records of the anchor and of its partners."""

    def __init__(self, table: Table, learned: Array, anchor: Anchor, search: Search) -> None:
        """`learned` has the weights for an item in events, or is empty."""
        self.learned, self.anchor, self.search = learned, anchor, search
        self.taste, self.contents, key = table.dynamics.taste, table.dynamics.contents, np.array([anchor.key])
        node, tables = table.histories[table.index.find(key)[0]], self.taste.tables
        self.has_events = bool(node["count"])
        role, gap = AS_SOURCE if anchor.is_source else AS_DESTINATION, int(self.taste.session_gap[0])
        keys, weights, in_session = _beside(table.histories, table.index.cells, node["key"], role, gap)
        self.shared, self.in_session = heaviest(keys, weights, len(keys)), heaviest(keys, in_session, len(keys))

        fitted = fitted_row(tables, tables.source_cells if anchor.is_source else tables.item_cells, node)
        self.row = 0 if anchor.is_source else fitted
        own = slice(*tables.companion_starts[self.row : self.row + 2])
        self.together = Weighted(self.taste.items[tables.companions[own]], tables.together[own])
        self.direction = self._directions(np.array([fitted]))[0]
        if not fitted:
            by_term = tables.source_terms if anchor.is_source else tables.item_terms
            taste_by_content(by_term, self.contents.tables, self.contents.rows(key, search.time)[0], self.direction)
        self.profile = self.contents.profile(key, np.ones(1), search.time)

    def _directions(self, rows: Array) -> Array:
        if not self.anchor.is_source:
            return self.taste.directions[rows]
        vectors = self.taste.source_vectors[rows]
        return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-9)

    def _by_taste(self, most: int) -> Array:
        if not self.direction.any():
            return NOTHING
        if self.anchor.is_source:
            return self.taste.sources[self.taste.nearest_sources.search(self.direction, most)]
        return self.taste.items[self.taste.nearest.search(self.direction, most)]

    def candidates(self) -> Array:
        """The related nodes, and then the trending ones, which fill a list that a filter would leave short."""
        scope, wanted = self.search.scope.without(np.array([self.anchor.key])), max(CANDIDATES, self.search.fewest)
        depth = scope.depth(wanted // 2)
        described_alike = self.contents.most_like(self.profile, depth, self.search.time)
        found = [self.together.keys, self.in_session.keys, self.shared.keys, self._by_taste(depth), described_alike]
        if len(scope.among):
            found.append(scope.among[highest(self._content(scope.among), depth)])
        related = in_turn([keys[:depth] for keys in found], scope, wanted)
        if len(related) == wanted:
            return related
        others = self.search.trending.within(scope, None).keys[: wanted + len(scope.barred)]
        return scope.narrow(np.append(related, others))[:wanted]

    def _content(self, keys: Array) -> Array:
        return likeness(self.contents.tables, self.profile, self.contents.rows(keys, self.search.time))

    def inputs(self, keys: Array) -> Array:
        """A row for each candidate, in the order of USUAL_WEIGHTS."""
        together, content = _looked_up(self.together, keys), self._content(keys)
        fitted = (self.taste.source_index if self.anchor.is_source else self.taste.item_index).find(keys)
        baskets, taste = (
            self.taste.baskets[0 * fitted if self.anchor.is_source else fitted],
            products(self._directions(fitted), self.direction),
        )
        of_anchor, of_other = together / (1 + self.taste.baskets[self.row]), together / (1 + baskets)
        trend = np.log(0.1 + self.search.trending.weights_of(keys))
        columns = {
            "bias": np.ones(len(keys)),
            "share_of_anchor": of_anchor,
            "share_of_other": of_other,
            "root_of_anchor": np.sqrt(of_anchor),
            "root_of_other": np.sqrt(of_other),
            "shared_partners": np.sqrt(_looked_up(self.shared, keys)),
            "shared_sessions": np.sqrt(_looked_up(self.in_session, keys)),
            "taste": taste,
            "close_taste": taste**3,
            "content": content,
            "close_content": content**3,
            "trend": trend,
            "high_trend": (trend - 2).clip(0),
            "trend_of_companion": trend * np.sqrt(of_other),
            "baskets": np.log1p(baskets),
        }
        return np.column_stack([columns[name] for name in USUAL_WEIGHTS])

    def scores(self, keys: Array) -> Array:
        fixed = USUAL_WEIGHTS if self.has_events else NEWCOMER_WEIGHTS
        is_learned = len(self.learned) and self.has_events and not self.anchor.is_source
        return expit(self.inputs(keys) @ (self.learned if is_learned else list(fixed.values())))
