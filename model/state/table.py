"""The current record of each node."""

import contextlib
import copy
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

from model.backbone.memory import Memory
from model.clock import Clock
from model.content.contents import Contents
from model.events import Array, Events
from model.features import FeatureEncoder
from model.index import KeyIndex
from model.inputs.dispatch import RANKER
from model.inputs.layout import InputLayout
from model.kinds import Kinds
from model.paging import paged_copy, paged_zeros
from model.state.reading import HostTable
from model.state.stream import Stream
from model.taste.fitted import Taste
from model.uploads import upload


class Dynamics(NamedTuple):
    """The parts of a model that turn events into state."""

    memory: Memory
    layout: InputLayout
    clock: Clock
    features: FeatureEncoder
    kinds: Kinds
    known: KeyIndex  # the nodes that have a row in the model's per-node tables
    taste: Taste
    contents: Contents
    memory_since: int
    device: torch.device  # that of the layers which read views


@functools.lru_cache(16)
def record_type(layout: InputLayout, state_size: int) -> np.dtype[Any]:
    """A node's whole record, as it lies in Redis and in snapshots."""
    fields: Any = dict(layout.record_type.fields or {})
    fields["memory"] = (np.dtype(("f4", state_size)), layout.record_type.itemsize)
    return np.dtype(fields)


class Table:
    """Records by row. Row 0 stays blank, and stands for any node that has none.

    The history and the input blocks' state are in `host`, where compiled code works on them. Memory is in `states`,
    after `scratch` slots for the states that one window of at most `window` events makes. Views read it from `shown`,
    which is the same tensor, or its copy on the model's GPU.
    """

    def __init__(self, dynamics: Dynamics, window: int) -> None:
        self.dynamics, self.window, self.scratch = dynamics, window, 2 * window
        self.record_type = record_type(dynamics.layout, dynamics.memory.size)
        self.index = KeyIndex()
        # With a single row, NumPy would call `histories` contiguous, and Numba would compile all again for that.
        self._set_host(np.zeros(2, dynamics.layout.record_type))
        self._set_states(torch.zeros(0, dynamics.memory.size))

    def _set_states(self, first: torch.Tensor) -> None:
        """Give each row of `host` a slot. The first slots get these states, and the rest are blank."""
        self.states = torch.from_numpy(paged_zeros((self.scratch + len(self.host), first.shape[1]), np.float32))
        self.states[: len(first)] = first
        self.shown = self.states.to(self.dynamics.device)

    def _set_host(self, host: Array) -> None:
        self.host, self.host_bytes, self.histories = host, as_bytes(host), host["history"]
        self.slot_of = np.arange(len(host)) + self.scratch
        self._for_kernels: HostTable | None = None

    def for_kernels(self) -> HostTable:
        made, contents = self._for_kernels, self.dynamics.contents.tables
        if not made or made.cells is not self.index.cells or made.contents is not contents:
            memory, layout, clock, _, kinds, _, taste, *_ = self.dynamics
            arrays = (self.host_bytes, self.histories, self.index.cells, self.slot_of, layout.calls, clock.packed)
            widths = tuple(width if taste or kind != RANKER else 0 for kind, width in enumerate(layout.widths))
            of_kinds = (kinds.target_mask, kinds.liked_mask, layout.partner_kinds_offset)
            made = HostTable(*arrays, self.scratch, memory.neighbours, widths, taste.tables, contents, *of_kinds)
            self._for_kernels = made
        return made

    def copy_for_kernels(self) -> HostTable:
        """The same, with records of its own."""
        records = paged_copy(self.host_bytes)
        histories = records.reshape(-1).view(self.host.dtype)["history"]
        return self.for_kernels()._replace(records=records, histories=histories, slot_of=self.slot_of.copy())

    def use_taste(self, taste: Taste) -> None:
        self.dynamics, self._for_kernels = self.dynamics._replace(taste=taste), None

    def use_contents(self, contents: Contents) -> None:
        self.dynamics = self.dynamics._replace(contents=contents)

    def __len__(self) -> int:
        return self.index.size - 1

    def keys(self) -> Array:
        """The nodes' keys in row order, from row 1."""
        return self.histories["key"][1 : self.index.size].copy()

    def admit(self, keys: Array) -> Array:
        """The rows of these nodes. A new node gets a blank record."""
        before = self.index.size
        rows = self.index.add(keys)
        if self.index.size > len(self.host):
            self.reserve(max(self.index.size, len(self.host) * 3 // 2))
        if self.index.size > before:
            is_new, added = rows >= before, np.empty(self.index.size - before, np.int64)
            added[rows[is_new] - before] = keys[is_new]
            histories = self.histories[before : self.index.size]
            histories["key"], histories["known"] = added, self.dynamics.known.find(added)
        return rows

    def stream(self, events: Events) -> Stream:
        """Admit the events' nodes and encode their features. The events are not applied yet."""
        features, followed = self.dynamics.features, self.dynamics.layout.features
        encoded, values = features.encode(events), features.values(events, followed)
        if (kinds := self.dynamics.kinds).are_inputs:
            codes = kinds.codes(events)
            encoded = np.hstack([encoded, np.eye(len(kinds.names), dtype=np.float32)[codes]])
            values = np.column_stack([values, codes])
        return Stream(self.admit(events.ends), np.ascontiguousarray(events.time), encoded, values)

    def reserve(self, capacity: int) -> None:
        """Make room for so many rows in all."""
        if capacity > len(self.host):
            host = paged_zeros(capacity, self.host.dtype)
            as_bytes(host)[: len(self.host)] = self.host_bytes
            self._set_host(host)
            self._set_states(self.states)

    def records(self, rows: Array | None = None) -> Array:
        """Copies of the records in these rows, or of every node's."""
        rows = np.arange(1, self.index.size) if rows is None else rows
        records = np.empty(len(rows), self.record_type)
        as_bytes(records)[:, : self.host.itemsize] = self.host_bytes[rows]
        records["memory"] = self.memory_of(rows)
        return records

    def memory_of(self, rows: Array) -> Array:
        return self.states.numpy()[rows + self.scratch]

    def load(self, records: Array) -> None:
        rows = self.admit(records["history"]["key"].copy())
        self.host_bytes[rows] = as_bytes(records)[:, : self.host.itemsize]
        self._write_memory(rows, records["memory"].copy())

    def _write_memory(self, rows: Array, memory: Array) -> None:
        self.states.numpy()[rows + self.scratch] = memory
        if self.shown is not self.states:
            self.shown[upload(rows + self.scratch, self.shown.device)] = upload(memory, self.shown.device)

    def _blank(self, rows: Array) -> None:
        self.host_bytes[rows] = 0
        self._write_memory(rows, np.zeros((len(rows), self.states.shape[1]), np.float32))

    def retain(self, kept: Array) -> Array:
        """Drop the nodes that this mask of the rows leaves out, in place. Returns the old row of each new one."""
        size = 1 + np.count_nonzero(kept[1:])
        holes, movers = 1 + np.flatnonzero(~kept[1:size]), size + np.flatnonzero(kept[size:])
        self.host_bytes[holes] = self.host_bytes[movers]
        self._write_memory(holes, self.memory_of(movers))
        self._blank(np.arange(size, self.index.size))
        self.index = KeyIndex(self.histories["key"][1:size])
        old_rows = np.arange(size)
        old_rows[holes] = movers
        return old_rows

    @contextlib.contextmanager
    def supposing(self, records: Array) -> Iterator[None]:
        """Hold these records for the length of a block, in which nothing else may change the table."""
        keys, size = records["history"]["key"].copy(), self.index.size
        self.index.reserve(len(keys))
        rows = self.admit(keys)
        before = self.records(rows[rows < size])
        try:
            self.load(records)
            yield
        finally:
            self.load(before)
            added = np.arange(size, self.index.size)
            self.index.take_back(self.histories["key"][added])
            self._blank(added)

    def copy(self) -> "Table":
        twin = copy.copy(self)
        twin._copy_records(self)
        twin._set_states(self.states[: self.scratch + len(twin.host)])
        return twin

    def copy_from(self, other: "Table", rows: Array | None = None, room: int = 0) -> None:
        """Hold another table's records, or those in some of its rows from row 0 on, with blank memory.

        There is `room` for so many more nodes, which spares a second copy when they come.
        """
        self._copy_records(other, rows, room)
        self._set_states(self.states[:0])

    def _copy_records(self, other: "Table", rows: Array | None = None, room: int = 0) -> None:
        size = other.index.size if rows is None else len(rows)
        host = paged_zeros((size + room + 1, other.host.itemsize), np.uint8)
        if rows is None:
            self.index, host[:size] = copy.deepcopy(other.index), other.host_bytes[:size]
        else:
            self.index = KeyIndex(other.histories["key"][rows[1:]])
            np.take(other.host_bytes, rows, axis=0, out=host[:size], mode="clip")
        self._set_host(host.reshape(-1).view(other.host.dtype))


def as_bytes(records: Array) -> Array:
    """The same memory as a row of bytes for each record, which NumPy copies far faster than field by field."""
    return np.frombuffer(records, np.uint8).reshape(len(records), records.itemsize)
