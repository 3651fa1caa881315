"""Estimates of the short paths from a source to a candidate, through recent partners.

The counts are lower bounds. A node lists only its newest partners, and the nodes around the source go into a hash
table in which a later one displaces an earlier one. Where all lists are full, that loses about one path in twelve.
"""

import numpy as np

from model.clock import recency
from model.compiled import Struct, inlined, kernel
from model.events import Array
from model.inputs.block import Input, InputBlock, Query, Reader
from model.inputs.history import listed_partners

MARKS = 2048
# A node near the source. `through` has a bit for each of the source's newest events whose partner has met that node.
MARK = np.dtype([("key", "i8"), ("through", "i8"), ("weight", "f8")])
DIRECT = 1 << 30  # the bit that says that the source has met it itself
COUNTED_APART = 4

INPUTS = [
    Input("two_hop", "the source's newest events whose partner has met the candidate"),
    Input("shared", "the partners that the source and the candidate share"),
    Input("shared_recency", "how lately the candidate met those shared partners"),
    Input("peers", "the candidate's partners that have met one of the source's newest partners"),
    Input("three_hop", "the paths of three hops from the source to the candidate"),
    Input("peer_recency", "how lately the candidate met the nodes on those paths"),
    Input("reached", "the source's newest events from which such a path leads"),
    Input("three_hop_share", "the paths of three hops, for each of the candidate's partners"),
    Input("two_hop_weight", "the paths of two hops, where one through a busy node counts less"),
    Input("three_hop_weight", "the paths of three hops, where one through a busy node counts less"),
    Input(
        "three_hop_by",
        "the paths of three hops through the source's partner {}",
        {f"back_{n}": f"in event {n + 1}, counting back from its newest" for n in range(COUNTED_APART)},
    ),
]


@kernel
def _count_bits(bits: int) -> int:
    count = 0
    while bits:
        bits &= bits - 1
        count += 1
    return count


@inlined
def _mark_partners(node: Struct, src: Struct, through: int, weight: float, marks: Array, used: Array) -> None:
    for entry in range(listed_partners(node)):
        key = node.partner_key[entry]
        if key != src.key:
            place = key & (MARKS - 1)
            mark = marks[place]
            marked_before = used[place] and mark.key == key
            mark.through = through | (mark.through if marked_before else 0)
            mark.weight = weight + (mark.weight if marked_before else 0)
            mark.key, used[place] = key, True


@inlined
def _read_candidate(dst: Struct, marks: Array, used: Array, time: int, clock: Struct, out: Struct) -> None:
    place = dst.key & (MARKS - 1)
    if dst.count and used[place] and marks[place].key == dst.key:
        out.two_hop = _count_bits(marks[place].through & ~DIRECT)
        out.two_hop_weight = 8 * marks[place].weight
    reached = 0
    for entry in range(listed_partners(dst)):
        place = dst.partner_key[entry] & (MARKS - 1)
        mark = marks[place]
        if not used[place] or mark.key != dst.partner_key[entry]:
            continue
        lately = recency(clock, time - dst.partner_last[entry])
        if mark.through & DIRECT:
            out.shared += 1
            out.shared_recency += lately
        through = mark.through & ~DIRECT
        if through:
            reached |= through
            out.peers += 1
            out.three_hop += _count_bits(through)
            out.peer_recency += lately
            out.three_hop_weight += 8 * mark.weight
            for back in range(COUNTED_APART):
                out.three_hop_by[back] += (through >> back) & 1
    out.reached = _count_bits(reached)
    out.three_hop_share = 30 * out.three_hop / max(listed_partners(dst), 1)


def read_pairs(states: Array, histories: Array, query: Query, clock: Struct, out: Array) -> None:
    """Mark the nodes within two hops of the source once, and then look up each candidate and its partners."""
    src, neighbours = histories[query.rows[0]], query.neighbours
    marks, used = np.empty(MARKS, MARK), np.zeros(MARKS, np.bool_)
    recent = min(src.count, len(neighbours))
    for back in range(recent):
        through = 0
        for other in range(recent):
            through |= (neighbours[other] == neighbours[back]) << other
        is_its_newest_event = (through & ((1 << back) - 1)) == 0
        if is_its_newest_event:
            neighbour = histories[neighbours[back]]
            _mark_partners(neighbour, src, through, 1 / np.sqrt(1.0 + neighbour.distinct), marks, used)
    _mark_partners(src, src, DIRECT, 0.0, marks, used)
    for at in range(len(out)):
        _read_candidate(histories[query.rows[1 + at]], marks, used, query.time, clock, out[at])


BLOCK = InputBlock(name="paths", pair_inputs=Reader(INPUTS, read_pairs))
