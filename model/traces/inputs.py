"""Puts the traces together: one function to note an event, and the inputs that a query reads.

All inputs are non-negative and unscaled; the model is shown log(1 + x).
"""

import numpy as np

from model.compiled import Struct, kernel
from model.events import Array
from model.traces.activity import ACTIVITY_INPUTS, note_activity, read_activity
from model.traces.partners import PARTNER_INPUTS, note_partner, read_partner
from model.traces.paths import DIRECT, PATH_INPUTS, mark_partners, read_paths
from model.traces.record import SKETCH_WIDTH
from model.traces.reports import NEARBY_INPUTS, REPORT_INPUTS, read_nearby_reports, read_reports
from model.traces.sketches import (
    LEVELS,
    LIKENESS_INPUTS,
    SKETCH_INPUTS,
    note_sketch,
    read_likeness,
    read_sketches,
    unpack_sketch,
)
from model.traces.tally import TALLY_INPUTS, note_tally, read_tally

LIKENED = 4  # of the source's newest partners

NODE_INPUTS = ACTIVITY_INPUTS
BACKWARD, TALLY, PATHS, SKETCHES, LIKENESS, PAIR_INPUTS = np.cumsum(
    [PARTNER_INPUTS, PARTNER_INPUTS, TALLY_INPUTS, PATH_INPUTS, SKETCH_INPUTS, LIKENED * LIKENESS_INPUTS]
).tolist()
MEETING, OWN_REPORTS, PARTNER_REPORTS, NEARBY_REPORTS, CLASS_INPUTS = np.cumsum(
    [ACTIVITY_INPUTS, PARTNER_INPUTS, REPORT_INPUTS, REPORT_INPUTS, NEARBY_INPUTS]
).tolist()


@kernel
def sketch_space() -> Array:
    """Room for the unpacked sketches of a source, a destination and the source's newest partners."""
    return np.zeros((2 + LIKENED, LEVELS, SKETCH_WIDTH), np.float32)


@kernel
def note_event(src: Struct, dst: Struct, time: int, clock: Struct, sketches: Array) -> None:
    note_tally(src, dst, time, clock)
    unpack_sketch(src, sketches[0])
    unpack_sketch(dst, sketches[1])
    for role in range(1, 0 if src.key == dst.key else -1, -1):
        node, partner = (src, dst) if role else (dst, src)
        at = max(time, node.last) if node.count else time  # a late event counts as simultaneous with the last one
        note_sketch(node, sketches[role], at, clock)
        note_partner(node, partner.key, role, at, clock)
        note_activity(node, role, at, clock)


@kernel
def read_pairs(
    traces: Array,
    nodes: Array,
    neighbours: Array,
    query: int,
    time: int,
    clock: Struct,
    marks: Array,
    sketches: Array,
    out: Array,
) -> None:
    """Relate the source nodes[0], whose recent partners are `neighbours`, to each candidate in nodes[1:]."""
    src = traces[nodes[0]]
    recent = min(src.count, len(neighbours))
    unpack_sketch(src, sketches[0])
    for back in range(min(recent, LIKENED)):
        unpack_sketch(traces[neighbours[back]], sketches[2 + back])
    for back in range(recent):
        through = 0
        for other in range(recent):
            through |= (neighbours[other] == neighbours[back]) << other
        if through & ((1 << back) - 1) == 0:
            mark_partners(traces[neighbours[back]], src.key, through, query, marks)
    mark_partners(src, src.key, DIRECT, query, marks)

    for candidate in range(len(nodes) - 1):
        dst, row = traces[nodes[candidate + 1]], out[candidate]
        read_partner(src, dst, time, clock, row)
        read_partner(dst, src, time, clock, row[BACKWARD:])
        read_tally(src, dst, time, clock, row[TALLY:])
        read_paths(dst, query, marks, time, clock, row[PATHS:])
        row[SKETCHES:] = 1.25
        if src.count and dst.count:
            unpack_sketch(dst, sketches[1])
            read_sketches(sketches, 0, 1, row[SKETCHES:])
            for back in range(min(recent, LIKENED)):
                read_likeness(sketches, 2 + back, 1, row[LIKENESS + back * LIKENESS_INPUTS :])


@kernel
def read_circumstances(traces: Array, row: int, neighbours: Array, time: int, clock: Struct, out: Array) -> None:
    """For a classifier: the node's newest partner, their history, and the labels known of the nodes around."""
    node, partner = traces[row], traces[neighbours[0]]
    read_activity(partner, time, clock, out)
    read_partner(node, partner, time, clock, out[MEETING:])
    read_reports(node, time, clock, out[OWN_REPORTS:])
    read_reports(partner, time, clock, out[PARTNER_REPORTS:])
    read_nearby_reports(traces, node, neighbours, out[NEARBY_REPORTS:])
