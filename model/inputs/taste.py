"""How well a candidate goes with what the source has had.

These are products and sums of products, and never the vectors themselves, so they mean the same after a new fit.
"""

import numpy as np

from model.compiled import Struct, kernel
from model.events import Array
from model.index import row_of
from model.inputs.block import ForRanker, Input, InputBlock, Query, Reader, with_ranker
from model.inputs.history import AS_DESTINATION, RECENT, recent_key
from model.taste.tables import (
    DAMPING,
    LIFETIME,
    SPANS,
    WIDTH,
    SourceTaste,
    TasteTables,
    add_scaled,
    companions_of,
    dot,
    fitted_row,
    normalise,
)

SPAN_NAMES = {"lifetime": "all its items", "recent": "its recent items", "newest": "its newest items"}

LATEST_NAMES = {name: words for name, words in SPAN_NAMES.items() if name != "lifetime"}

INPUTS = [
    Input("like", "how like the candidate is to the source's taste, by {}", SPAN_NAMES),
    Input("unlike", "how far the candidate is opposed to the source's taste"),
    Input("most_like", "how like it is to the nearest of the source's newest partners"),
    Input("very_like", "about how many of the source's newest partners are very like it"),
    Input("liking", "the liking for it that the source's items predict"),
    Input("lift", "that liking, for each source that the candidate had"),
    Input("item_length", "how strongly the candidate belongs to any taste"),
    Input("popularity", "the sources that the candidate had when taste was fitted"),
    Input("source_length", "how strong the source's taste is"),
    Input("audience_like", "how like the candidate's newest sources are to the source's taste, by {}", SPAN_NAMES),
    Input("audience_unlike", "how far the candidate's newest sources are opposed to the source's taste"),
    Input("audience_agrees", "how like they are to the source's taste, one by one"),
    Input("companion", "how often the candidate shares a basket with {}", LATEST_NAMES),
    Input("close_companion", "the same, for each basket that the candidate is in, with {}", LATEST_NAMES),
]


@kernel
def _read_likeness(taste: TasteTables, source: SourceTaste, item: int, out: Struct) -> None:
    direction, length, popularity = taste.directions[item], taste.lengths[item], taste.popularity[item]
    for span in range(len(SPANS)):
        out.like[span] = 8 * max(dot(direction, source.directions[span]), 0)
    cosine = dot(direction, source.directions[LIFETIME])
    out.unlike = 8 * max(-cosine, 0)
    for other in source.items:
        likeness = max(dot(direction, taste.directions[other]), 0) if other != item else 0
        out.most_like = max(out.most_like, 4 * likeness)
        out.very_like += 8 * likeness**4
    out.liking = 200 * max(cosine, 0) * source.length * length * (1 + popularity) ** DAMPING
    out.lift = 100 * out.liking / (1 + popularity)
    out.item_length, out.popularity = 100 * length, popularity


@kernel
def _read_audience(taste: TasteTables, source: SourceTaste, src: Struct, dst: Struct, room: Array, out: Struct) -> None:
    """A candidate that is newer than the fit has no vector, but the sources that it has had since then do."""
    room[:], members = 0, 0
    for back in range(min(dst.count, RECENT)):
        key = recent_key(dst, back)
        if dst.recent_role[back] == AS_DESTINATION and key != src.key:
            vector = taste.source_vectors[row_of(taste.source_cells, key)]
            add_scaled(room, vector, 1 / np.sqrt(dot(vector, vector) + 1e-12))
            members += 1
    length = normalise(room)
    for span in range(len(SPANS)):
        out.audience_like[span] = 8 * max(dot(room, source.directions[span]), 0)
    cosine = dot(room, source.directions[LIFETIME])
    out.audience_unlike = 8 * max(-cosine, 0)
    out.audience_agrees = 20 * max(cosine, 0) * length / (1 + members)


def read_pairs(states: Array, histories: Array, query: Query, clock: Struct, out: Array, given: ForRanker) -> None:
    src, taste, source, room = histories[query.rows[0]], given.taste, given.source, np.empty(WIDTH, np.float32)
    companion_cells, shares = companions_of(taste, source)
    for at in range(len(out)):
        dst = histories[query.rows[1 + at]]
        out[at].source_length = 100 * source.length
        item = fitted_row(taste, taste.item_cells, dst)
        _read_likeness(taste, source, item, out[at])
        for place, share in enumerate(shares[row_of(companion_cells, item), LIFETIME + 1 :]):
            out[at].companion[place] = 30 * share
            out[at].close_companion[place] = 300 * share / (3 + taste.baskets[item])
        _read_audience(taste, source, src, dst, room, out[at])


BLOCK = InputBlock(name="taste", ranker_inputs=Reader(INPUTS, read_pairs), wanted=with_ranker)
