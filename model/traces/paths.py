"""Exact counts of the short paths from a source to a candidate, through recent partners."""

import numpy as np

from model.clock import in_units
from model.compiled import Struct, kernel
from model.events import Array
from model.traces.partners import partner_total

MARKS = 2048
MARK = np.dtype([("key", "i8"), ("query", "i4"), ("through", "i4"), ("weight", "f8")])
DIRECT = 1 << 30
APART = 4  # the newest partners each get an input of their own
PATH_INPUTS = 10 + APART


@kernel
def mark_partners(node: Struct, skip: int, through: int, weight: float, query: int, marks: Array) -> None:
    """Note that `node`'s partners are reached `through` it: a bit for each recent event of the source, or DIRECT."""
    for slot in range(partner_total(node)):
        key = node.partner_key[slot]
        mark = marks[key & (MARKS - 1)]
        if key != skip:
            same = (mark.query == query) & (mark.key == key)
            mark.through = through | (mark.through if same else 0)
            mark.weight = weight + (mark.weight if same else 0)
            mark.key, mark.query = key, query


@kernel
def read_paths(dst: Struct, query: int, marks: Array, time: int, clock: Struct, out: Array) -> None:
    mark = marks[dst.key & (MARKS - 1)]
    if dst.count and mark.query == query and mark.key == dst.key:
        out[0] = _ones(mark.through & ~DIRECT)
        out[8] = 8 * mark.weight
    reached = 0
    for slot in range(partner_total(dst)):
        key = dst.partner_key[slot]
        mark = marks[key & (MARKS - 1)]
        if mark.query != query or mark.key != key:
            continue
        freshness = clock.longest / (1 + in_units(clock, time - dst.partner_last[slot]))
        if mark.through & DIRECT:
            out[1] += 1
            out[2] += freshness
        through = mark.through & ~DIRECT
        if through:
            reached |= through
            out[3] += 1
            out[4] += _ones(through)
            out[5] += freshness
            out[9] += 8 * mark.weight
            for back in range(APART):
                out[10 + back] += through >> back & 1
    out[6] = _ones(reached)
    out[7] = 30 * out[4] / max(partner_total(dst), 1)


@kernel
def _ones(bits: int) -> int:
    count = 0
    while bits:
        bits &= bits - 1
        count += 1
    return count
