"""Events and queries as one table knows them, and their division into windows."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from model.events import NOTHING, Array
from model.inputs.block import LABEL_CHANGE

NO_CHANGES = np.zeros(0, LABEL_CHANGE)
NO_KEYS = NOTHING.reshape(0, 0)


class Stream(NamedTuple):
    """Events, with their nodes as rows of a table and their features encoded."""

    ends: Array  # [E, 2]
    time: Array
    features: Array  # [E, F]
    values: Array  # [E, V] of the features that input blocks follow, and then of any kind
    label_changes: Array = NO_CHANGES  # in the order in which they became known

    def cut(self, which: slice | Array, label_changes: Array = NO_CHANGES) -> "Stream":
        """Some of the events, with these label changes in place of the stream's own."""
        return Stream(self.ends[which], self.time[which], self.features[which], self.values[which], label_changes)

    def queries_before(self, nodes: Array, time: Array, kinds: Array = NOTHING) -> "Queries":
        """Queries that see the events strictly before their times. Both must be in time order."""
        return Queries(nodes, time, np.searchsorted(self.time, time), kinds)


class Queries(NamedTuple):
    """Questions about nodes, each at its own place in a stream."""

    nodes: Array  # [Q, N] rows: a source, and then its candidates
    time: Array
    after: Array  # how many of the stream's events each query sees; it never decreases
    kinds: Array = NOTHING  # a mask of the kinds of event that each asks about; if it is empty, the targets
    keys: Array = NO_KEYS  # [Q, N] of the nodes. It may be empty if they all have records.

    def cut(self, which: slice) -> "Queries":
        return Queries(*(np.ascontiguousarray(column[which]) for column in self))


EMPTY_STREAM = Stream(NOTHING.reshape(0, 2), NOTHING, np.zeros((0, 0), np.float32), np.zeros((0, 0)))
NO_QUERIES = Queries(NOTHING.reshape(0, 1), NOTHING, NOTHING)


class Window(NamedTuple):
    events: Stream
    queries: Queries
    asked: slice  # which of all the queries these are
    first_event: int
    first_change: int


def windows(events: Stream, queries: Queries, most_events: int, most_queries: int) -> Iterator[Window]:
    """Cut both into consecutive windows. What each query sees does not depend on where the cuts fall."""
    known_at = np.ascontiguousarray(events.label_changes["time"])
    event_count, query_count, change_count = len(events.time), len(queries.time), len(known_at)
    event = query = change = 0
    while event < event_count or query < query_count or change < change_count:
        # Take the events that the next queries need, and then those of the queries that need no more.
        query_end = min(query + most_queries, query_count)
        needed = int(queries.after[query_end - 1]) if query_end < query_count else event_count
        event_end = min(needed, event + most_events)
        query_end = query + int(np.searchsorted(queries.after[query:query_end], event_end, "right"))
        change_end = change_count
        if query_end < query_count:
            change_end = max(change, int(np.searchsorted(known_at, queries.time[query_end])))

        asked = slice(query, query_end)
        yield Window(
            events.cut(slice(event, event_end), events.label_changes[change:change_end]),
            queries.cut(asked)._replace(after=queries.after[asked] - event),
            asked,
            event,
            change,
        )
        event, query, change = event_end, query_end, change_end
