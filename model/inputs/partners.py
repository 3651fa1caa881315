"""What a node remembers of one partner: how often, how lately and in which direction they met."""

import numpy as np

from model.clock import PERIOD_NAMES, PERIODS, fade, recency
from model.compiled import Struct, kernel
from model.events import Array
from model.inputs.block import Group, Input, InputBlock, Meeting, Query, Reader
from model.inputs.history import AS_DESTINATION, AS_SOURCE, PARTNERS, RECENT, ROLES, find_partner, listed_partners
from model.inputs.wording import RECENCY, YES_OR_NO, Unit

HEAT_SCALE = 4  # which of the clock's time scales heat fades over
OCCASION = 64  # the heat of one occasion
MOST_HEAT = 0xFFFF
MATCHED_EVENTS = 8

STATE = np.dtype([("heat", "u2", PARTNERS)])  # by entry, a fading count of the occasions on which they met

INPUTS = [
    Input("met", "whether the other is among its newest partners", unit=YES_OR_NO),
    Input("meetings", "its events with the other, {}", ROLES, says="$it has had $value events with $other, {}"),
    Input("recency", "how lately they met", unit=RECENCY, says="$it met $other $value ago"),
    Input(
        "heat",
        "a fading count of the occasions on which they met",
        unit=Unit("number", 4),
        says="$it has met $other about $value times of late",
    ),
    Input("rank", "how near the other is to being its newest partner"),
    Input(
        "share",
        "the share of its events that were with the other",
        unit=Unit("share", 30),
        says="$value of $it's events were with $other",
    ),
    Input("recent_meetings", "its newest events with the other, {}, where newer ones count more", ROLES),
    Input("recency_when_active", "how lately they had met, at the time of its newest event", unit=RECENCY),
    Input("periodic", "how nearly a whole number of {}s has passed since they met", PERIOD_NAMES),
    Input(
        "recency_as",
        "how lately it met the other {}",
        ROLES,
        unit=RECENCY,
        says="$it met $other {} $value ago",
        says_of_zero="$it has not lately met $other {}",
    ),
    Input(
        "quick_repeat",
        "how close together their two newest occasions were",
        unit=RECENCY,
        says="$it met $other twice within $value",
        says_of_zero="$it has not lately met $other twice",
    ),
    Input(
        "in_event",
        "whether the other was its partner {}",
        {f"back_{n}": f"in event {n + 1}, counting back from its newest" for n in range(MATCHED_EVENTS)},
        unit=YES_OR_NO,
    ),
]


def note(state: Struct, node: Struct, partner: Struct, meeting: Meeting, clock: Struct) -> None:
    entry = meeting.entry
    if meeting.is_new:
        state.heat[entry] = OCCASION
    elif meeting.time > node.partner_last[entry]:  # Several events at one moment are one occasion.
        cooled = state.heat[entry] * fade((meeting.time - node.partner_last[entry]) * clock.rates[HEAT_SCALE])
        state.heat[entry] = min(int(cooled + OCCASION + 0.5), MOST_HEAT)


@kernel
def _read_one(state: Struct, node: Struct, other: Struct, time: int, clock: Struct, out: Struct) -> None:
    entry = find_partner(node, other.key) if other.count else -1
    if entry < 0:
        return
    last = node.partner_last[entry]
    newer_partners = 0
    for each in range(listed_partners(node)):
        newer_partners += node.partner_last[each] > last
    out.met = 1
    out.meetings[AS_DESTINATION] = node.partner_count[entry, AS_DESTINATION]
    out.meetings[AS_SOURCE] = node.partner_count[entry, AS_SOURCE]
    out.recency = recency(clock, time - last)
    out.heat = 4 * state.heat[entry] / OCCASION * fade(max(time - last, 0) * clock.rates[HEAT_SCALE])
    out.rank = PARTNERS / (1 + newer_partners)
    out.share = 30 * (out.meetings[AS_DESTINATION] + out.meetings[AS_SOURCE]) / node.count
    out.recency_when_active = recency(clock, node.last - last)
    for period in range(len(PERIODS)):
        turns = (time - last) / PERIODS[period]
        out.periodic[period] = 1 / (0.03 + abs(turns - round(turns))) if turns > 0.5 else 0

    age, age_of_later_meeting = float(max(time - node.last, 0)), -1.0
    for back in range(min(node.count, RECENT)):
        if node.recent_partner[back] == entry:
            role = node.recent_role[back]
            out.recent_meetings[role] += 4 / (1 + back)
            out.recency_as[role] = max(out.recency_as[role], recency(clock, age))
            if 0 <= age_of_later_meeting < age and not out.quick_repeat:
                out.quick_repeat = recency(clock, age - age_of_later_meeting)
            age_of_later_meeting = age
            if back < MATCHED_EVENTS:
                out.in_event[back] = 1
        age += node.recent_gap[back]


def read_pairs(states: Array, histories: Array, query: Query, clock: Struct, out: Array) -> None:
    src = query.rows[0]
    for at in range(len(out)):
        dst = query.rows[1 + at]
        _read_one(states[src], histories[src], histories[dst], query.time, clock, out[at].source)
        _read_one(states[dst], histories[dst], histories[src], query.time, clock, out[at].candidate)


def read_newest_partner(states: Array, histories: Array, query: Query, clock: Struct, out: Array) -> None:
    row, partner = query.rows[0], query.neighbours[0]
    _read_one(states[row], histories[row], histories[partner], query.time, clock, out[0].newest)


BLOCK = InputBlock(
    name="partners",
    state=STATE,
    note=note,
    pair_inputs=Reader(
        [Group("source", "for the source, {}", INPUTS), Group("candidate", "for the candidate, {}", INPUTS)], read_pairs
    ),
    class_inputs=Reader([Group("newest", "for the node and its newest partner, {}", INPUTS)], read_newest_partner),
)
