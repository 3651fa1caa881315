"""When a node's labelled events happened, and whether the run of them has ended.

A count says only that a terminal was once compromised. These say that it still is: its newest events that are old
enough to have been reported were reported. All the classes that raise an alert count alike.
"""

import numpy as np

from model.clock import in_units, recency
from model.compiled import Struct, kernel
from model.events import Array
from model.inputs.block import Input, InputBlock, Query, Reader, own_and_partner
from model.inputs.history import RECENT, by_role, main_role, partners_role, side_of
from model.inputs.wording import GAP, RECENCY, SHARE

KEPT = 8
NTH = {"newest": "newest", "second": "second newest", "fourth": "fourth newest", "eighth": "eighth newest"}
PLACES = (0, 1, 3, 7)

SIDE = np.dtype(
    [
        ("times", "i8", KEPT),  # that the labels describe, newest first
        ("first", "i8"),
        ("delay", "i8"),
        ("listed", "i8"),
    ]
)
STATE = by_role(SIDE)

NONE = "$it has no reported event"
INPUTS = [
    Input(
        "recency",
        "how lately its {} reported event happened",
        NTH,
        unit=RECENCY,
        says="$it's {} reported event was $value ago",
        says_of_zero="$it has no {} reported event",
    ),
    Input(
        "began",
        "the time since its first reported event",
        unit=GAP,
        says="$it's first reported event was $value ago",
        says_of_zero=NONE,
    ),
    Input(
        "clean_before",
        "the time from its first event to its first reported one",
        unit=GAP,
        says="$it had no reported event in its first $value",
        says_of_zero="$it has no clean past before a reported event",
    ),
    Input(
        "share",
        "the share of its events since its {} reported one that were reported",
        NTH,
        unit=SHARE,
        says="about $value of $it's events were reported, from its {} reported one on",
        says_of_zero="$it has no {} reported event",
    ),
    Input(
        "clean",
        "its events since the newest reported one that are too old to be reported",
        says="$it has had $value clean events since its newest reported one",
        says_of_zero="$it has had no clean event since a reported one",
    ),
    Input(
        "streak",
        "how many of its newest events that are old enough were reported, in a row",
        says="$it's last $value events with a known outcome were all reported",
        says_of_zero="$it's last event with a known outcome was not reported",
    ),
]


def note_label(state: Struct, change: Struct) -> None:
    """The state is a sorted list, and so does not depend on the order in which labels come."""
    side, place = side_of(state, change.role), 0
    while place < side.listed and side.times[place] > change.about:
        place += 1
    if change.change > 0:
        side.first, side.delay = min(side.first, change.about) if side.listed else change.about, change.delay
        if place < KEPT:
            side.listed = min(side.listed + 1, KEPT)
            for at in range(side.listed - 1, place, -1):
                side.times[at] = side.times[at - 1]
            side.times[place] = change.about
    elif place < side.listed and side.times[place] == change.about:
        side.listed -= 1
        for at in range(place, side.listed):
            side.times[at] = side.times[at + 1]
        if side.first == change.about and side.listed:
            side.first = side.times[side.listed - 1]


@kernel
def _read_one(side: Struct, node: Struct, role: int, time: int, clock: Struct, out: Struct) -> None:
    if not side.listed or not node.count:
        return
    settled = max(time - side.delay, side.times[0])  # Events up to here have had their time to be reported.
    rate = node.count_as[role] / max(time - node.first, clock.unit)
    out.began = in_units(clock, time - side.first)
    out.clean_before = in_units(clock, side.first - node.first)
    for at, place in enumerate(PLACES):
        if place < side.listed:
            out.recency[at] = recency(clock, time - side.times[place])
            out.share[at] = SHARE.scale * min((place + 1) / (1 + rate * (settled - side.times[place])), 1)

    happened, streak, is_unbroken = float(node.last), 0, True
    for back in range(min(node.count, RECENT)):
        slack = 1e-6 * (node.last - happened) + 1  # The gaps are rounded.
        if node.recent_role[back] == role and happened <= settled + slack:
            if is_unbroken and streak < side.listed and abs(happened - side.times[streak]) <= slack:
                streak += 1
            else:
                is_unbroken = False
            out.clean += happened > side.times[0] + slack
        happened -= node.recent_gap[back]
    out.streak = streak
    if node.count > RECENT and happened > side.times[0]:  # Of its older events, only the rate is known.
        out.clean += rate * max(min(happened, settled) - side.times[0], 0)


def read(states: Array, histories: Array, query: Query, clock: Struct, out: Array) -> None:
    row, partner = query.rows[0], query.neighbours[0]
    own, theirs = main_role(histories[row]), partners_role(histories[row])
    _read_one(side_of(states[row], own), histories[row], own, query.time, clock, out[0].own)
    _read_one(side_of(states[partner], theirs), histories[partner], theirs, query.time, clock, out[0].partner)


BLOCK = InputBlock(
    name="label_runs",
    state=STATE,
    note_label=note_label,
    class_inputs=Reader(own_and_partner(INPUTS), read),
    for_task=lambda task: task.label_inputs,
)
