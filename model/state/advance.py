"""Events and state in, new state and views out. Training and serving both get all their state here."""

import numpy as np
import torch
from torch import Tensor

from model.backbone.memory import StepInputs
from model.events import Array
from model.state.last_steps import LastSteps
from model.state.reading import Reading, read_now
from model.state.stream import Queries, Stream
from model.state.sweep import Plan, sweep
from model.state.table import Table
from model.state.view import View


@torch.no_grad()
def advance(
    table: Table, events: Stream, queries: Queries, last_steps: LastSteps | None = None, *, each_alone: bool = False
) -> View | None:
    """Apply one window of events to the table, and return what the queries among them see, if there are any.

    With `each_alone`, each event has one query just after it, and leaves no trace.
    """
    assert len(events.time) <= table.window
    reach = table.dynamics.memory.reach
    columns = (events.ends, events.time, events.values, events.label_changes)
    plan, reading = sweep(table.for_kernels(), reach, *columns, *queries, each_alone)
    if len(events.time):
        _make_new_memory(table, plan, events.features, last_steps)
    view = _view(table, reading) if len(queries.time) else None
    if last_steps:
        last_steps.recall(_on_device(table, reading.slots))
    if len(events.time):
        _keep_newest_memory(table, plan, last_steps)
    return view


def look(table: Table, rows: Array, times: Array) -> View:
    """What queries about these rows, [Q, N], see in the table as it stands. Nothing changes."""
    return _view(table, read_now(table.for_kernels(), rows, times))


def _on_device(table: Table, array: Array) -> Tensor:
    tensor = torch.from_numpy(array)
    return tensor if table.states.is_cpu else tensor.to(table.states.device, non_blocking=True)


def _make_new_memory(table: Table, plan: Plan, features: Array, last_steps: LastSteps | None) -> None:
    """Run the memory steps, which write their results in the table's scratch slots."""
    steps, reads = plan.steps, _on_device(table, plan.steps.reads)
    arrays = (steps.edges, steps.place[:, None], steps.vector, features[steps.event])
    inputs = StepInputs(*(_on_device(table, array) for array in arrays))
    table.dynamics.memory.run_steps(table.states, reads, plan.level_ends, inputs)
    if last_steps:
        last_steps.note(torch.embedding(table.states, reads), inputs)


def _keep_newest_memory(table: Table, plan: Plan, last_steps: LastSteps | None) -> None:
    """Copy each changed node's newest memory from the scratch slots to its own."""
    own, newest = _on_device(table, plan.changed_rows + table.scratch), _on_device(table, plan.newest_slots)
    for by_slot in (table.states, *(last_steps.kept if last_steps else ())):
        by_slot.index_copy_(0, own, by_slot.index_select(0, newest))


def _view(table: Table, reading: Reading) -> View:
    for inputs in (reading.node_inputs, reading.pair_inputs, reading.ranker_inputs):
        np.log(inputs, out=inputs)  # The reading has added 1 to each, so this is log(1 + x).
    if (signed := reading.class_inputs).size:
        np.copysign(np.log(np.abs(signed) + 1), signed, out=signed)
    memory, edges = table.dynamics.memory, _on_device(table, reading.edges)
    around = torch.embedding(table.states, _on_device(table, reading.neighbours))
    return View(
        states=torch.embedding(table.states, _on_device(table, reading.slots)),
        edges=edges,
        tokens=torch.cat([around if memory.size == memory.width else around[..., : memory.width], edges], dim=3),
        known=_on_device(table, reading.known),
        vectors=_on_device(table, reading.vectors),
        node_inputs=_on_device(table, reading.node_inputs),
        pair_inputs=_on_device(table, reading.pair_inputs),
        class_inputs=_on_device(table, reading.class_inputs),
        ranker_inputs=_on_device(table, reading.ranker_inputs),
    )
