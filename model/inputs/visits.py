"""The days on which a node was a source, and how regular they are. A basket or a session is then one visit."""

import numpy as np

from model.compiled import Struct
from model.events import DAY, Array
from model.inputs.block import Input, InputBlock, Meeting, Query, Reader
from model.inputs.history import AS_SOURCE
from model.inputs.wording import DAYS, SHARE

WINDOWS = (3, 7, 14, 28, 56, 112)  # in days
KEPT = 12
THURSDAY = 3  # the day of the week on which 1970 began, counting from Monday

STATE = np.dtype(
    [
        ("days", "i4", KEPT),  # its newest visits, newest first, in days since 1970
        ("first", "i4"),
        ("count", "f4"),
        ("longest_gap", "f4"),
        ("squared_gaps", "f4"),
        ("events", "f4"),  # in its newest visit
    ],
    align=True,
)

INPUTS = [
    Input("count", "the days on which it was active", says="$it has been active on $value days"),
    Input(
        "within",
        "its active days among the last {}",
        {f"days_{n}": str(n) for n in WINDOWS},
        says="$it was active on $value of the last {} days",
    ),
    Input(
        "share",
        "the share of the days since its first on which it was active",
        unit=SHARE,
        says="$it has been active on $value of days",
    ),
    Input(
        "usual_gap",
        "the mean gap between its active days",
        unit=DAYS,
        says="$it usually comes back after $value",
        says_of_zero="$it has never come back on another day",
    ),
    Input(
        "last_gap",
        "the gap before its newest active day",
        unit=DAYS,
        says="$it last came back after $value",
        says_of_zero="$it has never come back on another day",
    ),
    Input(
        "longest_gap",
        "the longest gap between its active days",
        unit=DAYS,
        says="$it's longest break was $value",
        says_of_zero="$it has never come back on another day",
    ),
    Input(
        "irregularity", "the spread of its gaps over their mean", says="$it's breaks vary by $value times their mean"
    ),
    Input("overdue", "its silence over its usual gap", says="$it has been away for $value times its usual break"),
    Input("events", "its events on its newest active day", says="$it had $value events on its newest active day"),
    Input("events_a_day", "its events for each active day", says="$it has $value events on an active day"),
    Input("hour", "the hour of the day, in UTC", says="it is $value hours into the day, in UTC"),
    Input("weekday", "the day of the week, from 1 for Monday", says="it is day $value of the week, from Monday"),
]


def note(state: Struct, node: Struct, partner: Struct, meeting: Meeting, clock: Struct) -> None:
    if meeting.role != AS_SOURCE:
        return
    day = meeting.time // DAY
    if not state.count or day > state.days[0]:
        if state.count:
            gap = day - state.days[0]
            state.longest_gap = max(state.longest_gap, gap)
            state.squared_gaps += gap * gap
        else:
            state.first = day
        for back in range(KEPT - 1, 0, -1):
            state.days[back] = state.days[back - 1]
        state.days[0], state.count, state.events = day, state.count + 1, 0
    state.events += 1


def read(states: Array, histories: Array, query: Query, clock: Struct, out: Array) -> None:
    state, inputs, today = states[query.rows[0]], out[0], query.time // DAY
    inputs.hour, inputs.weekday = query.time % DAY * 24 / DAY, (today + THURSDAY) % 7 + 1
    if not state.count:
        return
    inputs.count, inputs.events = state.count, state.events
    inputs.events_a_day = histories[query.rows[0]].count_as[AS_SOURCE] / state.count
    inputs.share = SHARE.scale * state.count / (1 + max(today, state.days[0]) - state.first)
    for back in range(min(int(state.count), KEPT)):
        for at in range(len(WINDOWS)):
            inputs.within[at] += today - state.days[back] < WINDOWS[at]
    if state.count > 1:
        usual = (state.days[0] - state.first) / (state.count - 1)
        inputs.usual_gap, inputs.last_gap, inputs.longest_gap = usual, state.days[0] - state.days[1], state.longest_gap
        inputs.irregularity = np.sqrt(max(state.squared_gaps / (state.count - 1) - usual * usual, 0)) / usual
        inputs.overdue = max(today - state.days[0], 0) / usual


BLOCK = InputBlock(name="visits", state=STATE, note=note, class_inputs=Reader(INPUTS, read), for_classes=True)
