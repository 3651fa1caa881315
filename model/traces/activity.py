"""How much a node has done, and how lately."""

import numpy as np

from model.clock import SCALES, in_units
from model.compiled import Struct, kernel
from model.events import SECOND, Array
from model.traces.record import RECENT

ACTIVITY_INPUTS = 18 + 2 * SCALES
PERIODS = (86400 * SECOND, 7 * 86400 * SECOND)
SEEN, IDLE, COUNT = 0, 1, 3  # the inputs that are also read outside the network


@kernel
def note_activity(node: Struct, role: int, time: int, clock: Struct) -> None:
    """`time` is never before the node's last event."""
    if node.count == 0:
        node.first = node.last = time
    for scale in range(SCALES):
        decay = fade((time - node.last) * clock.rates[scale])
        node.activity[0, scale] *= decay
        node.activity[1, scale] *= decay
        node.activity[role, scale] += 1
    share = max(1 / (2 + node.count), 0.01)
    for at in range(len(PERIODS)):
        angle = _phase(time, PERIODS[at])
        node.rhythm[at, 0] += share * (np.cos(angle) - node.rhythm[at, 0])
        node.rhythm[at, 1] += share * (np.sin(angle) - node.rhythm[at, 1])
    node.in_interval = place_in_interval(node, time, clock)
    node.count += 1
    node.count_as[role] += 1
    node.last = node.last_as[role] = time


@kernel
def _phase(time: int, period: int) -> np.float32:
    return np.float32(2 * np.pi * (time % period) / period)


@kernel
def fade(exponent: float) -> np.float32:
    # Stopping short of zero keeps denormal numbers, which are slow, out of the records.
    return np.exp(np.float32(-exponent)) if exponent < 30 else np.float32(0)


@kernel
def place_in_interval(node: Struct, time: int, clock: Struct) -> int:
    """1 for the node's first message in an aggregator's interval, 2 for its second, and so on."""
    same = node.count > 0 and time // clock.interval <= node.last // clock.interval
    return min(node.in_interval + 1, 2**30) if same else 1


@kernel
def read_activity(node: Struct, time: int, clock: Struct, out: Array) -> None:
    if node.count == 0:
        return
    idle = max(time - node.last, 0)
    out[SEEN] = 1
    out[IDLE] = in_units(clock, idle)
    out[2] = in_units(clock, time - node.first)
    out[COUNT] = node.count
    out[4] = node.distinct
    out[5] = 4 * node.novelty
    out[6] = node.recent_role[0]
    for role in range(2):
        out[7 + role] = node.count_as[role]
        out[9 + role] = in_units(clock, time - node.last_as[role]) if node.count_as[role] else clock.longest
    out[11] = in_units(clock, node.recent_gap[0])
    out[12] = in_units(clock, node.recent_gap[1])
    age, at = float(idle), 13
    for back in range(1, RECENT):
        age += node.recent_gap[back - 1]
        if back in (3, 7, 15):
            out[at] = in_units(clock, age) if back < node.count else clock.longest
            at += 1
    for scale in range(SCALES):
        decay = 4 * fade(idle * clock.rates[scale])
        out[16 + scale] = node.activity[0, scale] * decay
        out[16 + SCALES + scale] = node.activity[1, scale] * decay
    for at in range(len(PERIODS)):
        angle = _phase(time, PERIODS[at])
        out[16 + 2 * SCALES + at] = 1.1 + node.rhythm[at, 0] * np.cos(angle) + node.rhythm[at, 1] * np.sin(angle)
