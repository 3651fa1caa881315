"""Fading counts of a node's habits, in a small set-associative hash table.

A source counts its destinations, and so remembers a regular partner long after its list of partners has lost it.
A destination counts where its sources came from, which gives "those who did A do B next" with no training.
"""

import numpy as np

from model.clock import in_units
from model.compiled import Struct, kernel
from model.events import Array
from model.inputs.block import Group, Input, InputBlock, Meeting, Query, Reader
from model.inputs.history import AS_DESTINATION, AS_SOURCE, recent_key

SETS, WAYS = 8, 16
REMEMBERED_EVENTS = 1000
GROWTH = 1 + 1 / REMEMBERED_EVENTS  # Each event counts this much more than the one before, so old ones fade.
RESCALE_ABOVE = 1e6
LOOK_BACK = 5
PAUSES = (2, 300)  # These part quick, usual and slow returns, in the clock's unit.

WENT_TO, CAME_FROM, CAME_BY, CAME_WITHIN = 1, 2, 3, 4  # the kinds of thing that are counted

STATE = np.dtype(
    [
        ("step", "f4"),  # the weight of the newest event
        ("weight", "f4", (SETS, WAYS)),
        ("token", "u2", (SETS, WAYS)),
    ]
)

COUNTS = [
    Input("went_to", "the source's events with the candidate"),
    Input("went_back", "the candidate's events with the source as their destination"),
    Input("came_by", "arrivals at the candidate by way of the source's two newest partners"),
    Input("came_within", "arrivals at the candidate from the source's newest partner, after a like pause"),
    Input(
        "came_from",
        "arrivals at the candidate straight from the source's partner {}",
        {f"back_{n}": f"in event {n + 1}, counting back from its newest" for n in range(LOOK_BACK)},
    ),
]


@kernel
def _token(kind: int, first: int, second: int) -> int:
    """A hash, whose high bits choose a set and whose low 16 bits are stored."""
    mixed = (first + kind) * 0x2545F4914F6CDD1D + second * 0x1B03738712FAD5C9
    return (mixed >> 32) & 0x7FFFFFFF


@kernel
def _pause(src: Struct, time: int, clock: Struct) -> int:
    idle = in_units(clock, time - src.last)
    return int(idle > PAUSES[0]) + int(idle > PAUSES[1])


@kernel
def _count(state: Struct, token: int) -> float:
    group, stored = (token >> 16) % SETS, np.uint16(token & 0xFFFF)
    weight = np.float32(0)
    for way in range(WAYS):
        weight += state.weight[group, way] if state.token[group, way] == stored else np.float32(0)
    return float(weight / max(state.step, 1))


@kernel
def _add(state: Struct, token: int) -> None:
    """Count a token. A new one takes the place of the lightest in its set."""
    group, stored = (token >> 16) % SETS, np.uint16(token & 0xFFFF)
    lightest = 0
    for way in range(WAYS):
        if state.token[group, way] == stored:
            state.weight[group, way] += state.step
            return
        if state.weight[group, way] < state.weight[group, lightest]:
            lightest = way
    state.token[group, lightest] = stored
    state.weight[group, lightest] = state.step


@kernel
def _fade_all(state: Struct) -> None:
    state.step = max(state.step, 1) * GROWTH
    if state.step > RESCALE_ABOVE:
        for group in range(SETS):
            for way in range(WAYS):
                weight = state.weight[group, way] / state.step
                state.weight[group, way] = weight if weight > 1 / RESCALE_ABOVE else 0
        state.step = 1


def note(state: Struct, node: Struct, partner: Struct, meeting: Meeting, clock: Struct) -> None:
    if meeting.role == AS_SOURCE:
        _fade_all(state)
        _add(state, _token(WENT_TO, partner.key, 0))
    if meeting.role == AS_DESTINATION or node.key == partner.key:
        came_from = recent_key(partner, 0)
        _fade_all(state)
        _add(state, _token(CAME_FROM, came_from, 0))
        _add(state, _token(CAME_BY, came_from, recent_key(partner, 1)))
        _add(state, _token(CAME_WITHIN, came_from, _pause(partner, meeting.time, clock)))


def read_pairs(states: Array, histories: Array, query: Query, clock: Struct, out: Array) -> None:
    src, src_state = histories[query.rows[0]], states[query.rows[0]]
    came_from = recent_key(src, 0)
    for at in range(len(out)):
        dst, dst_state = histories[query.rows[1 + at]], states[query.rows[1 + at]]
        if dst.count == 0:
            continue
        count, percent = out[at].count, out[at].percent
        count.went_to = _count(src_state, _token(WENT_TO, dst.key, 0))
        count.went_back = _count(dst_state, _token(WENT_TO, src.key, 0)) if src.count else 0
        count.came_by = _count(dst_state, _token(CAME_BY, came_from, recent_key(src, 1)))
        count.came_within = _count(dst_state, _token(CAME_WITHIN, came_from, _pause(src, query.time, clock)))

        of_dst = 100 / min(dst.count, REMEMBERED_EVENTS)
        percent.went_to = count.went_to * 100 / min(max(src.count, 1), REMEMBERED_EVENTS)
        percent.went_back = count.went_back * of_dst
        percent.came_by = count.came_by * of_dst
        percent.came_within = count.came_within * of_dst
        for back in range(min(LOOK_BACK, max(src.count, 1))):
            count.came_from[back] = _count(dst_state, _token(CAME_FROM, recent_key(src, back), 0))
            percent.came_from[back] = count.came_from[back] * of_dst


BLOCK = InputBlock(
    name="transitions",
    state=STATE,
    note=note,
    pair_inputs=Reader(
        [
            Group("count", "a fading count of {}", COUNTS),
            Group("percent", "{}, as a percentage of that node's recent events", COUNTS),
        ],
        read_pairs,
    ),
)
