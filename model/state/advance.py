"""Swept events and state in, new state and views out. Training and serving both get all their state here."""

from collections.abc import Callable

import torch
from torch import Tensor

from model.events import NOTHING, Array
from model.recording import Recordings
from model.state.last_steps import LastSteps
from model.state.reading import read_now
from model.state.stream import NO_KEYS, Queries
from model.state.sweeping import MemorySteps, Seen, Swept, in_logarithms, upload_reading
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


def answer_one(table: Table, query: Queries, read: Callable[[View], Tensor], recordings: Recordings) -> Array:
    """read(look(...)) for a single query of a frozen model, with no call to torch."""
    reading, states = in_logarithms(read_now(table.for_kernels(), query)), table.states.numpy()
    return recordings.call(
        (read.__name__, reading.ranker_inputs.shape),
        lambda own, around, *seen: read(_view_of(table, own, around, Seen(*seen))),
        (states[reading.slots], states[reading.neighbours], *reading),
    )


def _keep_newest(steps: MemorySteps, *tensors: Tensor) -> None:
    """Copy each changed node's newest memory from the scratch slots, where the steps wrote it, to its own."""
    for by_slot in tensors:
        by_slot.index_copy_(0, steps.changed_slots, by_slot.index_select(0, steps.newest_slots))


def _view(table: Table, seen: Seen) -> View:
    return _view_of(
        table, torch.embedding(table.shown, seen.slots), torch.embedding(table.shown, seen.neighbours), seen
    )


def _view_of(table: Table, states: Tensor, around: Tensor, seen: Seen) -> View:
    memory = table.dynamics.memory
    partners = around if memory.size == memory.width else around[..., : memory.width]
    return View(
        states=states,
        edges=seen.edges,
        tokens=torch.cat([partners, seen.edges], dim=3),
        known=seen.known,
        vectors=seen.vectors,
        node_inputs=seen.node_inputs,
        pair_inputs=seen.pair_inputs,
        class_inputs=seen.class_inputs,
        ranker_inputs=seen.ranker_inputs,
    )
