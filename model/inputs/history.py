"""The part of a record that every version keeps: a node's counts, its newest partners and its newest events.

Attention, recommendations and the input blocks all read it.
"""

from typing import Any

import numpy as np

from model.compiled import Struct, kernel
from model.config import MAX_NEIGHBOURS
from model.inputs.block import Meeting

AS_DESTINATION, AS_SOURCE = 0, 1  # the roles that a node can have in an event
ROLES = {"as_destination": "as $destination", "as_source": "as $source"}

PARTNERS = 32
RECENT = MAX_NEIGHBOURS
MOST_MEETINGS = 0xFFFF  # partner_count stops here.
MOST_BY_ROLE = 2**24  # count_as stops here.
MOST_COUNTED = 2**30  # The other 32-bit counts stop here.

HISTORY = np.dtype(
    [
        ("key", "i8"),
        ("count", "i8"),  # of its events
        ("first", "i8"),  # the times of its first and its newest event
        ("last", "i8"),
        # The list of partners is in no order. The one met longest ago makes room for a new one.
        ("partner_key", "i8", PARTNERS),
        ("partner_last", "i8", PARTNERS),
        ("partner_count", "u2", (PARTNERS, len(ROLES))),  # by the node's own role
        ("distinct", "i4"),  # how many times a partner has joined the list
        ("known", "i4"),  # the node's row in its version's per-node tables, or 0
        ("in_interval", "i4"),  # its events so far in the aggregator's present interval
        ("count_as", "f4", len(ROLES)),
        # These describe its newest events, newest first.
        ("recent_gap", "f4", RECENT),  # the time since the event before
        ("recent_partner", "u1", RECENT),  # an entry in the list of partners
        ("recent_role", "u1", RECENT),
    ],
    align=True,
)


def by_role(side: np.dtype[Any]) -> np.dtype[Any]:
    """A block's state that has one of these for each role."""
    return np.dtype([(role, side) for role in ROLES], align=True)


@kernel
def side_of(state: Struct, role: int) -> Struct:
    return state.as_source if role == AS_SOURCE else state.as_destination


@kernel
def main_role(node: Struct) -> int:
    """The role that a node is classified in. Labels are about sources, so that is the one if it has ever had it."""
    return AS_SOURCE if node.count_as[AS_SOURCE] else AS_DESTINATION


@kernel
def partners_role(node: Struct) -> int:
    """The role that the other end had in the node's newest event."""
    return AS_DESTINATION if node.recent_role[0] == AS_SOURCE else AS_SOURCE


@kernel
def listed_partners(node: Struct) -> int:
    return min(node.distinct, PARTNERS)


@kernel
def find_partner(node: Struct, key: int) -> int:
    """The partner's entry in the node's list, or -1."""
    found = -1
    for entry in range(PARTNERS):  # With no early exit, this loop is vectorised.
        found = max(found, entry if node.partner_key[entry] == key else -1)
    return found if found < node.distinct else -1


@kernel
def recent_key(node: Struct, back: int) -> int:
    """The partner in the node's event that lies `back` places before its newest, or 0."""
    return node.partner_key[node.recent_partner[back]] if back < node.count else 0


@kernel
def place_in_interval(node: Struct, time: int, clock: Struct) -> int:
    """1 for the node's first message in an aggregator's interval, 2 for its second, and so on."""
    same_interval = node.count > 0 and time // clock.interval <= node.last // clock.interval
    return min(node.in_interval + 1, MOST_COUNTED) if same_interval else 1


@kernel
def _free_entry(node: Struct) -> int:
    if node.distinct < PARTNERS:
        return node.distinct
    in_use = 0  # a bit for each partner of the recent events, who must stay even when all times are equal
    for back in range(RECENT):
        in_use |= 1 << node.recent_partner[back]
    oldest, oldest_time = 0, np.iinfo(np.int64).max
    for step in range(PARTNERS):
        entry = (node.distinct + step) % PARTNERS
        if node.partner_last[entry] < oldest_time and not in_use & (1 << entry):
            oldest, oldest_time = entry, node.partner_last[entry]
    return oldest


@kernel
def meeting_of(node: Struct, partner: Struct, role: int, time: int) -> Meeting:
    entry = find_partner(node, partner.key)
    is_new = entry < 0
    time = max(time, node.last) if node.count else time
    return Meeting(role, time, _free_entry(node) if is_new else entry, is_new, np.nan)


@kernel
def note_meeting(node: Struct, partner: Struct, meeting: Meeting, clock: Struct) -> None:
    role, time, entry, is_new, _ = meeting
    if node.count == 0:
        node.first = node.last = time
    if is_new:
        node.distinct = min(node.distinct + 1, MOST_COUNTED)
        node.partner_key[entry] = partner.key
        node.partner_count[entry, AS_DESTINATION] = node.partner_count[entry, AS_SOURCE] = 0
    node.partner_last[entry] = time
    node.partner_count[entry, role] = min(node.partner_count[entry, role] + 1, MOST_MEETINGS)

    for back in range(RECENT - 1, 0, -1):
        node.recent_partner[back] = node.recent_partner[back - 1]
        node.recent_role[back] = node.recent_role[back - 1]
        node.recent_gap[back] = node.recent_gap[back - 1]
    node.recent_partner[0], node.recent_role[0], node.recent_gap[0] = entry, role, time - node.last

    node.in_interval = place_in_interval(node, time, clock)
    node.count += 1
    node.count_as[role] += 1
    node.last = time
