"""Every node's events in time order. Only the contrast samplers see this much of the past."""

from typing import NamedTuple

import numpy as np

from model.compiled import kernel
from model.events import Array

ENTRY = np.dtype([("time", "i8"), ("partner", "i4"), ("partner_earlier", "i4")])


class Adjacency(NamedTuple):
    start: Array  # [rows + 1] where each node's entries begin
    entries: Array  # each with the number of events that its partner had strictly before it
    earlier: Array  # [E] the same number for each event's source


@kernel
def index_events(ends: Array, times: Array, rows: int) -> Adjacency:
    start = np.zeros(rows + 1, np.int64)
    for e in range(len(times)):
        start[ends[e, 0] + 1] += 1
        start[ends[e, 1] + 1] += ends[e, 0] != ends[e, 1]
    for row in range(rows):
        start[row + 1] += start[row]
    entries, earlier = np.empty(start[-1], ENTRY), np.empty(len(times), np.int64)
    filled, before = np.zeros((2, rows), np.int64)
    for e in range(len(times)):
        for node in ends[e]:
            if filled[node] and entries[start[node] + filled[node] - 1].time < times[e]:
                before[node] = filled[node]
        earlier[e] = before[ends[e, 0]]
        for side in range(1 if ends[e, 0] == ends[e, 1] else 2):
            node, partner = ends[e, side], ends[e, 1 - side]
            entry = entries[start[node] + filled[node]]
            entry.time, entry.partner, entry.partner_earlier = times[e], partner, before[partner]
            filled[node] += 1
    return Adjacency(start, entries, earlier)
