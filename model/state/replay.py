"""Runs a long stream through the sweep and `advance`, a window at a time."""

from collections.abc import Iterator

from model.events import Events
from model.index import distinct_nodes
from model.state.advance import advance
from model.state.stream import NO_QUERIES, Queries, Stream, windows
from model.state.sweeping import sweep_windows
from model.state.table import Table
from model.state.view import View
from model.threads import prefetched

NODES_AT_ONCE = 3072
EVENTS_AT_ONCE = 2**19  # that are encoded


def replay(table: Table, events: Stream, queries: Queries, *, each_alone: bool = False) -> Iterator[View]:
    """Apply all the events to the table, and yield the views of the queries among them."""
    parts = list(windows(events, queries, table.window, max(1, NODES_AT_ONCE // queries.nodes.shape[1])))
    sweeps = sweep_windows(table, events, parts, each_alone=each_alone)
    views = (view for swept in sweeps if (view := advance(table, swept)))
    return prefetched(views) if queries.nodes.size > NODES_AT_ONCE else views


def apply(table: Table, events: Stream) -> None:
    """Apply all the events to the table."""
    for swept in sweep_windows(table, events, list(windows(events, NO_QUERIES, table.window, 1))):
        advance(table, swept)


def apply_events(table: Table, events: Events) -> None:
    """The same from a log of any length, with no copy of all of it."""
    pieces = [events[start : start + EVENTS_AT_ONCE] for start in range(0, len(events), EVENTS_AT_ONCE)]
    if len(pieces) > 1:  # Growing bit by bit would copy the records several times.
        table.admit(distinct_nodes(events))
    for piece in pieces:
        apply(table, table.stream(piece))
