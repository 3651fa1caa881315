"""Swept events and state in, new state and views out. Training and serving both get all their state here."""

import torch
from torch import Tensor

from model.events import NOTHING, Array
from model.state.last_steps import LastSteps
from model.state.reading import read_now
from model.state.stream import NO_KEYS, Queries
from model.state.sweeping import MemorySteps, Seen, Swept, upload_reading
from model.state.table import Table
from model.state.view import View
from model.uploads import upload


@torch.no_grad()
def advance(table: Table, swept: Swept, last_steps: LastSteps | None = None) -> View | None:
    """Take one window's memory steps, and return what the queries among them see, if there are any."""
    steps, shown_steps, seen = swept
    if steps and shown_steps:
        table.dynamics.memory.run_steps(table.states, steps.reads, steps.level_ends, steps.inputs)
        if table.shown is not table.states:
            table.shown[: len(steps.reads)] = upload(table.states[: len(steps.reads)].numpy(), table.shown.device)
            _keep_newest(steps, table.states)
        if last_steps:
            last_steps.note(torch.embedding(table.shown, shown_steps.reads), shown_steps.inputs)
    view = _view(table, seen) if seen else None
    if seen and last_steps:
        last_steps.recall(seen.slots)
    if shown_steps:
        _keep_newest(shown_steps, table.shown, *(last_steps.kept if last_steps else ()))
    return view


def look(table: Table, rows: Array, times: Array, kinds: Array = NOTHING, keys: Array = NO_KEYS) -> View:
    """What queries about these rows, [Q, N], see in the table as it stands. The rest is as in `Queries`."""
    reading = read_now(table.for_kernels(), Queries(rows, times, NOTHING, kinds, keys))
    return _view(table, upload_reading(reading, table.dynamics.device))


def _keep_newest(steps: MemorySteps, *tensors: Tensor) -> None:
    """Copy each changed node's newest memory from the scratch slots, where the steps wrote it, to its own."""
    for by_slot in tensors:
        by_slot.index_copy_(0, steps.changed_slots, by_slot.index_select(0, steps.newest_slots))


def _view(table: Table, seen: Seen) -> View:
    memory, around = table.dynamics.memory, torch.embedding(table.shown, seen.neighbours)
    partners = around if memory.size == memory.width else around[..., : memory.width]
    return View(
        states=torch.embedding(table.shown, seen.slots),
        edges=seen.edges,
        tokens=torch.cat([partners, seen.edges], dim=3),
        known=seen.known,
        vectors=seen.vectors,
        node_inputs=seen.node_inputs,
        pair_inputs=seen.pair_inputs,
        class_inputs=seen.class_inputs,
        ranker_inputs=seen.ranker_inputs,
    )
