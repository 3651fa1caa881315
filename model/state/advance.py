"""Events and state in, new state out: the only producer of state, in training and in serving."""

import numpy as np
import torch
from torch import Tensor

from model.backbone.memory import Memory, StepInputs
from model.clock import Clock
from model.events import Array
from model.state.last_steps import LastSteps
from model.state.stream import Queries, Stream
from model.state.sweep import sweep
from model.state.table import Table
from model.state.view import View


@torch.no_grad()
def advance(
    table: Table, memory: Memory, clock: Clock, events: Stream, queries: Queries, last_steps: LastSteps | None = None
) -> View:
    """Apply one window of events to the table, and return what the queries among them see."""
    assert len(events.time) <= table.window
    states = table.states
    steps, reading = sweep(
        table.traces, table.index.cells, table.slot_of, table.scratch, clock.packed, memory.neighbours, memory.reach,
        events.ends, events.time, events.reports, queries.nodes, queries.after, queries.time,
    )  # fmt: skip

    def put(array: Array) -> Tensor:
        tensor = torch.from_numpy(array)
        return tensor if states.is_cpu else tensor.to(states.device, non_blocking=True)

    if len(steps.event):
        inputs = StepInputs(
            put(steps.edges), put(steps.place[:, None]), put(steps.vector), put(events.features[steps.event])
        )
        memory.fill(states, put(steps.reads), steps.levels, inputs)
        if last_steps:
            last_steps.note(torch.embedding(states, put(steps.reads)), inputs)

    slots, edges = put(reading.slots), put(reading.edges)
    neighbours = torch.embedding(states, put(reading.neighbours))
    view = View(
        torch.embedding(states, slots),
        edges,
        torch.cat([neighbours if memory.size == memory.width else neighbours[..., : memory.width], edges], dim=3),
        put(reading.known),
        put(reading.vectors),
        *(put(np.log(part, out=part)) for part in (reading.node_inputs, reading.pair_inputs, reading.class_inputs)),
    )
    if last_steps:
        last_steps.recall(slots)

    if len(steps.event):
        changed, newest = put(steps.changed + table.scratch), put(steps.newest)
        for kept in (states, *(last_steps.kept if last_steps else ())):
            kept.index_copy_(0, changed, kept.index_select(0, newest))
    return view
