"""The current record of each node."""

import copy

import numpy as np
import torch

from model.config import MAX_WINDOW
from model.events import Array
from model.state.index import KeyIndex
from model.traces.record import TRACES


def record_type(state_size: int) -> np.dtype:
    """A node's record, as it lies in Redis and in snapshots."""
    return np.dtype([("traces", TRACES), ("state", "f4", state_size)])


class Table:
    """Records by row. Row 0 stays blank and stands for any node that has none.

    Traces stay on the host, where compiled code works on them. States lie on the device, after `scratch` slots that
    hold the versions made by one window of at most `window` events.
    """

    def __init__(self, known: KeyIndex, state_size: int, device: torch.device, window: int = MAX_WINDOW) -> None:
        self.known, self.window, self.scratch = known, window, 2 * window
        self.index = KeyIndex()
        self.traces = np.zeros(1, TRACES)
        self.states = torch.zeros(self.scratch + 1, state_size, device=device)
        self.slot_of = np.full(1, self.scratch)

    def __len__(self) -> int:
        return self.index.size - 1

    def keys(self) -> Array:
        """In row order, from row 1."""
        return self.traces["key"][1 : self.index.size].copy()

    def admit(self, keys: Array) -> Array:
        """The rows of these nodes, made blank where they are new."""
        before = self.index.size
        rows = self.index.add(keys)
        if self.index.size > len(self.traces):
            self._grow(max(self.index.size, len(self.traces) * 3 // 2))
        if self.index.size > before:
            new = rows >= before
            self.traces["key"][rows[new]] = keys[new]
            self.traces["known"][rows[new]] = self.known.find(keys[new])
        return rows

    def _grow(self, capacity: int) -> None:
        traces = np.zeros(capacity, TRACES)
        _raw(traces)[: len(self.traces)] = _raw(self.traces)
        states = self.states.new_zeros(self.scratch + capacity, self.states.shape[1])
        states[: len(self.states)] = self.states
        self.traces, self.states, self.slot_of = traces, states, np.arange(capacity) + self.scratch

    def records(self, rows: Array | None = None) -> Array:
        """Copies of these rows, or of every node."""
        rows = np.arange(1, self.index.size) if rows is None else rows
        records = np.empty(len(rows), record_type(self.states.shape[1]))
        _raw(records)[:, : TRACES.itemsize] = _raw(self.traces)[rows]
        records["state"] = self.states.index_select(0, self._slots(rows)).cpu().numpy()
        return records

    def load(self, records: Array) -> None:
        rows = self.admit(records["traces"]["key"].copy())
        _raw(self.traces)[rows] = _raw(records)[:, : TRACES.itemsize]
        self.states[self._slots(rows)] = torch.from_numpy(records["state"].copy()).to(self.states.device)

    def retain(self, kept: Array) -> Array:
        """Drop the nodes that this mask of the rows leaves out, in place. Returns the old row of each new one."""
        size = 1 + np.count_nonzero(kept[1:])
        holes, movers = 1 + np.flatnonzero(~kept[1:size]), size + np.flatnonzero(kept[size:])
        _raw(self.traces)[holes] = _raw(self.traces)[movers]
        self.states[self._slots(holes)] = self.states[self._slots(movers)]
        _raw(self.traces)[size : self.index.size] = 0
        self.states[self.scratch + size : self.scratch + self.index.size] = 0
        self.index = KeyIndex(self.traces["key"][1:size])
        old = np.arange(size)
        old[holes] = movers
        return old

    def copy(self) -> "Table":
        twin = copy.copy(self)
        twin.index, twin.slot_of = copy.deepcopy(self.index), self.slot_of.copy()
        twin.traces, twin.states = _raw(self.traces).copy().view(TRACES)[:, 0], self.states.clone()
        return twin

    def _slots(self, rows: Array) -> torch.Tensor:
        return torch.from_numpy(rows + self.scratch).to(self.states.device)


def _raw(records: Array) -> Array:
    """The same memory as bytes, which NumPy copies far faster than it does field by field."""
    return np.frombuffer(records, np.uint8).reshape(len(records), records.itemsize)
