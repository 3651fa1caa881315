"""How much a node has done, and how lately. Times are in the clock's unit, which is a short gap of this log."""

import numpy as np

from model.clock import PERIOD_NAMES, PERIODS, SCALES, fade, in_units
from model.compiled import Struct, kernel
from model.events import Array
from model.inputs.block import Input, InputBlock, Meeting, Query, Reader, of_partner
from model.inputs.history import AS_DESTINATION, AS_SOURCE, RECENT, ROLES
from model.inputs.wording import GAP, YES_OR_NO, Unit

AGED_EVENTS = (3, 7, 15)  # how many places before the newest
NOVELTY_RATE = 0.1
SLOWEST_RHYTHM_RATE = 0.01
COSINE, SINE = 0, 1

STATE = np.dtype(
    [
        ("last_as", "i8", len(ROLES)),
        ("novelty", "f4"),
        ("decayed", "f4", (len(ROLES), SCALES)),  # as of the node's newest event
        ("rhythm", "f4", (len(PERIODS), 2)),  # the mean phase of its events in each period, as cosine and sine
    ],
    align=True,
)

TIME_SCALES = {f"scale_{n}": f"$scale_{n}" for n in range(1, SCALES + 1)}
INPUTS = [
    Input("seen", "whether the node is in any event", unit=YES_OR_NO, says="$it is known", says_of_zero="$it is new"),
    Input("idle", "the time since its newest event", unit=GAP, says="$it has been idle for $value"),
    Input("age", "the time since its first event", unit=GAP, says="$it's first event was $value ago"),
    Input("events", "the number of its events", says="$it has had $value events"),
    Input("partners", "about how many partners it has had", says="$it has had about $value partners"),
    Input(
        "novelty",
        "how often its recent events were with a new partner",
        unit=Unit("share", 4),
        says="$it has lately met new partners at a running rate of $value",
    ),
    Input(
        "last_as_source",
        "whether it was the source of its newest event",
        unit=YES_OR_NO,
        says="$it was the $source in its newest event",
        says_of_zero="$it was not the $source in its newest event",
    ),
    Input("events_as", "the number of its events {}", ROLES, says="$it has had $value events {}"),
    Input("idle_as", "the time since its newest event {}", ROLES, unit=GAP, says="$it has had no event {} for $value"),
    Input(
        "gap",
        "the gap before its {} event",
        {"newest": "newest", "second": "second newest"},
        unit=GAP,
        says="$it's {} event came $value after the one before",
        says_of_zero="$it has no gap before its {} event",
    ),
    Input(
        "age_of",
        "the time since its {} newest event",
        {f"event_{n + 1}": f"{n + 1}th" for n in AGED_EVENTS},
        unit=GAP,
        says="$it's {} newest event was $value ago",
    ),
    Input(
        "decayed",
        "its events {}, fading over {}",
        ROLES,
        TIME_SCALES,
        unit=Unit("number", 4),
        says="$it has had about $value events {} over {}",
    ),
    Input(
        "rhythm",
        "how usual this time of the {} is for it",
        PERIOD_NAMES,
        says="this time of the {} rates $value for $it, from 0.1 for unusual to 2.1 for usual",
    ),
]


@kernel
def _phase(time: int, period: int) -> np.float32:
    return np.float32(2 * np.pi * (time % period) / period)


def note(state: Struct, node: Struct, partner: Struct, meeting: Meeting, clock: Struct) -> None:
    idle = meeting.time - node.last if node.count else 0
    for scale in range(SCALES):
        decay = fade(idle * clock.rates[scale])
        state.decayed[AS_DESTINATION, scale] *= decay
        state.decayed[AS_SOURCE, scale] *= decay
        state.decayed[meeting.role, scale] += 1
    rate = max(1 / (2 + node.count), SLOWEST_RHYTHM_RATE)
    for period in range(len(PERIODS)):
        angle = _phase(meeting.time, PERIODS[period])
        state.rhythm[period, COSINE] += rate * (np.cos(angle) - state.rhythm[period, COSINE])
        state.rhythm[period, SINE] += rate * (np.sin(angle) - state.rhythm[period, SINE])
    # The small constant keeps the mean from sinking into denormal numbers, which are slow.
    state.novelty += NOVELTY_RATE * (meeting.is_new + 1e-6 - state.novelty)
    state.last_as[meeting.role] = meeting.time


@kernel
def _read_one(state: Struct, node: Struct, time: int, clock: Struct, out: Struct) -> None:
    if node.count == 0:
        return
    idle = max(time - node.last, 0)
    out.seen = 1
    out.idle = in_units(clock, idle)
    out.age = in_units(clock, time - node.first)
    out.events = node.count
    out.partners = node.distinct
    out.novelty = 4 * state.novelty
    out.last_as_source = node.recent_role[0] == AS_SOURCE
    for role in (AS_DESTINATION, AS_SOURCE):
        out.events_as[role] = node.count_as[role]
        out.idle_as[role] = in_units(clock, time - state.last_as[role]) if node.count_as[role] else clock.longest
    for back in range(len(out.gap)):
        out.gap[back] = in_units(clock, node.recent_gap[back])

    age, written = float(idle), 0
    for back in range(1, RECENT):
        age += node.recent_gap[back - 1]
        if back in AGED_EVENTS:
            out.age_of[written] = in_units(clock, age) if back < node.count else clock.longest
            written += 1
    for scale in range(SCALES):
        decay = 4 * fade(idle * clock.rates[scale])
        out.decayed[AS_DESTINATION, scale] = state.decayed[AS_DESTINATION, scale] * decay
        out.decayed[AS_SOURCE, scale] = state.decayed[AS_SOURCE, scale] * decay
    for period in range(len(PERIODS)):
        angle = _phase(time, PERIODS[period])
        agreement = state.rhythm[period, COSINE] * np.cos(angle) + state.rhythm[period, SINE] * np.sin(angle)
        out.rhythm[period] = 1.1 + agreement  # The agreement lies between -1 and 1.


def read_nodes(states: Array, histories: Array, query: Query, clock: Struct, out: Array) -> None:
    for at, row in enumerate(query.rows):
        _read_one(states[row], histories[row], query.time, clock, out[at])


def read_newest_partner(states: Array, histories: Array, query: Query, clock: Struct, out: Array) -> None:
    row = query.neighbours[0]
    _read_one(states[row], histories[row], query.time, clock, out[0].partner)


BLOCK = InputBlock(
    name="activity",
    state=STATE,
    note=note,
    node_inputs=Reader(INPUTS, read_nodes),
    class_inputs=Reader([of_partner(INPUTS)], read_newest_partner),
    wanted=lambda config: True,  # Even with no traces, a classifier must know which nodes are new.
)
