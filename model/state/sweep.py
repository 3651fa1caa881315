"""One compiled pass over a window of events and the queries among them.

It needs no weights. It updates the traces, reads them for each query, and works out which version of which node's
memory every message and query reads. A *slot* names a version: slots below `scratch` are the versions that this
window makes, and `scratch + row` is a node's state from before the window.

Shapes: Q queries, N nodes a query (a source and its candidates), K neighbours, S memory steps.
"""

from typing import NamedTuple

import numpy as np

from model.clock import GAP_INPUTS, encode_gap
from model.compiled import Struct, kernel
from model.events import Array
from model.state.index import row_of
from model.traces.activity import place_in_interval, read_activity
from model.traces.inputs import CLASS_INPUTS, NODE_INPUTS, PAIR_INPUTS, note_event, read_circumstances, read_pairs
from model.traces.partners import recent_key
from model.traces.paths import MARK, MARKS
from model.traces.reports import note_report

EDGE_INPUTS = GAP_INPUTS + 2  # φ(age), then these two:
ROLE, PRESENT = GAP_INPUTS, GAP_INPUTS + 1
VECTOR_AFTER = 5  # a node shows its learned vector only from this many events on, or having one would tell its future


class Steps(NamedTuple):
    """A window's memory steps, sorted by level; step s writes slot s."""

    reads: Array  # [S, 2 + reach] slots: the node, its partner, the partner's neighbours
    edges: Array  # [S, 1 + reach, EDGE_INPUTS]: the node's gap, then those neighbours' ages
    place: Array  # [S] the message's number within its aggregator interval
    vector: Array  # [S] the partner's learned vector
    event: Array  # [S]
    levels: Array  # where each level ends
    changed: Array  # the rows that have a new state,
    newest: Array  # and its slot


class Reading(NamedTuple):
    """What a window's queries see."""

    slots: Array  # [Q, N]
    neighbours: Array  # [Q, N, K] slots
    edges: Array  # [Q, N, K, EDGE_INPUTS]
    known: Array  # [Q, N]
    vectors: Array  # [Q, N]
    node_inputs: Array  # [Q, N, NODE_INPUTS]
    pair_inputs: Array  # [Q, N - 1, PAIR_INPUTS]
    class_inputs: Array  # [Q, CLASS_INPUTS] when N is 1, and otherwise [Q, 0]


@kernel
def _integers(size: int) -> Array:
    return np.empty(size, np.int64)


@kernel
def _vector(node: Struct) -> int:
    return node.known if node.count >= VECTOR_AFTER else 0


@kernel
def find_neighbours(node: Struct, cells: Array, time: int, clock: Struct, rows: Array, edges: Array) -> None:
    age = float(time - node.last)
    for back in range(len(rows)):
        rows[back] = 0
        if back < node.count:
            rows[back] = row_of(cells, recent_key(node, back))
            encode_gap(clock, age, edges[back])
            edges[back, ROLE] = node.recent_role[back]
            edges[back, PRESENT] = 1
            age += node.recent_gap[back]


@kernel
def sweep(
    traces: Array,
    cells: Array,
    slot_of: Array,
    scratch: int,
    clocks: Array,
    width: int,
    reach: int,
    ends: Array,
    times: Array,
    reports: Array,
    nodes: Array,
    after: Array,
    asked: Array,
) -> tuple[Steps, Reading]:
    """Query q, about rows nodes[q] at time asked[q], sees the first after[q] events and the earlier reports."""
    clock, (queries, size) = clocks[0], nodes.shape
    reading = Reading(
        np.empty((queries, size), np.int64),
        np.empty((queries, size, width), np.int64),
        np.zeros((queries, size, width, EDGE_INPUTS), np.float32),
        np.empty((queries, size), np.int64),
        np.empty((queries, size), np.int64),
        np.zeros((queries, size, NODE_INPUTS), np.float32),
        np.zeros((queries, size - 1, PAIR_INPUTS), np.float32),
        np.zeros((queries, CLASS_INPUTS if size == 1 else 0), np.float32),
    )
    most = 2 * len(times)
    reads = np.empty((most, 2 + reach), np.int64)
    edges = np.zeros((most, 1 + reach, EDGE_INPUTS), np.float32)
    place = np.empty(most, np.float32)
    vector, event, owner, level = _integers(most), _integers(most), _integers(most), _integers(most)
    marks = np.zeros(MARKS if queries else 0, MARK)
    rows, partners = _integers(width), _integers(reach)

    q = steps = told = 0
    for e in range(len(times) + 1):
        while q < queries and after[q] <= e:
            while told < len(reports) and reports[told].time < asked[q]:
                note_report(traces, reports[told])
                told += 1
            for n in range(size - 1, -1, -1):  # the source comes last, which leaves its neighbours in `rows`
                node = traces[nodes[q, n]]
                find_neighbours(node, cells, asked[q], clock, rows, reading.edges[q, n])
                read_activity(node, asked[q], clock, reading.node_inputs[q, n])
                reading.slots[q, n] = slot_of[nodes[q, n]]
                reading.known[q, n] = node.known if node.count else 0
                reading.vectors[q, n] = _vector(node)
                for k in range(width):
                    reading.neighbours[q, n, k] = slot_of[rows[k]]
            if size > 1:
                read_pairs(traces, nodes[q], rows, q + 1, asked[q], clock, marks, reading.pair_inputs[q])
            else:
                read_circumstances(traces, nodes[q, 0], rows, asked[q], clock, reading.class_inputs[q])
            q += 1
        if e == len(times):
            break
        first = steps
        for side in range(1 if ends[e, 0] == ends[e, 1] else 2):
            own, other = ends[e, side], ends[e, 1 - side]
            node = traces[own]
            if node.count:
                encode_gap(clock, float(times[e] - node.last), edges[steps, 0])
                edges[steps, 0, PRESENT] = 1
            edges[steps, 0, ROLE] = 1 - side
            find_neighbours(traces[other], cells, times[e], clock, partners, edges[steps, 1:])
            reads[steps, 0], reads[steps, 1] = slot_of[own], slot_of[other]
            for k in range(reach):
                reads[steps, 2 + k] = slot_of[partners[k]]
            level[steps] = 0
            for slot in reads[steps]:
                if slot < scratch:
                    level[steps] = max(level[steps], level[slot] + 1)
            place[steps], vector[steps] = place_in_interval(node, times[e], clock), _vector(traces[other])
            event[steps], owner[steps] = e, own
            steps += 1
        for step in range(first, steps):
            slot_of[owner[step]] = step
        note_event(traces[ends[e, 0]], traces[ends[e, 1]], times[e], clock)
    for report in range(told, len(reports)):
        note_report(traces, reports[report])

    for inputs in (reading.node_inputs.reshape(-1), reading.pair_inputs.reshape(-1), reading.class_inputs.reshape(-1)):
        for i in range(len(inputs)):
            inputs[i] += 1  # for the caller's logarithm, which NumPy vectorises
    order, position, levels = _sort_by_level(level[:steps])
    changed, newest = _integers(steps), _integers(steps)
    count = 0
    for step in range(steps):
        if slot_of[owner[step]] == step:
            slot_of[owner[step]] = scratch + owner[step]
            changed[count], newest[count] = owner[step], position[step]
            count += 1
    reads = _in_order(reads, order)
    for slots in (reads.reshape(-1), reading.slots.reshape(-1), reading.neighbours.reshape(-1)):
        for i in range(len(slots)):
            if slots[i] < scratch:
                slots[i] = position[slots[i]]
    edges, place = _in_order(edges, order), _in_order(place, order)
    vector, event = _in_order(vector, order), _in_order(event, order)
    return Steps(reads, edges, place, vector, event, levels, changed[:count], newest[:count]), reading


@kernel
def _sort_by_level(level: Array) -> tuple[Array, Array, Array]:
    """The steps in level order, each step's position in that order, and where each level ends."""
    ends, depth = np.zeros(len(level) + 1, np.int64), 0
    for each in level:
        ends[each + 1] += 1
        depth = max(depth, each + 1)
    for each in range(depth):
        ends[each + 1] += ends[each]
    order, position = _integers(len(level)), _integers(len(level))
    for step in range(len(level)):
        position[step] = ends[level[step]]
        order[position[step]] = step
        ends[level[step]] += 1
    return order, position, ends[:depth]


@kernel
def _in_order(values: Array, order: Array) -> Array:
    result = np.empty((len(order), *values.shape[1:]), values.dtype)
    source, target, size = values.reshape(-1), result.reshape(-1), result.size // max(len(order), 1)
    for i in range(len(order)):
        for j in range(size):
            target[i * size + j] = source[order[i] * size + j]
    return result
