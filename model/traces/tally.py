"""Fading counts of a node's habits, in a small set-associative table.

A source counts its destinations, which remembers a regular partner long after the partner list has lost it.
A destination counts where its sources came from, which gives "those who did A do B next" with no training.
"""

import numpy as np

from model.clock import in_units
from model.compiled import Struct, kernel
from model.events import Array
from model.traces.partners import recent_key
from model.traces.record import TALLY_SETS, TALLY_WAYS

GROWTH = 1 + 1 / 1000  # each event counts this much more than the one before
LOOK_BACK = 5
TALLY_INPUTS = 2 * (LOOK_BACK + 4)

WENT_TO, CAME_FROM, CAME_BY, CAME_WITHIN = 1, 2, 3, 4


@kernel
def _token(kind: int, first: int, second: int) -> int:
    mixed = (first + kind) * 0x2545F4914F6CDD1D + second * 0x1B03738712FAD5C9
    return (mixed >> 32) & 0x7FFFFFFF


@kernel
def _pace(src: Struct, time: int, clock: Struct) -> int:
    idle = in_units(clock, time - src.last)
    return int(idle > 2) + int(idle > 300)


@kernel
def _count(node: Struct, token: int) -> float:
    group, mark = (token >> 16) % TALLY_SETS, np.uint16(token & 0xFFFF)
    weight = np.float32(0)
    for way in range(TALLY_WAYS):
        weight += node.tally_weight[group, way] if node.tally_token[group, way] == mark else np.float32(0)
    return float(weight / max(node.tally_step, 1))


@kernel
def _add(node: Struct, token: int) -> None:
    group, mark = (token >> 16) % TALLY_SETS, np.uint16(token & 0xFFFF)
    lightest = 0
    for way in range(TALLY_WAYS):
        if node.tally_token[group, way] == mark:
            node.tally_weight[group, way] += node.tally_step
            return
        if node.tally_weight[group, way] < node.tally_weight[group, lightest]:
            lightest = way
    node.tally_token[group, lightest] = mark
    node.tally_weight[group, lightest] = node.tally_step


@kernel
def _age(node: Struct) -> None:
    node.tally_step = max(node.tally_step, 1) * GROWTH
    if node.tally_step > 1e6:
        for group in range(TALLY_SETS):
            for way in range(TALLY_WAYS):
                weight = node.tally_weight[group, way] / node.tally_step
                node.tally_weight[group, way] = weight if weight > 1e-6 else 0
        node.tally_step = 1


@kernel
def note_tally(src: Struct, dst: Struct, time: int, clock: Struct) -> None:
    _age(src)
    _add(src, _token(WENT_TO, dst.key, 0))
    _age(dst)
    last = recent_key(src, 0)
    _add(dst, _token(CAME_FROM, last, 0))
    _add(dst, _token(CAME_BY, last, recent_key(src, 1)))
    _add(dst, _token(CAME_WITHIN, last, _pace(src, time, clock)))


@kernel
def read_tally(src: Struct, dst: Struct, time: int, clock: Struct, out: Array) -> None:
    if dst.count == 0:
        return
    last = recent_key(src, 0)
    out[0] = _count(src, _token(WENT_TO, dst.key, 0))
    out[1] = _count(dst, _token(WENT_TO, src.key, 0)) if src.count else 0
    out[2] = _count(dst, _token(CAME_BY, last, recent_key(src, 1)))
    out[3] = _count(dst, _token(CAME_WITHIN, last, _pace(src, time, clock)))
    for back in range(min(LOOK_BACK, max(src.count, 1))):
        out[4 + back] = _count(dst, _token(CAME_FROM, recent_key(src, back), 0))
    half = TALLY_INPUTS // 2
    for at in range(half):
        events = dst.count if at else max(src.count, 1)
        out[half + at] = 100 * out[at] / min(events, 1 / (GROWTH - 1))
