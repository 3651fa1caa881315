"""Puts the traces together: one function to note an event, and the inputs that a query reads.

All inputs are non-negative and unscaled; the model is shown log(1 + x).
"""

import numpy as np

from model.compiled import Struct, kernel
from model.events import Array
from model.traces.activity import ACTIVITY_INPUTS, note_activity, read_activity
from model.traces.partners import PARTNER_INPUTS, note_partner, read_partner
from model.traces.paths import DIRECT, PATH_INPUTS, mark_partners, read_paths
from model.traces.reports import NEARBY_INPUTS, REPORT_INPUTS, read_nearby_reports, read_reports
from model.traces.tally import TALLY_INPUTS, note_tally, read_tally

NODE_INPUTS = ACTIVITY_INPUTS
BACKWARD, TALLY, PATHS, PAIR_INPUTS = np.cumsum([PARTNER_INPUTS, PARTNER_INPUTS, TALLY_INPUTS, PATH_INPUTS]).tolist()
MEETING, OWN_REPORTS, PARTNER_REPORTS, NEARBY_REPORTS, CLASS_INPUTS = np.cumsum(
    [ACTIVITY_INPUTS, PARTNER_INPUTS, REPORT_INPUTS, REPORT_INPUTS, NEARBY_INPUTS]
).tolist()


@kernel
def note_event(src: Struct, dst: Struct, time: int, clock: Struct) -> None:
    note_tally(src, dst, time, clock)
    for role in range(1, 0 if src.key == dst.key else -1, -1):
        node, partner = (src, dst) if role else (dst, src)
        at = max(time, node.last) if node.count else time  # a late event counts as simultaneous with the last one
        note_partner(node, partner.key, role, at, clock)
        note_activity(node, role, at, clock)


@kernel
def read_pairs(
    traces: Array, nodes: Array, neighbours: Array, query: int, time: int, clock: Struct, marks: Array, out: Array
) -> None:
    """Relate the source nodes[0], whose recent partners are `neighbours`, to each candidate in nodes[1:]."""
    src = traces[nodes[0]]
    recent = min(src.count, len(neighbours))
    for back in range(recent):
        through = 0
        for other in range(recent):
            through |= (neighbours[other] == neighbours[back]) << other
        if through & ((1 << back) - 1) == 0:
            neighbour = traces[neighbours[back]]
            mark_partners(neighbour, src.key, through, 1 / np.sqrt(1.0 + neighbour.distinct), query, marks)
    mark_partners(src, src.key, DIRECT, 0.0, query, marks)

    for candidate in range(len(nodes) - 1):
        dst, row = traces[nodes[candidate + 1]], out[candidate]
        read_partner(src, dst, time, clock, row)
        read_partner(dst, src, time, clock, row[BACKWARD:])
        read_tally(src, dst, time, clock, row[TALLY:])
        read_paths(dst, query, marks, time, clock, row[PATHS:])


@kernel
def read_circumstances(traces: Array, row: int, neighbours: Array, time: int, clock: Struct, out: Array) -> None:
    """For a classifier: the node's newest partner, their history, and the labels known of the nodes around."""
    node, partner = traces[row], traces[neighbours[0]]
    read_activity(partner, time, clock, out)
    read_partner(node, partner, time, clock, out[MEETING:])
    read_reports(node, time, clock, out[OWN_REPORTS:])
    read_reports(partner, time, clock, out[PARTNER_REPORTS:])
    read_nearby_reports(traces, node, neighbours, out[NEARBY_REPORTS:])
