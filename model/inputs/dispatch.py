"""Calls a version's input blocks from compiled code.

Each block's functions are compiled alone, and are called here by address. So the pass over the events is compiled
once, whichever blocks a version has. Here a record is a row of bytes and the inputs are rows of floats. A block gets
a column of each, which has just the address and the stride of the array of structs that it declared.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba import types

from model.clock import PACKED
from model.compiled import Struct, as_c_function, call, inlined
from model.content.contents import NO_CONTENTS
from model.events import NOTHING, Array
from model.inputs.block import LABEL_CHANGE, ForRanker, InputBlock, Meeting, Query, Reader, struct_of
from model.inputs.history import AS_DESTINATION, AS_SOURCE, HISTORY, meeting_of, note_meeting
from model.taste.fitted import NO_TASTE
from model.taste.tables import SourceTaste

NODE, PAIR, CLASS, RANKER = KINDS = range(4)  # the kinds of input

# One block of a version. An address is 0 where the block has no such function.
CALLS = np.dtype(
    [
        ("offset", "i8"),  # where its state begins in a record
        ("feature", "i8"),  # its column among a stream's values, or -1
        ("attribute", "i8"),  # its column among a query's attributes
        ("note", "i8"),
        ("note_label", "i8"),
        ("read", "i8", len(KINDS)),  # for each kind of input
        ("column", "i8", len(KINDS)),  # where its inputs of each kind begin
    ]
)

# Only the types of these two matter.
SOME_QUERY = Query(NOTHING, NOTHING, 0, 0, NO_CONTENTS.tables.values, 0)
SOME_FOR_RANKER = ForRanker(
    NO_TASTE.tables,
    NO_CONTENTS.tables,
    SourceTaste(NO_TASTE.directions, 0.0, NOTHING, NOTHING),
    NOTHING,
    0,
    NOTHING,
    NOTHING,
)


def readers_of(block: InputBlock) -> dict[int, Reader]:
    readers = {NODE: block.node_inputs, PAIR: block.pair_inputs, CLASS: block.class_inputs, RANKER: block.ranker_inputs}
    return {kind: reader for kind, reader in readers.items() if reader}


def compile_block(block: InputBlock, offset: int, feature: int, attribute: int, columns: list[int]) -> tuple[Any, ...]:
    """Compile a block's functions, and return its row of CALLS."""
    state = numba.from_dtype(block.state or np.dtype("u1"))
    history, clock, change = map(numba.from_dtype, (HISTORY, PACKED, LABEL_CHANGE))
    meeting, query = numba.typeof(Meeting(0, 0, 0, False, 0.0)), numba.typeof(SOME_QUERY)

    def address(function: Callable[..., None] | None, *argument_types: Any) -> int:
        return as_c_function(function, *argument_types).address if function else 0

    def by_row(struct: Any) -> Any:
        return types.Array(struct, 1, "A")

    reads = [0] * len(columns)
    for kind, reader in readers_of(block).items():
        out = numba.from_dtype(struct_of(reader.inputs))
        more = [numba.typeof(SOME_FOR_RANKER)] if kind == RANKER else []
        reads[kind] = address(reader.read, by_row(state), by_row(history), query, clock, by_row(out), *more)
    note = address(block.note, state, history, history, meeting, clock)
    return offset, feature, attribute, note, address(block.note_label, state, change), reads, columns


@inlined
def _state_address(records: Array, row: int, block: Struct) -> int:
    return np.int64(records.ctypes.data) + row * records.shape[1] + block.offset


@inlined
def _with_value(meeting: Meeting, values: Array, block: Struct) -> Meeting:
    role, time, entry, is_new, missing = meeting
    return Meeting(role, time, entry, is_new, values[block.feature] if block.feature >= 0 else missing)


@inlined
def note_event(
    blocks: Array, records: Array, histories: Array, src: int, dst: int, time: int, values: Array, clock: Struct
) -> None:
    """Update the records in rows `src` and `dst`. The blocks come first, and so see the histories as they were."""
    source, destination = histories[src], histories[dst]
    sent = meeting_of(source, destination, AS_SOURCE, time)
    received = meeting_of(destination, source, AS_DESTINATION, time)
    is_self_loop = src == dst
    for at in range(len(blocks)):
        block = blocks[at]
        if block.note:
            state = _state_address(records, src, block)
            call(block.note, (state, source, destination, _with_value(sent, values, block), clock))
            if not is_self_loop:
                state = _state_address(records, dst, block)
                call(block.note, (state, destination, source, _with_value(received, values, block), clock))
    note_meeting(source, destination, sent, clock)
    if not is_self_loop:
        note_meeting(destination, source, received, clock)


@inlined
def note_label(blocks: Array, records: Array, change: Struct) -> None:
    block = blocks[change.block]
    call(block.note_label, (_state_address(records, change.row, block), change))


@inlined
def read_inputs(
    blocks: Array, records: Array, histories: Array, kind: int, query: Query, clock: Struct, out: Array, more: Any
) -> None:
    """Fill in every block's inputs of one kind. `out` has a row for each node or pair.

    `more` is a tuple of the further arguments that this kind has.
    """
    for at in range(len(blocks)):
        block = blocks[at]
        if block.read[kind]:
            states, columns = records[:, block.offset], out[:, block.column[kind]]
            own = Query(query.rows, query.neighbours, query.time, query.kinds, query.attributes, block.attribute)
            call(block.read[kind], (states, histories, own, clock, columns, *more))
