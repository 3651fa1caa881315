"""Runs a long stream through `advance`, a window at a time."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

from model.state.advance import advance
from model.state.stream import NO_QUERIES, Queries, Stream, windows
from model.state.table import Table
from model.state.view import View

T = TypeVar("T")

NODES_AT_ONCE = 3072


def prefetched(items: Iterator[T], between: Callable[[], object] = lambda: None) -> Iterator[T]:
    """Make each item on a core of its own, while the caller works on the one before.

    `between` runs while neither is at work, which keeps the outcome free of races.
    """
    threads = torch.get_num_threads()
    helper_threads = max(1, threads // 4)
    try:
        with ThreadPoolExecutor(1, initializer=torch.set_num_threads, initargs=(helper_threads,)) as helper:
            coming = helper.submit(next, items, None)
            torch.set_num_threads(max(1, threads - helper_threads))
            while (item := coming.result()) is not None:
                between()
                coming = helper.submit(next, items, None)
                yield item
    finally:
        torch.set_num_threads(threads)


def replay(table: Table, events: Stream, queries: Queries, *, each_alone: bool = False) -> Iterator[View]:
    """Apply all the events to the table, and yield the views of the queries among them."""
    parts = windows(events, queries, table.window, max(1, NODES_AT_ONCE // queries.nodes.shape[1]))
    views = (view for part in parts if (view := advance(table, part.events, part.queries, each_alone=each_alone)))
    return prefetched(views) if queries.nodes.size > NODES_AT_ONCE else views


def apply(table: Table, events: Stream) -> None:
    """Apply all the events to the table."""
    for part in windows(events, NO_QUERIES, table.window, 1):
        advance(table, part.events, NO_QUERIES)
