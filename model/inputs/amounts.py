"""What is usual for a node in one numeric feature, and how its newest value compares.

Values are in the feature's spread. A node keeps its events as source apart from those as destination.
A value enters the means and the fading sums as at most MOST_TIMES_USUAL times the node's usual one, so that one mistake
does not hide all that follows it.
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
MOST_TIMES_USUAL = 10
SMALL = 0.01  # It keeps ratios finite.

SIDE = np.dtype(
    [
        ("last", "i8"),  # the time of the newest value
        ("count", "f4"),
        ("newest", "f4"),
        ("limited", "f4"),  # the newest value, as it enters the means
        ("is_missing", "f4"),  # whether the newest event lacks the feature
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

NO_USUAL = "$it has no usual $feature to compare with"
NO_COMPARISON = "$feature is missing or 0, or $it has no earlier one to compare with"
INPUTS = [
    Input(
        "newest",
        "its newest value",
        unit=AMOUNT,
        says="$feature is $value in $it's newest event",
        says_of_zero="$feature is missing or 0 in $it's newest event",
    ),
    Input("usual", "its usual value", unit=AMOUNT, says="$it's usual $feature is $value", says_of_zero=NO_USUAL),
    Input(
        "times_usual",
        "its newest value over its usual one",
        says="$feature is $value times $it's usual",
        says_of_zero=NO_COMPARISON,
    ),
    Input(
        "deviations",
        "how many standard deviations its newest value lies from its usual one",
        says="$feature is $value standard deviations from $it's usual",
        says_of_zero="$feature is not known to differ from $it's usual",
    ),
    Input(
        "times_highest",
        "its newest value over its highest before",
        says="$feature is $value times $it's highest, outliers aside",
        says_of_zero=NO_COMPARISON,
    ),
    Input(
        "recent",
        "its last few values over its usual one",
        says="$it's recent $feature is $value times its usual",
        says_of_zero=NO_USUAL,
    ),
    Input("total", "the sum of its values", unit=AMOUNT, says="$it's total $feature is $value"),
    Input(
        "occasion",
        "the sum on its newest occasion",
        unit=AMOUNT,
        says="$it's newest occasion totals $value in $feature",
    ),
    Input("an_occasion", "the mean sum of an occasion", unit=AMOUNT, says="$it's $feature totals $value an occasion"),
    Input(
        "sum",
        "its sum, fading over {}",
        SPANS,
        unit=AMOUNT,
        says="$it's $feature totals $value over {}, outliers aside",
    ),
    Input("mean", "its mean, fading over {}", SPANS, unit=AMOUNT, says="$it's usual $feature is $value over {}"),
]


def note(state: Struct, node: Struct, partner: Struct, meeting: Meeting, clock: Struct) -> None:
    side, value = side_of(state, meeting.role), meeting.value
    if not side.count or meeting.time > side.last:
        side.occasion = 0
    side.is_missing = np.isnan(value)
    if side.is_missing:
        return
    if side.count:
        rate, step = max(1 / side.count, SLOWEST_RATE), side.limited - side.mean
        side.mean += rate * step
        side.variance = (1 - rate) * (side.variance + rate * step * step)
        side.highest = max(side.highest, side.limited) if side.count > 1 else side.limited
    limit = MOST_TIMES_USUAL * max(abs(side.mean), 1)
    limited = min(max(value, -limit), limit)
    if not side.count or meeting.time > side.last:  # A basket is one occasion.
        side.occasions += 1
    for at in range(len(FADED)):
        decay = fade((meeting.time - side.last) * clock.rates[FADED[at]]) if side.count else 0
        side.faded_sum[at] = side.faded_sum[at] * decay + limited
        side.faded_count[at] = side.faded_count[at] * decay + 1
    side.count += 1
    side.recent += max(1 / side.count, QUICK_RATE) * (limited - side.recent)
    side.total += value
    side.occasion += value
    side.newest, side.limited, side.last = value, limited, meeting.time


@kernel
def _read_one(side: Struct, time: int, clock: Struct, out: Struct) -> None:
    if not side.count:
        return
    out.newest, out.total, out.occasion = 0 if side.is_missing else side.newest, side.total, side.occasion
    out.an_occasion = side.total / side.occasions
    for at in range(len(FADED)):
        out.sum[at] = side.faded_sum[at] * fade(max(time - side.last, 0) * clock.rates[FADED[at]])
        out.mean[at] = side.faded_sum[at] / side.faded_count[at]
    if side.count > 1:
        size = max(abs(side.mean), SMALL)
        out.usual, out.recent = side.mean, side.recent / size
        if side.is_missing:
            return
        out.times_usual = side.newest / size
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
