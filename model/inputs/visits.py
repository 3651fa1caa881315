"""The days on which a node was a source, and how regular they are. A basket or a session is then one visit."""

import numpy as np

from model.compiled import Struct
from model.events import DAY, Array
from model.inputs.block import Input, InputBlock, Meeting, Query, Reader
from model.inputs.history import AS_SOURCE
from model.inputs.wording import DAYS, SHARE

WINDOWS = (3, 7, 14, 28, 56, 112)  # in days
THURSDAY = 3  # the day of the week on which 1970 began, counting from Monday

STATE = np.dtype(
    [
        ("was_active", "u1", WINDOWS[-1]),  # on the day of its newest visit, and on each day before that
        ("first", "i4"),  # in days since 1970
        ("last", "i4"),
        ("last_gap", "f4"),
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
    if not state.count or day > state.last:
        if state.count:
            gap = day - state.last
            state.last_gap, state.longest_gap = gap, max(state.longest_gap, gap)
            state.squared_gaps += gap * gap
            for back in range(WINDOWS[-1] - 1, 0, -1):
                state.was_active[back] = state.was_active[back - gap] if back >= gap else 0
        else:
            state.first = day
        state.was_active[0], state.last, state.count, state.events = 1, day, state.count + 1, 0
    state.events += 1


def read(states: Array, histories: Array, query: Query, clock: Struct, out: Array) -> None:
    state, inputs, today = states[query.rows[0]], out[0], query.time // DAY
    inputs.hour, inputs.weekday = query.time % DAY * 24 / DAY, (today + THURSDAY) % 7 + 1
    if not state.count:
        return
    inputs.count, inputs.events = state.count, state.events
    inputs.events_a_day = histories[query.rows[0]].count_as[AS_SOURCE] / state.count
    inputs.share = SHARE.scale * state.count / (1 + max(today, state.last) - state.first)
    idle = max(today - state.last, 0)
    for at in range(len(WINDOWS)):
        inputs.within[at] = state.was_active[: max(WINDOWS[at] - idle, 0)].sum()
    if state.count > 1:
        usual = (state.last - state.first) / (state.count - 1)
        inputs.usual_gap, inputs.last_gap, inputs.longest_gap = usual, state.last_gap, state.longest_gap
        inputs.irregularity = np.sqrt(max(state.squared_gaps / (state.count - 1) - usual * usual, 0)) / usual
        inputs.overdue = idle / usual


BLOCK = InputBlock(name="visits", state=STATE, note=note, class_inputs=Reader(INPUTS, read), for_classes=True)
