"""Which records a partial table lacks for a query or an update."""

import numpy as np

from model.compiled import kernel
from model.events import Array
from model.state.index import row_of
from model.traces.partners import recent_key

MOST_USES = 255


@kernel
def _use(uses: Array, row: int) -> bool:
    uses[row] += 0 < uses[row] < MOST_USES
    return bool(uses[row])


@kernel
def missing_keys(traces: Array, cells: Array, uses: Array, keys: Array, neighbours: int) -> Array:
    """The nodes that are absent or outdated; and for the others, the same among their newest events' partners.

    `uses` has a byte for each row: 0 if the row is outdated, and otherwise a count that each need of it raises.
    """
    missing, count = np.empty(len(keys) * max(neighbours, 1), np.int64), 0
    for key in keys:
        row = row_of(cells, key)
        if not _use(uses, row):
            missing[count] = key
            count += 1
            continue
        for back in range(min(neighbours, traces[row].count)):
            missing[count] = recent_key(traces[row], back)
            count += not _use(uses, row_of(cells, missing[count]))
    return missing[:count]
