"""Whom a node has met lately: how often, how recently and in which direction."""

import numpy as np

from model.clock import in_units
from model.compiled import Struct, kernel
from model.events import Array
from model.traces.activity import PERIODS, fade
from model.traces.record import MOST_MEETINGS, PARTNERS, RECENT

HEAT_SCALE = 4
MATCHES = 8
PARTNER_INPUTS = 15 + MATCHES


@kernel
def partner_total(node: Struct) -> int:
    return min(node.distinct, PARTNERS)


@kernel
def find_partner(node: Struct, key: int) -> int:
    found = -1
    for slot in range(PARTNERS):
        found = max(found, slot if node.partner_key[slot] == key else -1)
    return found if found < node.distinct else -1


@kernel
def recent_key(node: Struct, back: int) -> int:
    """The partner of the node's event `back` places before its newest, or 0."""
    return node.partner_key[node.recent_partner[back]] if back < node.count else 0


@kernel
def _free_slot(node: Struct) -> int:
    if node.distinct < PARTNERS:
        return node.distinct
    in_use = 0  # by the recent events, whose partners must stay even when all times are equal
    for back in range(RECENT):
        in_use |= 1 << node.recent_partner[back]
    oldest, oldest_time = 0, np.iinfo(np.int64).max
    for step in range(PARTNERS):
        slot = (node.distinct + step) % PARTNERS
        if node.partner_last[slot] < oldest_time and not in_use >> slot & 1:
            oldest, oldest_time = slot, node.partner_last[slot]
    return oldest


@kernel
def note_partner(node: Struct, key: int, role: int, time: int, clock: Struct) -> None:
    slot = find_partner(node, key)
    node.novelty += 0.1 * ((slot < 0) + 1e-6 - node.novelty)
    if slot < 0:
        slot = _free_slot(node)
        node.distinct = min(node.distinct + 1, 2**30)
        node.partner_key[slot] = key
        node.partner_last[slot] = time
        node.partner_heat[slot] = node.partner_count[slot, 0] = node.partner_count[slot, 1] = 0
    if time > node.partner_last[slot] or not node.partner_heat[slot]:  # a burst at one moment is one occasion
        cooled = fade((time - node.partner_last[slot]) * clock.rates[HEAT_SCALE])
        node.partner_heat[slot] = min(int(64.5 + node.partner_heat[slot] * cooled), 0xFFFF)
    node.partner_last[slot] = time
    node.partner_count[slot, role] = min(node.partner_count[slot, role] + 1, MOST_MEETINGS)
    for back in range(RECENT - 1, 0, -1):
        node.recent_partner[back] = node.recent_partner[back - 1]
        node.recent_role[back] = node.recent_role[back - 1]
        node.recent_gap[back] = node.recent_gap[back - 1]
    node.recent_partner[0] = slot
    node.recent_role[0] = role
    node.recent_gap[0] = time - node.last if node.count else 0


@kernel
def read_partner(node: Struct, other: Struct, time: int, clock: Struct, out: Array) -> None:
    """What `node` remembers of `other`."""
    slot = find_partner(node, other.key) if other.count else -1
    if slot < 0:
        return
    last = node.partner_last[slot]
    newer = 0
    for each in range(partner_total(node)):
        newer += node.partner_last[each] > last
    out[0] = 1
    out[1] = node.partner_count[slot, 0]
    out[2] = node.partner_count[slot, 1]
    out[3] = clock.longest / (1 + in_units(clock, time - last))
    out[4] = node.partner_heat[slot] / 16 * fade(max(time - last, 0) * clock.rates[HEAT_SCALE])
    out[5] = PARTNERS / (1 + newer)
    out[6] = 30 * (out[1] + out[2]) / node.count
    out[9] = clock.longest / (1 + in_units(clock, node.last - last))
    for at in range(len(PERIODS)):
        turns = (time - last) / PERIODS[at]
        out[10 + at] = 1 / (0.03 + abs(turns - round(turns))) if turns > 0.5 else 0
    age, newer_age = float(max(time - node.last, 0)), -1.0
    for back in range(min(node.count, RECENT)):
        if node.recent_partner[back] == slot:
            role = node.recent_role[back]
            out[7 + role] += 4 / (1 + back)
            out[12 + role] = max(out[12 + role], clock.longest / (1 + in_units(clock, age)))
            if 0 <= newer_age < age and not out[14]:
                out[14] = clock.longest / (1 + in_units(clock, age - newer_age))
            newer_age = age
            if back < MATCHES:
                out[15 + back] = 1
        age += node.recent_gap[back]
