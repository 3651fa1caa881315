"""Runs the sweep over windows, on several cores where that pays, and turns its results into tensors.

Reading for queries is most of a sweep. So each lane keeps its own copy of the records, notes every event in it, and
reads only for its own windows.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from model.backbone.memory import StepInputs
from model.events import Array
from model.state.reading import HostTable, Reading
from model.state.stream import Stream, Window
from model.state.sweep import Plan, note_all, sweep
from model.state.table import Table
from model.threads import in_lanes, lane_count
from model.uploads import upload

COPIES_BYTES = 2 * 2**30  # the most that the lanes' copies of the records take together
FEWEST_WINDOWS_A_LANE = 4


class MemorySteps(NamedTuple):
    """A `Plan` as tensors."""

    reads: Tensor
    inputs: StepInputs
    level_ends: Array
    changed_slots: Tensor  # the own slot of each node that the window changes
    newest_slots: Tensor


class Seen(NamedTuple):
    """A `Reading` on the device, with its inputs on a logarithmic scale."""

    slots: Tensor
    neighbours: Tensor
    edges: Tensor
    known: Tensor
    vectors: Tensor
    node_inputs: Tensor
    pair_inputs: Tensor
    class_inputs: Tensor
    ranker_inputs: Tensor


class Swept(NamedTuple):
    """What is left to do for a window once its records are updated."""

    steps: MemorySteps | None  # beside the table's `states`; None if there are none
    shown_steps: MemorySteps | None  # the same, beside its `shown`
    seen: Seen | None  # None with no queries


def sweep_windows(
    table: Table, events: Stream, parts: Sequence[Window], *, each_alone: bool = False, lanes: int | None = None
) -> Iterator[Swept]:
    """Update the table's records with these windows, which together hold all the events. Memory is left behind.

    With `each_alone`, each event has one query just after it, and leaves no trace.
    """
    if (
        len(parts) < 2 * FEWEST_WINDOWS_A_LANE
        or each_alone
        or sum(part.queries.nodes.size for part in parts) < len(table)
    ):
        return (_sweep(table, table.for_kernels(), part, each_alone) for part in parts)
    count = min(
        lanes or lane_count(table.dynamics.device),
        len(parts) // FEWEST_WINDOWS_A_LANE,
        1 + COPIES_BYTES // table.host.nbytes,
    )
    return _sweep_in_lanes(table, events, parts, count)


def _sweep_in_lanes(table: Table, events: Stream, parts: Sequence[Window], count: int) -> Iterator[Swept]:
    own = _Lane(table, table.for_kernels(), events)
    others = [_Lane(table, table.copy_for_kernels(), events) for _ in range(count - 1)]
    yield from in_lanes([lane.sweep for lane in (own, *others)], parts)
    own.catch_up(len(events.time), len(events.label_changes))


class _Lane:
    def __init__(self, table: Table, host: HostTable, events: Stream) -> None:
        self.table, self.host, self.events = table, host, events
        self.next_event = self.next_change = 0

    def catch_up(self, event: int, change: int) -> None:
        """Note the events and the label changes that other lanes have swept, up to these."""
        missed = self.events.cut(slice(self.next_event, event), self.events.label_changes[self.next_change : change])
        if len(missed.time) or len(missed.label_changes):
            note_all(self.host, missed.ends, missed.time, missed.values, missed.label_changes)

    def sweep(self, window: Window) -> Swept:
        self.catch_up(window.first_event, window.first_change)
        self.next_event = window.first_event + len(window.events.time)
        self.next_change = window.first_change + len(window.events.label_changes)
        return _sweep(self.table, self.host, window, each_alone=False)


def _sweep(table: Table, host: HostTable, window: Window, each_alone: bool) -> Swept:
    events, queries = window.events, window.queries
    assert len(events.time) <= table.window
    columns = (events.ends, events.time, events.values, events.label_changes)
    plan, reading = sweep(host, table.dynamics.memory.reach, table.dynamics.memory_since, *columns, queries, each_alone)
    has_steps = len(plan.level_ends) > 0
    steps = shown_steps = _upload_plan(table, plan, events.features, table.states.device) if has_steps else None
    if steps and table.shown is not table.states:
        shown_steps = _upload_plan(table, plan, events.features, table.dynamics.device)
    return Swept(steps, shown_steps, upload_reading(reading, table.dynamics.device) if len(queries.time) else None)


def _upload_plan(table: Table, plan: Plan, features: Array, device: torch.device) -> MemorySteps:
    steps = plan.steps
    inputs = (steps.edges, steps.place[:, None], steps.vector, features[steps.event])
    return MemorySteps(
        upload(steps.reads, device),
        StepInputs(*(upload(array, device) for array in inputs)),
        plan.level_ends,
        upload(plan.changed_rows + table.scratch, device),
        upload(plan.newest_slots, device),
    )


def upload_reading(reading: Reading, device: torch.device) -> Seen:
    return Seen(*[upload(array, device) for array in in_logarithms(reading)])


def in_logarithms(reading: Reading) -> Reading:
    for inputs in (reading.node_inputs, reading.pair_inputs, reading.ranker_inputs):
        np.log(inputs, out=inputs)  # The reading has added 1 to each, so this is log(1 + x).
    if (signed := reading.class_inputs).size:
        np.copysign(np.log(np.abs(signed) + 1), signed, out=signed)
    return reading
