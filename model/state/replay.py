"""Runs a long stream through `advance`, a window at a time."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from model.predictor import Predictor
from model.state.advance import carry_out, plan
from model.state.stream import NO_QUERIES, Queries, Stream, windows
from model.state.table import Table
from model.state.view import View

T = TypeVar("T")

NODES_AT_ONCE = 4096


def ahead(items: Iterator[T]) -> Iterator[T]:
    """Make each item on another thread while the caller works on the one before."""
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = thread.submit(next, items, None)
            yield item


def replay(predictor: Predictor, table: Table, events: Stream, queries: Queries) -> Iterator[View]:
    """Apply all the events to the table, and yield the views of the queries among them."""
    parts = windows(events, queries, table.window, max(1, NODES_AT_ONCE // queries.nodes.shape[1]))
    plans = (plan(table, predictor.memory, predictor.clock, part.events, part.queries) for part in parts)
    small = len(events.time) <= table.window and queries.nodes.size <= NODES_AT_ONCE
    for window in plans if small else ahead(plans):
        view = carry_out(table, predictor.memory, window)
        if len(view.states):
            yield view


def apply(predictor: Predictor, table: Table, events: Stream) -> None:
    for _ in replay(predictor, table, events, NO_QUERIES):
        pass
