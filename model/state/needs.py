"""Which records a partial table lacks for a query or an update."""

import numpy as np

from model.compiled import kernel
from model.events import Array
from model.state.index import row_of
from model.traces.partners import recent_key


@kernel
def missing_keys(traces: Array, cells: Array, fresh: Array, keys: Array, neighbours: int) -> Array:
    """The nodes that are not `fresh`; and for those that are, the same among their newest events' partners."""
    missing, count = np.empty(len(keys) * max(neighbours, 1), np.int64), 0
    for key in keys:
        row = row_of(cells, key)
        if not fresh[row]:
            missing[count] = key
            count += 1
            continue
        for back in range(min(neighbours, traces[row].count)):
            missing[count] = recent_key(traces[row], back)
            count += not fresh[row_of(cells, missing[count])]
    return missing[:count]
