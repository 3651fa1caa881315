"""Taste for each kind of event apart, as what a user buys may differ from what they look at."""

from model.compiled import Struct
from model.events import Array
from model.inputs.block import ForRanker, Input, InputBlock, Query, Reader, with_ranker
from model.inputs.kinds import KINDS
from model.kinds import MOST_KINDS
from model.taste.tables import direction_of, dot, fitted_row, normalise, tastes_by_kind

INPUTS = [
    Input("like", "how like the candidate is to the items in the source's events of {}", KINDS),
    Input("like_asked", "how like it is to those in its events of the kinds asked about"),
    Input("unlike_asked", "how far it is opposed to those"),
    Input("like_unwanted", "how like it is to those that the source returned or disliked"),
]


def read_pairs(states: Array, histories: Array, query: Query, clock: Struct, out: Array, given: ForRanker) -> None:
    taste, src = given.taste, histories[query.rows[0]]
    by_kind = tastes_by_kind(taste, src, given.partner_kinds)
    asked, unwanted = direction_of(by_kind, query.kinds), direction_of(by_kind, ~given.liked_kinds)
    for kind in range(MOST_KINDS):
        normalise(by_kind[kind])
    for at in range(len(out)):
        direction = taste.directions[fitted_row(taste, taste.item_cells, histories[query.rows[1 + at]])]
        for kind in range(MOST_KINDS):
            out[at].like[kind] = 8 * max(dot(direction, by_kind[kind]), 0)
        cosine = dot(direction, asked)
        out[at].like_asked, out[at].unlike_asked = 8 * max(cosine, 0), 8 * max(-cosine, 0)
        out[at].like_unwanted = 8 * max(dot(direction, unwanted), 0)


BLOCK = InputBlock(name="kind_taste", ranker_inputs=Reader(INPUTS, read_pairs), wanted=with_ranker, needs="kinds")
