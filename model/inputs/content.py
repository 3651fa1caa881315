"""How well a candidate's attributes go with those of the source's items, and with the source's own."""

import numpy as np

from model.compiled import Struct, kernel, lowest_bit
from model.content.tables import GROUPS, MOST_TERMS, ContentTables, content_row
from model.events import Array
from model.index import add_keys, cells_for, row_of
from model.inputs.block import ForRanker, Input, InputBlock, Query, Reader, with_ranker
from model.inputs.history import AS_SOURCE, PARTNERS, listed_partners
from model.inputs.taste import SPAN_NAMES
from model.taste.tables import LIFETIME, SPANS, WIDTH, dot, fitted_row, taste_by_content

# The source's newest items are weighed in each of these ways.
WEIGHINGS = {
    **SPAN_NAMES,
    "asked": "its items of the kinds asked about",
    "unwanted": "the items that it returned or disliked",
}
EVENLY, BY_RECENCY, NEWEST_ONLY, ASKED, UNWANTED = range(len(WEIGHINGS))
ITSELF = PARTNERS  # the place of the source's own content, after that of its items

INPUTS = [
    Input("described", "whether the candidate has attributes"),
    Input("like", "how like the candidate's attributes are to those of the source's items, by {}", WEIGHINGS),
    Input("very_like", "the same, where only close matches count, by {}", WEIGHINGS),
    Input("most_like", "how like they are to those of the nearest of its items"),
    Input(
        "shared",
        "how much of its {} the candidate shares with the source's recent items",
        {f"group_{n}": f"attribute number {n}" for n in range(1, GROUPS + 1)},
    ),
    Input("like_source", "how like the candidate's attributes are to the source's own"),
    Input("suits_taste", "how well items with such attributes suit the source's taste, by {}", SPAN_NAMES),
    Input("opposes_taste", "how far they are opposed to it"),
    Input("liked_by_such", "how well the candidate suits sources with this one's attributes"),
    Input("such_liked_by_such", "how well items with such attributes suit sources with this one's"),
]


@kernel
def _items_of(src: Struct, query: Query, given: ForRanker) -> tuple[Array, Array]:
    """The content row of each of the source's partners, and its share in each weighing. Both go by entry."""
    rows, shares = np.zeros(PARTNERS + 1, np.int64), np.zeros((PARTNERS, UNWANTED + 1), np.float32)
    for entry in range(listed_partners(src)):
        if src.partner_count[entry, AS_SOURCE]:
            rows[entry], newer = content_row(given.contents, src.partner_key[entry], query.time), 0
            for other in range(listed_partners(src)):
                newer += src.partner_count[other, AS_SOURCE] > 0 and src.partner_last[other] > src.partner_last[entry]
            is_wanted = given.is_wanted[entry] and rows[entry] > 0
            shares[entry, EVENLY], shares[entry, BY_RECENCY] = is_wanted, is_wanted / (2 + newer)
            shares[entry, NEWEST_ONLY] = is_wanted and newer == 0
            shares[entry, ASKED] = (given.partner_kinds[entry] & query.kinds > 0) / (4 + newer)
            shares[entry, UNWANTED] = not given.is_wanted[entry]
    rows[ITSELF] = content_row(given.contents, given.keys[0], query.time)
    return rows, shares / np.maximum(shares.sum(axis=0), np.float32(1e-6))


@kernel
def _holders_by_term(contents: ContentTables, rows: Array) -> tuple[Array, Array]:
    """The cells of an index of these rows' terms, and by its rows a bit for each of them that has the term."""
    terms, places, count = np.empty(len(rows) * MOST_TERMS, np.int64), np.empty(len(rows) * MOST_TERMS, np.int64), 0
    for place, row in enumerate(rows):
        for term in contents.terms[row]:
            if not term:
                break
            terms[count], places[count] = term, place
            count += 1
    cells, numbers, size = add_keys(cells_for(count), terms[:count], 1)
    holders = np.zeros(size, np.int64)
    for at in range(count):
        holders[numbers[at]] |= 1 << places[at]
    return cells, holders


@kernel
def _read_likeness(
    contents: ContentTables,
    row: int,
    items: Array,
    shares: Array,
    by_term: tuple[Array, Array],
    room: Array,
    out: Struct,
) -> None:
    cosines, in_group, shared = room[: len(items)], room[-2 * GROUPS : -GROUPS], room[-GROUPS:]
    room[:], (cells, holders) = 0, by_term
    for term in contents.terms[row]:
        if not term:
            break
        weight, group = contents.weights[term] ** 2, contents.groups[term]
        in_group[group] += weight
        bits = holders[row_of(cells, int(term))]
        while bits:
            place = lowest_bit(bits)
            cosines[place] += weight
            shared[group] += weight * shares[place, BY_RECENCY] if place != ITSELF else 0
            bits &= bits - 1
    for place in range(ITSELF):
        if not cosines[place] or items[place] == row:
            continue
        cosine = cosines[place] * contents.scale[row] * contents.scale[items[place]]
        for weighing in range(shares.shape[1]):
            out.like[weighing] += 30 * shares[place, weighing] * cosine
            out.very_like[weighing] += 200 * shares[place, weighing] * cosine**3
        out.most_like = max(out.most_like, 8 * cosine * (shares[place, EVENLY] > 0))
    out.like_source = 8 * cosines[ITSELF] * contents.scale[row] * contents.scale[items[ITSELF]]
    for group in range(GROUPS):
        out.shared[group] = 20 * shared[group] / in_group[group] if in_group[group] else 0


def read_pairs(states: Array, histories: Array, query: Query, clock: Struct, out: Array, given: ForRanker) -> None:
    contents, taste, own_taste = given.contents, given.taste, given.source.directions
    items, shares = _items_of(histories[query.rows[0]], query, given)
    holders, room = _holders_by_term(contents, items), np.empty(len(items) + 2 * GROUPS, np.float32)
    of_such_sources, of_such_items = np.empty(WIDTH, np.float32), np.empty(WIDTH, np.float32)
    taste_by_content(taste.source_terms, contents, items[ITSELF], of_such_sources)
    for at in range(len(out)):
        pair, row = out[at], content_row(contents, given.keys[1 + at], query.time)
        item = fitted_row(taste, taste.item_cells, histories[query.rows[1 + at]])
        pair.liked_by_such = 8 * max(dot(taste.directions[item], of_such_sources), 0)
        if contents.scale[row]:
            pair.described = 1
            _read_likeness(contents, row, items, shares, holders, room, pair)
            taste_by_content(taste.item_terms, contents, row, of_such_items)
            for span in SPANS:
                pair.suits_taste[span] = 8 * max(dot(of_such_items, own_taste[span]), 0)
            pair.opposes_taste = 8 * max(-dot(of_such_items, own_taste[LIFETIME]), 0)
            pair.such_liked_by_such = 8 * max(dot(of_such_items, of_such_sources), 0)


BLOCK = InputBlock(name="content", ranker_inputs=Reader(INPUTS, read_pairs), wanted=with_ranker, needs="attributes")
