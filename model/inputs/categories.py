"""Whether a node's newest value of one text feature, such as a device or a country, is new or rare for it.

A node keeps hashes of its last few distinct values, so the feature needs no vocabulary.
"""

import numpy as np

from model.clock import in_units
from model.compiled import Struct, kernel
from model.events import Array
from model.inputs.block import Input, InputBlock, Meeting, Query, Reader, own_and_partner
from model.inputs.history import by_role, main_role, partners_role, side_of
from model.inputs.wording import GAP, SHARE, YES_OR_NO

KEPT = 6
CHANGE_RATE = 0.2

SIDE = np.dtype(
    [
        ("since", "i8", KEPT),  # when each value first came. The newest value is first.
        ("value", "u4", KEPT),
        ("uses", "f4", KEPT),
        ("count", "f4"),
        ("distinct", "f4"),  # how many times a value has joined the list
        ("changes", "f4"),  # the running share of values that differed from the one before
    ],
    align=True,
)
STATE = by_role(SIDE)

INPUTS = [
    Input(
        "is_new",
        "whether its newest value is one that it has not had, though it has had others",
        unit=YES_OR_NO,
        says="this $feature is new for $it",
        says_of_zero="this $feature is not a change from all that $it has had",
    ),
    Input(
        "share",
        "the share of its events with its newest value",
        unit=SHARE,
        says="$value of $it's events have this $feature",
    ),
    Input(
        "age", "the time since it first had its newest value", unit=GAP, says="$it first had this $feature $value ago"
    ),
    Input("distinct", "about how many values it has had", says="$it has had about $value values of $feature"),
    Input(
        "changes",
        "how often its value has changed lately",
        unit=SHARE,
        says="$feature changed in $value of $it's recent events",
    ),
]


def note(state: Struct, node: Struct, partner: Struct, meeting: Meeting, clock: Struct) -> None:
    if np.isnan(meeting.value):
        return
    side, value, place = side_of(state, meeting.role), np.uint32(meeting.value), 0
    while place < KEPT - 1 and side.uses[place] and side.value[place] != value:
        place += 1
    since, uses = side.since[place], side.uses[place]
    if not uses or side.value[place] != value:  # It takes the place of the value that was used longest ago.
        since, uses = meeting.time, 0
        side.distinct += 1
    for at in range(place, 0, -1):
        side.since[at], side.value[at], side.uses[at] = side.since[at - 1], side.value[at - 1], side.uses[at - 1]
    side.since[0], side.value[0], side.uses[0] = since, value, uses + 1
    side.count += 1
    side.changes += CHANGE_RATE * ((place > 0) + 1e-6 - side.changes)  # The constant keeps off denormal numbers.


@kernel
def _read_one(side: Struct, time: int, clock: Struct, out: Struct) -> None:
    if side.count:
        out.is_new = side.uses[0] == 1 and side.count > 1
        out.share = SHARE.scale * side.uses[0] / side.count
        out.age = in_units(clock, time - side.since[0])
        out.distinct, out.changes = side.distinct, SHARE.scale * side.changes


def read(states: Array, histories: Array, query: Query, clock: Struct, out: Array) -> None:
    row, partner = query.rows[0], query.neighbours[0]
    _read_one(side_of(states[row], main_role(histories[row])), query.time, clock, out[0].own)
    _read_one(side_of(states[partner], partners_role(histories[row])), query.time, clock, out[0].partner)


BLOCK = InputBlock(
    name="categories", state=STATE, note=note, class_inputs=Reader(own_and_partner(INPUTS), read), for_feature="text"
)
