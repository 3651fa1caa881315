"""A hash table from node keys to row numbers, which compiled code can read."""

import numpy as np

from model.compiled import kernel
from model.events import Array, Events

ABSENT = 0
KEY, ROW = 0, 1  # the two columns of a cell


@kernel
def _place(cells: Array, key: int) -> int:
    """The cell that holds this key, or the empty one where it would go."""
    at = (key * 0x2545F4914F6CDD1D >> 24) & (len(cells) - 1)
    while cells[at, ROW] != ABSENT and cells[at, KEY] != key:
        at = (at + 1) & (len(cells) - 1)
    return at


@kernel
def row_of(cells: Array, key: int) -> int:
    return cells[_place(cells, key), ROW]


@kernel
def _find(cells: Array, keys: Array) -> Array:
    rows = np.empty(len(keys), np.int64)
    for i in range(len(keys)):
        rows[i] = row_of(cells, keys[i])
    return rows


@kernel
def cells_for(keys: int) -> Array:
    """Empty cells, with room for so many keys."""
    size = 16
    while size <= 2 * (keys + 1):
        size *= 2
    return np.zeros((size, 2), np.int64)


@kernel
def _doubled(old: Array) -> Array:
    cells = np.zeros((2 * len(old), 2), np.int64)
    for j in range(len(old)):
        if old[j, ROW] != ABSENT:
            at = _place(cells, old[j, KEY])
            cells[at, KEY], cells[at, ROW] = old[j, KEY], old[j, ROW]
    return cells


@kernel
def _clear(cells: Array, keys: Array) -> None:
    for i in range(len(keys) - 1, -1, -1):
        cells[_place(cells, keys[i])] = ABSENT


@kernel
def add_keys(cells: Array, keys: Array, size: int) -> tuple[Array, Array, int]:
    """Give each new key the next row from `size` on. Returns the cells, each key's row, and the new size."""
    rows = np.empty(len(keys), np.int64)
    for i in range(len(keys)):
        if 2 * size >= len(cells):
            cells = _doubled(cells)
        at = _place(cells, keys[i])
        if cells[at, ROW] == ABSENT:
            cells[at, KEY], cells[at, ROW] = keys[i], size
            size += 1
        rows[i] = cells[at, ROW]
    return cells, rows, size


class KeyIndex:
    """Numbers keys from 1 in the order in which they first come. Row 0 stands for every other key."""

    def __init__(self, keys: Array | None = None) -> None:
        self.cells = np.zeros((16, 2), np.int64)
        self.size = 1
        if keys is not None:
            self.add(keys)

    def keys(self) -> Array:
        """The key of each row, with 0 for row 0."""
        keys = np.zeros(self.size, np.int64)
        keys[self.cells[:, ROW]] = self.cells[:, KEY]
        return keys

    def find(self, keys: Array) -> Array:
        return _find(self.cells, keys.ravel()).reshape(keys.shape)

    def add(self, keys: Array) -> Array:
        self.cells, rows, self.size = add_keys(self.cells, keys.ravel(), self.size)
        return rows.reshape(keys.shape)

    def reserve(self, more: int) -> None:
        """Make room, so that so many keys can be added and then taken back."""
        while 2 * (self.size + more) >= len(self.cells):
            self.cells = _doubled(self.cells)

    def take_back(self, keys: Array) -> None:
        """Remove the newest keys, given in the order of their rows. They must have been added in reserved room."""
        _clear(self.cells, keys)
        self.size -= len(keys)


def distinct_nodes(events: Events) -> Array:
    """The keys of the events' nodes, with the sources first."""
    index = KeyIndex(events.src)
    index.add(events.dst)
    return index.keys()[1:]
