"""The labels known of a node so far. A *report* is a label as it arrives: a correction takes one count back.

A label on an event is also noted on its destination, so a merchant's record knows of the fraud committed there.
"""

import numpy as np

from model.clock import in_units
from model.compiled import Struct, kernel
from model.events import Array
from model.traces.record import REPORTED

REPORT = np.dtype([("row", "i8"), ("time", "i8"), ("kind", "i2"), ("role", "i2"), ("change", "i4")])
REPORT_INPUTS = 8 * REPORTED
NEARBY_INPUTS = 4 * REPORTED


@kernel
def note_report(traces: Array, report: Struct) -> None:
    counts, last = traces[report.row].report_count[report.kind], traces[report.row].report_last[report.kind]
    if report.change > 0:
        last[report.role] = max(report.time, last[report.role])
    counts[report.role] += report.change  # below zero while a correction is known before the label that it corrects


@kernel
def read_reports(node: Struct, time: int, clock: Struct, out: Array) -> None:
    for kind in range(REPORTED):
        for role in range(2):
            count, at = node.report_count[kind, role], 8 * kind + 4 * role
            if count > 0:
                out[at] = 2
                out[at + 1] = count
                out[at + 2] = 20 * min(count / max(node.count_as[role], 1), 1)
                out[at + 3] = clock.longest / (1 + in_units(clock, time - node.report_last[kind, role]))


@kernel
def read_nearby_reports(traces: Array, node: Struct, neighbours: Array, out: Array) -> None:
    """Over the node's newest events in each direction: the partners' reported shares, in each of their roles."""
    for back in range(min(node.count, len(neighbours))):
        partner = traces[neighbours[back]]
        for kind in range(REPORTED):
            for role in range(2):
                share = min(max(partner.report_count[kind, role], 0) / (1 + partner.count_as[role]), 1)
                out[4 * kind + 2 * role + node.recent_role[back]] += 4 * share
