"""Events and queries as one table and one model know them, and their division into windows."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from model.events import NOTHING, Array
from model.traces.reports import REPORT

NO_REPORTS = np.zeros(0, REPORT)


class Stream(NamedTuple):
    ends: Array  # [E, 2] rows
    time: Array
    features: Array  # [E, F] encoded
    reports: Array = NO_REPORTS  # in the order in which they became known

    def cut(self, which: slice | Array) -> "Stream":
        """Some of the events, and none of the reports."""
        return Stream(self.ends[which], self.time[which], self.features[which])

    def before(self, nodes: Array, time: Array) -> "Queries":
        """Queries that see the events strictly before their times. Both must be in time order."""
        return Queries(nodes, time, np.searchsorted(self.time, time))


class Queries(NamedTuple):
    nodes: Array  # [Q, N] rows: a source, then its candidates
    time: Array
    after: Array  # how many of the stream's events each query sees; never decreasing

    def cut(self, which: slice) -> "Queries":
        return Queries(*(np.ascontiguousarray(column[which]) for column in self))


NO_EVENTS = Stream(NOTHING.reshape(0, 2), NOTHING, np.zeros((0, 0), np.float32))
NO_QUERIES = Queries(NOTHING.reshape(0, 1), NOTHING, NOTHING)


class Window(NamedTuple):
    events: Stream
    queries: Queries
    asked: slice  # which of all the queries these are


def windows(events: Stream, queries: Queries, most_events: int, most_queries: int) -> Iterator[Window]:
    """Cut both into consecutive windows. What each query sees does not depend on where the cuts fall."""
    e = q = told = 0
    total, known = len(queries.time), np.ascontiguousarray(events.reports["time"])
    while e < len(events.time) or q < total or told < len(known):
        q_end = min(q + most_queries, total)
        e_end = min(int(queries.after[q_end - 1]) if q_end < total else len(events.time), e + most_events)
        q_end = q + int(np.searchsorted(queries.after[q:q_end], e_end, "right"))
        told_end = max(told, int(np.searchsorted(known, queries.time[q_end]))) if q_end < total else len(known)
        asked = slice(q, q_end)
        yield Window(
            events.cut(slice(e, e_end))._replace(reports=events.reports[told:told_end]),
            Queries(queries.nodes[asked], queries.time[asked], queries.after[asked] - e),
            asked,
        )
        e, q, told = e_end, q_end, told_end
