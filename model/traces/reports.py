"""The labels known of a node so far. A *report* is a label as it arrives: a correction takes one count back."""

import numpy as np

from model.clock import in_units
from model.compiled import Struct, kernel
from model.events import Array
from model.traces.record import REPORTED

REPORT = np.dtype([("row", "i8"), ("time", "i8"), ("kind", "i4"), ("change", "i4")])
REPORT_INPUTS = 4 * REPORTED
NEARBY_INPUTS = 2 * REPORTED


@kernel
def note_report(traces: Array, report: Struct) -> None:
    node = traces[report.row]
    if report.change > 0:
        first = node.report_count[report.kind] == 0
        node.report_last[report.kind] = report.time if first else max(report.time, node.report_last[report.kind])
    node.report_count[report.kind] = max(0, node.report_count[report.kind] + report.change)


@kernel
def read_reports(node: Struct, time: int, clock: Struct, out: Array) -> None:
    for kind in range(REPORTED):
        count = node.report_count[kind]
        if count:
            out[4 * kind] = 2
            out[4 * kind + 1] = count
            out[4 * kind + 2] = 20 * min(count / max(node.count_as[1], 1), 1)
            out[4 * kind + 3] = clock.longest / (1 + in_units(clock, time - node.report_last[kind]))


@kernel
def read_nearby_reports(traces: Array, node: Struct, neighbours: Array, out: Array) -> None:
    """How many of the node's newest events, in each direction, were with a reported partner."""
    for back in range(min(node.count, len(neighbours))):
        for kind in range(REPORTED):
            out[2 * kind + node.recent_role[back]] += traces[neighbours[back]].report_count[kind] > 0
