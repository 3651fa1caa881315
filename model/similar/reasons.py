"""Which of a source's earlier items lie behind a suggestion.

The ranker sees a source's taste and content as sums over its items. An item's part in those sums, for one candidate,
is its weight times its likeness to the candidate. A candidate that the source has had is its own first reason.
"""

import numpy as np

from model.content.tables import likeness
from model.events import Array
from model.index import KeyIndex
from model.state.summaries import recent_partners
from model.state.table import Table
from model.weighted import Weighted, first_distinct, highest, is_among

MOST_REASONS, MOST_ITEMS = 3, 300
SMALLEST_SHARE = 0.02
LIFETIME_WEIGHT = 0.15  # of every item. A recent one also has 1 / (2 + the number of newer ones).
ITSELF = 10.0  # a candidate's likeness to itself


def reasons_for(
    table: Table, source: int, past: Array, unwanted: Array, candidates: Array, time: int
) -> list[Weighted]:
    """For each candidate, earlier items with their shares of the whole. `past` is as for a shortlist."""
    taste, contents = table.dynamics.taste, table.dynamics.contents
    node = table.histories[table.index.find(np.array([source]))[0]]
    listed = slice(int(node["distinct"]))
    newest_first = node["partner_key"][listed][np.argsort(-node["partner_last"][listed], kind="stable")]
    recent = newest_first[is_among(newest_first, past)] if len(past) else newest_first
    earlier = first_distinct(np.concatenate([recent, candidates[is_among(candidates, past)], past]), unwanted)[
        :MOST_ITEMS
    ]
    weights = LIFETIME_WEIGHT + is_among(earlier, recent) / (2 + np.arange(len(earlier)))

    directions, rows = taste.directions[taste.item_index.find(earlier)], contents.rows(earlier, time)
    found, index = [], KeyIndex(earlier)
    for candidate in candidates[:, None]:
        by_taste = (directions * taste.directions[taste.item_index.find(candidate)]).sum(axis=1).clip(0)
        by_content = likeness(contents.tables, contents.profile(candidate, np.ones(1), time), rows)
        by_peers = _shared_partners(table, int(candidate[0]), index)
        parts = weights * np.where(earlier == candidate, ITSELF, by_taste**2 + by_content + by_peers)
        shares = parts / (parts.sum() or 1)
        strongest = highest(shares * (shares >= SMALLEST_SHARE), MOST_REASONS)
        found.append(Weighted(earlier[strongest], shares[strongest]))
    return found


def _shared_partners(table: Table, candidate: int, earlier: KeyIndex) -> Array:
    """The share of the candidate's newest partners that have lately had each earlier item. It needs no fit."""
    partners = table.index.find(recent_partners(table, int(table.index.find(np.array([candidate]))[0])))
    theirs = table.histories["partner_key"][np.unique(partners)]
    return np.bincount(earlier.find(theirs).ravel(), minlength=earlier.size)[1:] / max(len(theirs), 4)
