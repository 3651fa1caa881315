"""Reads, in compiled code, all that a query sees besides memory itself.

Shapes: Q queries, N nodes a query (a source and its candidates), K neighbours.
"""

from typing import NamedTuple

import numpy as np

from model.backbone.edges import EDGE_INPUTS, PRESENT, ROLE
from model.clock import encode_gap
from model.compiled import Struct, inlined, kernel
from model.events import Array
from model.index import row_of
from model.inputs.block import Query
from model.inputs.dispatch import CLASS, NODE, PAIR, RANKER, read_inputs
from model.inputs.history import recent_key
from model.taste.tables import TasteTables

VECTOR_AFTER = 5  # A node shows its learned vector only from this many events on, or having one would tell its future.


class HostTable(NamedTuple):
    """A `Table` as compiled code takes it."""

    records: Array  # [rows, bytes]
    histories: Array  # the same memory, as the first field of each record
    cells: Array  # of its KeyIndex
    slot_of: Array  # by row, the slot that holds the node's newest memory
    blocks: Array  # the calls of its input blocks
    clocks: Array  # holds its one clock
    scratch: int
    neighbours: int  # K
    widths: tuple[int, ...]  # the number of inputs of each kind
    taste: TasteTables


class Reading(NamedTuple):
    """What some queries see.

    All but the class inputs are 1 + x, and the caller takes the logarithm, as NumPy vectorises that."""

    slots: Array  # [Q, N]
    neighbours: Array  # [Q, N, K] slots
    edges: Array  # [Q, N, K, EDGE_INPUTS]
    known: Array  # [Q, N]
    vectors: Array  # [Q, N]
    node_inputs: Array  # [Q, N, *]
    pair_inputs: Array  # [Q, N - 1, *]
    class_inputs: Array  # [Q, *] when N is 1, and otherwise [Q, 0]
    ranker_inputs: Array  # [Q, N - 1, *]


@kernel
def vector_of(node: Struct) -> int:
    return node.known if node.count >= VECTOR_AFTER else 0


@kernel
def find_neighbours(node: Struct, cells: Array, time: int, clock: Struct, rows: Array, edges: Array) -> None:
    """Describe the node's newest events in `edges`, and write the rows of their partners in `rows`."""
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
def blank_reading(table: HostTable, queries: int, nodes: int) -> Reading:
    return Reading(
        np.empty((queries, nodes), np.int64),
        np.empty((queries, nodes, table.neighbours), np.int64),
        np.zeros((queries, nodes, table.neighbours, EDGE_INPUTS), np.float32),
        np.empty((queries, nodes), np.int64),
        np.empty((queries, nodes), np.int64),
        np.zeros((queries, nodes, table.widths[NODE]), np.float32),
        np.zeros((queries, nodes - 1, table.widths[PAIR]), np.float32),
        np.zeros((queries, table.widths[CLASS] if nodes == 1 else 0), np.float32),
        np.zeros((queries, nodes - 1, table.widths[RANKER]), np.float32),
    )


@inlined
def read_query(table: HostTable, rows: Array, time: int, neighbours: Array, out: Reading, q: int) -> None:
    """Fill in query q of the reading, from the table as it stands. `neighbours` is room for K rows."""
    clock = table.clocks[0]
    for n in range(len(rows) - 1, -1, -1):  # The source comes last, which leaves its own in `neighbours`.
        node = table.histories[rows[n]]
        find_neighbours(node, table.cells, time, clock, neighbours, out.edges[q, n])
        out.slots[q, n] = table.slot_of[rows[n]]
        out.known[q, n] = node.known if node.count else 0
        out.vectors[q, n] = vector_of(node)
        for k in range(len(neighbours)):
            out.neighbours[q, n, k] = table.slot_of[neighbours[k]]
    blocks, records, histories, query = table.blocks, table.records, table.histories, Query(rows, neighbours, time)
    read_inputs(blocks, records, histories, NODE, query, clock, out.node_inputs[q], ())
    if len(rows) > 1:
        read_inputs(blocks, records, histories, PAIR, query, clock, out.pair_inputs[q], ())
        if table.widths[RANKER]:
            read_inputs(blocks, records, histories, RANKER, query, clock, out.ranker_inputs[q], (table.taste,))
    else:
        read_inputs(blocks, records, histories, CLASS, query, clock, out.class_inputs[q : q + 1], ())


@kernel
def add_one_to_inputs(reading: Reading) -> None:
    of_nodes, of_pairs = reading.node_inputs.reshape(-1), reading.pair_inputs.reshape(-1)
    for inputs in (of_nodes, of_pairs, reading.ranker_inputs.reshape(-1)):
        for at in range(len(inputs)):
            inputs[at] += 1


@kernel
def read_now(table: HostTable, nodes: Array, times: Array) -> Reading:
    """What queries about these rows see in the table as it stands."""
    reading, neighbours = blank_reading(table, len(nodes), nodes.shape[1]), np.empty(table.neighbours, np.int64)
    for q in range(len(nodes)):
        read_query(table, nodes[q], times[q], neighbours, reading, q)
    add_one_to_inputs(reading)
    return reading
