"""One compiled pass over a window of events and the queries among them.

It needs no weights. It updates the records, reads them for each query, and plans the memory steps: which state of which
node's memory each message and each query reads. A *slot* holds one state. Step s of the window writes slot s,
and slot `scratch + row` holds a node's memory from before the window.

Shapes: S memory steps, of which an event has two and a self-loop one.
"""

from typing import NamedTuple

import numpy as np

from model.backbone.edges import EDGE_INPUTS, FIRST_NEIGHBOUR, OWN, PARTNER, PRESENT, ROLE
from model.clock import encode_gap
from model.compiled import inlined, kernel
from model.events import Array
from model.inputs.dispatch import note_event, note_label
from model.inputs.history import AS_DESTINATION, AS_SOURCE, place_in_interval
from model.state.reading import (
    HostTable,
    Reading,
    add_one_to_inputs,
    blank_reading,
    find_neighbours,
    read_query,
    vector_of,
)
from model.state.stream import Queries


class Steps(NamedTuple):
    """A window's memory steps. `reach` is the number of the partner's neighbours that a message reads."""

    reads: Array  # [S, 2 + reach] slots: the node, its partner, and the partner's neighbours
    edges: Array  # [S, 1 + reach, EDGE_INPUTS]: the node's own gap, and then the ages of those neighbours
    place: Array  # [S] the message's number within its aggregator interval
    vector: Array  # [S] the partner's learned vector
    event: Array  # [S]
    row: Array  # [S] the node whose memory it makes; a Plan leaves it empty


class Plan(NamedTuple):
    """The steps, sorted by level. A step reads only what earlier levels made, so a level can run as one batch."""

    steps: Steps
    level_ends: Array
    changed_rows: Array
    newest_slots: Array  # for each changed row


@kernel
def sweep(
    table: HostTable,
    reach: int,
    memory_since: int,
    ends: Array,
    times: Array,
    values: Array,
    changes: Array,
    queries: Queries,
    each_alone: bool,
) -> tuple[Plan, Reading]:
    """A query sees the events that it comes after, and the label changes from before its time.

    An event from before `memory_since` has no steps.
    With `each_alone`, query q follows event q, which is then taken back.
    """
    records, histories, blocks = table.records, table.histories, table.blocks
    slot_of, cells, clock = table.slot_of, table.cells, table.clocks[0]
    nodes, query_times, events_seen = queries.nodes, queries.time, queries.after
    reading = blank_reading(table, len(nodes), nodes.shape[1])
    steps, neighbours = _blank_steps(2 * len(times), reach), np.empty(table.neighbours, np.int64)
    before = np.empty((2, records.shape[1]), np.uint8)  # the records of an event's ends
    next_query = next_change = next_step = 0
    for event in range(len(times) + 1):
        while next_query < len(nodes) and events_seen[next_query] <= event:
            next_change = _note_labels(blocks, records, changes, next_change, query_times[next_query])
            read_query(table, queries, next_query, neighbours, reading)
            next_query += 1
        if each_alone and event:
            for end in range(2):
                row = ends[event - 1, end]
                _copy(before[end], records[row])
                slot_of[row] = table.scratch + row
        if event == len(times):
            break
        if each_alone:
            next_change = _note_labels(blocks, records, changes, next_change, query_times[event])
            for end in range(2):
                _copy(records[ends[event, end]], before[end])

        src, dst, time = ends[event, 0], ends[event, 1], times[event]
        first_step = next_step
        for own, other, role in ((src, dst, AS_SOURCE), (dst, src, AS_DESTINATION)):
            if (role == AS_SOURCE or src != dst) and time >= memory_since:
                node, partner = histories[own], histories[other]
                steps.event[next_step], steps.row[next_step] = event, own
                steps.place[next_step] = place_in_interval(node, time, clock)
                steps.vector[next_step] = vector_of(partner)
                steps.edges[next_step, OWN, ROLE] = role
                if node.count:
                    encode_gap(clock, float(time - node.last), steps.edges[next_step, OWN])
                    steps.edges[next_step, OWN, PRESENT] = 1
                steps.reads[next_step, OWN], steps.reads[next_step, PARTNER] = slot_of[own], slot_of[other]
                if reach:
                    find_neighbours(partner, cells, time, clock, neighbours[:reach], steps.edges[next_step, 1:])
                    for k in range(reach):
                        steps.reads[next_step, FIRST_NEIGHBOUR + k] = slot_of[neighbours[k]]
                next_step += 1
        for step in range(first_step, next_step):  # Both messages have read the memory from before the event.
            slot_of[steps.row[step]] = step
        note_event(blocks, records, histories, src, dst, time, values[event], clock)

    _note_labels(blocks, records, changes, next_change, np.iinfo(np.int64).max)
    add_one_to_inputs(reading)
    return _plan(steps, next_step, reading, slot_of, table.scratch), reading


@kernel
def note_all(table: HostTable, ends: Array, times: Array, values: Array, changes: Array) -> None:
    """Update the records as `sweep` would, and do nothing else."""
    records, histories, blocks, clock = table.records, table.histories, table.blocks, table.clocks[0]
    for event in range(len(times)):
        note_event(blocks, records, histories, ends[event, 0], ends[event, 1], times[event], values[event], clock)
    _note_labels(blocks, records, changes, 0, np.iinfo(np.int64).max)


@kernel
def _note_labels(blocks: Array, records: Array, changes: Array, start: int, until: int) -> int:
    """Count the changes from `start` on that were known before a time. Returns the position of the next."""
    at = start
    while at < len(changes) and changes[at].time < until:
        note_label(blocks, records, changes[at])
        at += 1
    return at


@kernel
def _copy(source: Array, target: Array) -> None:
    for at in range(len(source)):
        target[at] = source[at]


@inlined
def _blank_steps(most: int, reach: int) -> Steps:
    return Steps(
        np.empty((most, FIRST_NEIGHBOUR + reach), np.int64),
        np.zeros((most, 1 + reach, EDGE_INPUTS), np.float32),
        np.empty(most, np.float32),
        np.empty(most, np.int64),
        np.empty(most, np.int64),
        np.empty(most, np.int64),
    )


@kernel
def _plan(steps: Steps, count: int, reading: Reading, slot_of: Array, scratch: int) -> Plan:
    """Sort the first `count` steps by level, renumber the slots to match, and put `slot_of` back as it was."""
    order, new_slot, level_ends = _sort_by_level(steps.reads[:count], scratch)
    changed_rows, newest_slots, changed = np.empty(count, np.int64), np.empty(count, np.int64), 0
    for step in range(count):
        row = steps.row[step]
        if slot_of[row] == step:
            slot_of[row] = scratch + row
            changed_rows[changed], newest_slots[changed] = row, new_slot[step]
            changed += 1
    ordered = Steps(
        _in_order(steps.reads, order),
        _in_order(steps.edges, order),
        _in_order(steps.place, order),
        _in_order(steps.vector, order),
        _in_order(steps.event, order),
        steps.row[:0],
    )
    for slots in (ordered.reads.reshape(-1), reading.slots.reshape(-1), reading.neighbours.reshape(-1)):
        for at in range(len(slots)):
            if slots[at] < scratch:
                slots[at] = new_slot[slots[at]]
    return Plan(ordered, level_ends, changed_rows[:changed], newest_slots[:changed])


@kernel
def _sort_by_level(reads: Array, scratch: int) -> tuple[Array, Array, Array]:
    """A counting sort. Returns the steps in level order, each step's place in that order, and where each level ends."""
    count, depth = len(reads), 0
    level, filled = np.zeros(count, np.int64), np.zeros(count + 1, np.int64)
    for step in range(count):
        for at in range(reads.shape[1]):
            if reads[step, at] < scratch:
                level[step] = max(level[step], level[reads[step, at]] + 1)
        filled[level[step] + 1] += 1
        depth = max(depth, level[step] + 1)
    for each in range(depth):
        filled[each + 1] += filled[each]
    order, place = np.empty(count, np.int64), np.empty(count, np.int64)
    for step in range(count):
        place[step] = filled[level[step]]
        order[place[step]] = step
        filled[level[step]] += 1
    return order, place, filled[:depth]


@kernel
def _in_order(values: Array, order: Array) -> Array:
    """values[order], which Numba's own indexing does several times more slowly."""
    result = np.empty((len(order), *values.shape[1:]), values.dtype)
    source, target, size = values.reshape(-1), result.reshape(-1), result.size // max(len(order), 1)
    for row in range(len(order)):
        for at in range(size):
            target[row * size + at] = source[order[row] * size + at]
    return result
