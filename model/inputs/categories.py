"""Whether a node's newest value of one text feature, such as a device or a country, is new or rare for it.

A node keeps hashes of its newest and its most used values, so the feature needs no vocabulary. Each input is 0 when
nothing is unusual, and so is each one about the newest value when that is missing.
"""

import numpy as np

from model.clock import recency
from model.compiled import Struct, kernel
from model.events import Array
from model.inputs.block import Input, InputBlock, Meeting, Query, Reader, own_and_partner
from model.inputs.history import by_role, main_role, partners_role, side_of
from model.inputs.wording import RECENCY, SHARE, YES_OR_NO

KEPT = 6
CHANGE_RATE = 0.2

SIDE = np.dtype(
    [
        ("since", "i8", KEPT),  # when each value joined the list, whose newest is first
        ("began", "i8"),  # the time of the first value of all
        ("value", "u4", KEPT),
        ("uses", "f4", KEPT),
        ("count", "f4"),
        ("joined", "f4"),  # how many times a value has joined the list, after the first
        ("is_missing", "f4"),  # whether the newest event lacks the feature
        ("changes", "f4"),  # the running share of values that differed from the one before
    ],
    align=True,
)
STATE = by_role(SIDE)

USUAL = "nothing is new about this $feature for $it"
INPUTS = [
    Input(
        "is_new",
        "whether its newest value is not among its latest or most used, though it has had others",
        unit=YES_OR_NO,
        says="this $feature is new for $it, or was rare and long ago",
        says_of_zero=USUAL,
    ),
    Input(
        "rarity",
        "about the share of its events with another value than its newest",
        unit=SHARE,
        says="about $value of $it's events have another $feature",
        says_of_zero=USUAL,
    ),
    Input(
        "recency",
        "how lately it took up its newest value, unless it had that from the start",
        unit=RECENCY,
        says="$it took up this $feature $value ago",
        says_of_zero=USUAL,
    ),
    Input(
        "joined",
        "how often it has taken up a value",
        says="$it has taken up another $feature $value times",
        says_of_zero="$it has never changed its $feature",
    ),
    Input(
        "changes",
        "how often its value has changed lately",
        unit=SHARE,
        says="$feature changed in $value of $it's recent events",
    ),
]


def note(state: Struct, node: Struct, partner: Struct, meeting: Meeting, clock: Struct) -> None:
    side = side_of(state, meeting.role)
    side.is_missing = np.isnan(meeting.value)
    if side.is_missing:
        return
    value, place = np.uint32(meeting.value), 0
    while place < KEPT - 1 and side.uses[place] and side.value[place] != value:
        place += 1
    since, uses = side.since[place], side.uses[place]
    if not uses or side.value[place] != value:
        for older in range(place - 1, KEPT // 2 - 1, -1):  # It replaces the least used of the older half.
            place = older if side.uses[older] < side.uses[place] else place
        since, uses = meeting.time, 0
        side.joined += side.count > 0
        side.began = side.began if side.count else meeting.time
    for at in range(place, 0, -1):
        side.since[at], side.value[at], side.uses[at] = side.since[at - 1], side.value[at - 1], side.uses[at - 1]
    side.since[0], side.value[0], side.uses[0] = since, value, uses + 1
    side.count += 1
    side.changes += CHANGE_RATE * ((place > 0) + 1e-6 - side.changes)  # The constant keeps off denormal numbers.


@kernel
def _read_one(side: Struct, time: int, clock: Struct, out: Struct) -> None:
    out.joined, out.changes = side.joined, SHARE.scale * side.changes
    if side.count and not side.is_missing:
        out.is_new = side.uses[0] == 1 and side.count > 1
        out.rarity = SHARE.scale * (1 - side.uses[0] / side.count)
        out.recency = recency(clock, time - side.since[0]) if side.since[0] > side.began else 0


def read(states: Array, histories: Array, query: Query, clock: Struct, out: Array) -> None:
    row, partner = query.rows[0], query.neighbours[0]
    _read_one(side_of(states[row], main_role(histories[row])), query.time, clock, out[0].own)
    _read_one(side_of(states[partner], partners_role(histories[row])), query.time, clock, out[0].partner)


BLOCK = InputBlock(
    name="categories", state=STATE, note=note, class_inputs=Reader(own_and_partner(INPUTS), read), for_feature="text"
)
