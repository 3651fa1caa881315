"""A table that holds only the most used records of a store that lies elsewhere."""

import numpy as np

from model.compiled import kernel
from model.events import Array
from model.index import row_of
from model.inputs.history import recent_key
from model.state.table import Table

MOST_USES = 255
KEPT_SHARE = 0.8  # of a full cache


@kernel
def _use(uses: Array, row: int) -> bool:
    """Count a use of the row. Returns whether its record is there and up to date."""
    if 0 < uses[row] < MOST_USES:
        uses[row] += 1
    return bool(uses[row])


@kernel
def _missing(histories: Array, index: Array, uses: Array, keys: Array, neighbours: int) -> Array:
    missing, count = np.empty(len(keys) * max(neighbours, 1), np.int64), 0
    for key in keys:
        row = row_of(index, key)
        if not _use(uses, row):
            missing[count] = key
            count += 1
            continue
        for back in range(min(neighbours, histories[row].count)):
            partner = recent_key(histories[row], back)
            if not _use(uses, row_of(index, partner)):
                missing[count] = partner
                count += 1
    return missing[:count]


class RecordCache:
    """Knows which of a table's records are up to date, and how much each is used."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.uses = np.zeros(len(table.host), np.uint8)  # by row, and 0 where the record is outdated

    def __len__(self) -> int:
        return len(self.table)

    def missing(self, keys: Array, neighbours: bool) -> Array:
        """The keys of the records that must be fetched, perhaps with repeats.

        Those are the given nodes that are absent or outdated. With `neighbours`, they are also the same among the
        neighbours of those that are present. So fetch and ask again, until nothing is missing.
        """
        count = self.table.dynamics.memory.neighbours if neighbours else 0
        return _missing(self.table.histories, self.table.index.cells, self.uses, keys, count)

    def keep(self, keys: Array, records: Array) -> None:
        """Take what the store has for these keys. A node that it lacks is known to be blank."""
        rows = self.table.admit(keys)
        self.table.load(records)
        if len(self.uses) < len(self.table.host):
            self.uses = np.pad(self.uses, (0, len(self.table.host) - len(self.uses)))
        self.uses[rows] = 1

    def outdate(self, keys: Array) -> None:
        self.uses[self.table.index.find(keys)] = 0

    def shrink_to(self, capacity: int) -> None:
        """If it is too full, keep the most used records. Counts are halved, so what was popular long ago can leave."""
        if len(self.table) <= capacity:
            return
        uses = self.uses[: self.table.index.size]
        kept, most_used_first = uses > 0, np.argsort(MOST_USES - uses, kind="stable")
        kept[most_used_first[int(KEPT_SHARE * capacity) :]] = False
        uses = uses[self.table.retain(kept)]
        self.uses[:] = 0
        self.uses[: len(uses)] = uses - uses // 2
