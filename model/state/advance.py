"""Events and state in, new state out: the only producer of state, in training and in serving."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from model.backbone.memory import Memory
from model.clock import Clock
from model.events import Array
from model.state.last_steps import LastSteps, StepInputs
from model.state.stream import Queries, Stream
from model.state.sweep import Reading, Steps, sweep
from model.state.table import Table
from model.state.view import View

class Plan(NamedTuple):
    steps: Steps
    reading: Reading
    features: Array  # [S, F] of each step's event


def plan(table: Table, memory: Memory, clock: Clock, events: Stream, queries: Queries) -> Plan:
    """The weight-free half of a window. It may run ahead of `carry_out`, on another thread."""
    assert len(events.time) <= table.window
    steps, reading = sweep(
        table.traces, table.index.cells, table.slot_of, table.scratch, clock.packed, memory.neighbours, memory.message.reach,
        events.ends, events.time, events.reports, queries.nodes, queries.after, queries.time,
    )  # fmt: skip
    for inputs in (reading.node_inputs, reading.pair_inputs, reading.class_inputs):
        np.log(np.add(inputs, 1, out=inputs), out=inputs)
    return Plan(steps, reading, events.features[steps.event])


def carry_out(table: Table, memory: Memory, window: Plan, last_steps: LastSteps | None = None) -> View:
    """The other half: compute every version of memory in the window, level by level, and read it for the queries."""
    states, steps, reading = table.states, window.steps, window.reading

    def put(array: Array) -> Tensor:
        return torch.from_numpy(array).to(states.device, non_blocking=True)

    if len(steps.event):
        reads, edges, place, features = put(steps.reads), put(steps.edges), put(steps.place)[:, None], put(window.features)
        with torch.no_grad(), torch.autocast(states.device.type, enabled=False):
            context = memory.context(edges, features, put(steps.vector))
            states[: len(reads), memory.cell.size :] = features
            sizes = np.diff(steps.levels, prepend=0).tolist()
            parts = (reads, context, edges, place, states[: len(reads), : memory.cell.size])
            for slots, *rest, made in zip(*(part.split(sizes) for part in parts), strict=True):
                made.copy_(memory.forward(torch.embedding(states, slots), *rest))
        if last_steps is not None:
            last_steps.note(StepInputs(torch.embedding(states, reads), edges, place, put(steps.vector), features))

    slots, recent = put(reading.slots), put(reading.edges)
    view = View(
        torch.embedding(states, slots) if last_steps is None else last_steps.redo(memory, slots, states),
        recent,
        torch.cat([torch.embedding(states, put(reading.neighbours))[..., : memory.width], recent], dim=3),
        put(reading.known),
        put(reading.vectors),
        put(reading.node_inputs),
        put(reading.pair_inputs),
        put(reading.class_inputs),
    )
    if len(steps.event):
        changed, newest = put(steps.changed + table.scratch), put(steps.newest)
        for kept in (states, *(last_steps.inputs if last_steps else ())):
            kept.index_copy_(0, changed, kept.index_select(0, newest))
    return view


