"""Reads, in compiled code, all that a query sees besides memory itself.

Shapes: Q queries, N nodes a query (a source and its candidates), K neighbours.
"""

from typing import NamedTuple

import numpy as np

from model.backbone.edges import EDGE_INPUTS, PRESENT, ROLE
from model.clock import encode_gap
from model.compiled import Struct, inlined, kernel
from model.content.tables import TOPICS, ContentTables, content_row
from model.events import Array
from model.index import row_of
from model.inputs.block import OWN, PARTNERS_OWN, ForRanker, Query
from model.inputs.dispatch import CLASS, NODE, PAIR, RANKER, read_inputs
from model.inputs.history import AS_SOURCE, listed_partners, recent_key
from model.state.stream import Queries
from model.taste.tables import TasteTables, source_taste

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
    contents: ContentTables
    target_kinds: int  # a mask
    liked_kinds: int  # a mask of those that are not negative
    partner_kinds_offset: int  # in a record, or -1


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


@kernel
def for_ranker(table: HostTable, row: int, keys: Array) -> ForRanker:
    """`row` is the source's."""
    node = table.histories[row]
    partner_kinds, is_wanted = np.zeros(listed_partners(node), np.int64), np.zeros(listed_partners(node), np.int64)
    for entry in range(len(is_wanted)):
        if table.partner_kinds_offset >= 0:
            partner_kinds[entry] = table.records[row, table.partner_kinds_offset + entry]
        elif node.partner_count[entry, AS_SOURCE]:
            partner_kinds[entry] = table.liked_kinds
        is_wanted[entry] = partner_kinds[entry] > 0 and not partner_kinds[entry] & ~table.liked_kinds
    source = source_taste(table.taste, node, is_wanted)
    return ForRanker(table.taste, table.contents, source, keys, table.liked_kinds, partner_kinds, is_wanted)


@kernel
def _attributes_of(contents: ContentTables, node: Struct, time: int) -> Array:
    values = np.empty((2, contents.values.shape[1]), np.float32)
    values[OWN] = contents.values[content_row(contents, node.key, time)]
    values[PARTNERS_OWN] = contents.values[content_row(contents, recent_key(node, 0), time)]
    return values


@inlined
def read_query(table: HostTable, queries: Queries, q: int, neighbours: Array, out: Reading) -> None:
    """Fill in query q of the reading, from the table as it stands. `neighbours` is room for K rows."""
    clock, rows, time = table.clocks[0], queries.nodes[q], queries.time[q]
    for n in range(len(rows) - 1, -1, -1):  # The source comes last, which leaves its own in `neighbours`.
        node = table.histories[rows[n]]
        find_neighbours(node, table.cells, time, clock, neighbours, out.edges[q, n])
        out.slots[q, n] = table.slot_of[rows[n]]
        out.known[q, n] = node.known if node.count else 0
        out.vectors[q, n] = vector_of(node)
        for k in range(len(neighbours)):
            out.neighbours[q, n, k] = table.slot_of[neighbours[k]]
    blocks, records, histories, attributes = table.blocks, table.records, table.histories, table.contents.values
    if len(rows) == 1 and attributes.shape[1] > TOPICS:
        attributes = _attributes_of(table.contents, histories[rows[0]], time)
    query = Query(rows, neighbours, time, queries.kinds[q] if len(queries.kinds) else table.target_kinds, attributes, 0)
    read_inputs(blocks, records, histories, NODE, query, clock, out.node_inputs[q], ())
    if len(rows) > 1:
        read_inputs(blocks, records, histories, PAIR, query, clock, out.pair_inputs[q], ())
        if table.widths[RANKER]:
            given = for_ranker(table, rows[0], queries.keys[q] if len(queries.keys) else histories["key"][rows])
            read_inputs(blocks, records, histories, RANKER, query, clock, out.ranker_inputs[q], (given,))
    else:
        read_inputs(blocks, records, histories, CLASS, query, clock, out.class_inputs[q : q + 1], ())


@kernel
def add_one_to_inputs(reading: Reading) -> None:
    of_nodes, of_pairs = reading.node_inputs.reshape(-1), reading.pair_inputs.reshape(-1)
    for inputs in (of_nodes, of_pairs, reading.ranker_inputs.reshape(-1)):
        for at in range(len(inputs)):
            inputs[at] += 1


@kernel
def read_now(table: HostTable, queries: Queries) -> Reading:
    """What queries see in the table as it stands."""
    reading, neighbours = blank_reading(table, *queries.nodes.shape), np.empty(table.neighbours, np.int64)
    for q in range(len(queries.time)):
        read_query(table, queries, q, neighbours, reading)
    add_one_to_inputs(reading)
    return reading
