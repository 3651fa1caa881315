"""What is usual for a node in one numeric feature, and how its newest value compares.

Values are in the feature's spread. A node keeps its events as source apart from those as destination.
"""

import numpy as np

from model.clock import fade
from model.compiled import Struct, kernel
from model.events import Array
from model.inputs.block import Input, InputBlock, Meeting, Query, Reader, own_and_partner
from model.inputs.history import by_role, main_role, partners_role, side_of
from model.inputs.wording import AMOUNT

FADED = (3, 4, 5)  # the clock's time scales that sums fade over
SPANS = {f"scale_{at + 1}": f"$scale_{at + 1}" for at in FADED}
SLOWEST_RATE, QUICK_RATE = 0.02, 0.25  # of the running means
SMALL = 0.01  # It keeps ratios finite.

SIDE = np.dtype(
    [
        ("last", "i8"),  # the time of the newest value
        ("count", "f4"),
        ("newest", "f4"),
        ("mean", "f4"),  # These three are of the values before the newest.
        ("variance", "f4"),
        ("highest", "f4"),
        ("recent", "f4"),
        ("total", "f4"),
        ("occasions", "f4"),
        ("occasion", "f4"),  # the sum at the newest time
        ("faded_sum", "f4", len(FADED)),
        ("faded_count", "f4", len(FADED)),
    ],
    align=True,
)
STATE = by_role(SIDE)

INPUTS = [
    Input("newest", "its newest value", unit=AMOUNT, says="$feature is $value in $it's newest event"),
    Input("usual", "its usual value", unit=AMOUNT, says="$it's usual $feature is $value"),
    Input(
        "times_usual",
        "its newest value over its usual one",
        says="$feature is $value times $it's usual",
        says_of_zero="$it has no earlier $feature to compare with, or its newest is 0",
    ),
    Input(
        "deviations",
        "how many standard deviations its newest value lies from its usual one",
        says="$feature is $value standard deviations from $it's usual",
    ),
    Input("times_highest", "its newest value over its highest before", says="$feature is $value times $it's highest"),
    Input("recent", "its last few values over its usual one", says="$it's recent $feature is $value times its usual"),
    Input("total", "the sum of its values", unit=AMOUNT, says="$it's total $feature is $value"),
    Input(
        "occasion",
        "the sum on its newest occasion",
        unit=AMOUNT,
        says="$it's newest occasion totals $value in $feature",
    ),
    Input("an_occasion", "the mean sum of an occasion", unit=AMOUNT, says="$it's $feature totals $value an occasion"),
    Input("sum", "its sum, fading over {}", SPANS, unit=AMOUNT, says="$it's $feature totals $value over {}"),
    Input("mean", "its mean, fading over {}", SPANS, unit=AMOUNT, says="$it's mean $feature is $value over {}"),
]


def note(state: Struct, node: Struct, partner: Struct, meeting: Meeting, clock: Struct) -> None:
    side, value = side_of(state, meeting.role), meeting.value
    if np.isnan(value):
        return
    if side.count:
        rate, step = max(1 / side.count, SLOWEST_RATE), side.newest - side.mean
        side.mean += rate * step
        side.variance = (1 - rate) * (side.variance + rate * step * step)
        side.highest = max(side.highest, side.newest) if side.count > 1 else side.newest
    if not side.count or meeting.time > side.last:  # A basket is one occasion.
        side.occasions, side.occasion = side.occasions + 1, 0
    for at in range(len(FADED)):
        decay = fade((meeting.time - side.last) * clock.rates[FADED[at]]) if side.count else 0
        side.faded_sum[at] = side.faded_sum[at] * decay + value
        side.faded_count[at] = side.faded_count[at] * decay + 1
    side.count += 1
    side.recent += max(1 / side.count, QUICK_RATE) * (value - side.recent)
    side.total += value
    side.occasion += value
    side.newest, side.last = value, meeting.time


@kernel
def _read_one(side: Struct, time: int, clock: Struct, out: Struct) -> None:
    if not side.count:
        return
    out.newest, out.total, out.occasion = side.newest, side.total, side.occasion
    out.an_occasion = side.total / side.occasions
    for at in range(len(FADED)):
        out.sum[at] = side.faded_sum[at] * fade(max(time - side.last, 0) * clock.rates[FADED[at]])
        out.mean[at] = side.faded_sum[at] / side.faded_count[at]
    if side.count > 1:
        size = max(abs(side.mean), SMALL)
        out.usual, out.times_usual, out.recent = side.mean, side.newest / size, side.recent / size
        out.times_highest = side.newest / max(abs(side.highest), SMALL)
        # A few values say little of the spread, so it is drawn towards the feature's own.
        out.deviations = (side.newest - side.mean) / np.sqrt(side.variance + 1 / side.count**2)


def read(states: Array, histories: Array, query: Query, clock: Struct, out: Array) -> None:
    row, partner = query.rows[0], query.neighbours[0]
    _read_one(side_of(states[row], main_role(histories[row])), query.time, clock, out[0].own)
    _read_one(side_of(states[partner], partners_role(histories[row])), query.time, clock, out[0].partner)


BLOCK = InputBlock(
    name="amounts", state=STATE, note=note, class_inputs=Reader(own_and_partner(INPUTS), read), for_feature="number"
)
