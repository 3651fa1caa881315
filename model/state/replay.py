"""Runs a long stream through `advance`, a window at a time."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np
import torch

from model.events import Array
from model.predictor import Predictor
from model.state.advance import advance
from model.state.stream import NO_EVENTS, NO_QUERIES, Queries, Stream, windows
from model.state.table import Table
from model.state.view import View

T = TypeVar("T")

NODES_AT_ONCE = 3072


def ahead(items: Iterator[T], between: Callable[[], object] = lambda: None) -> Iterator[T]:
    """Make each item on a core of its own while the caller works on the one before.

    `between` runs while neither is at work, which keeps the outcome free of races.
    """
    threads = torch.get_num_threads()
    try:
        with ThreadPoolExecutor(1, initializer=torch.set_num_threads, initargs=(max(1, threads // 4),)) as helper:
            coming = helper.submit(next, items, None)
            torch.set_num_threads(max(1, threads - max(1, threads // 4)))
            while (item := coming.result()) is not None:
                between()
                coming = helper.submit(next, items, None)
                yield item
    finally:
        torch.set_num_threads(threads)


def replay(predictor: Predictor, table: Table, events: Stream, queries: Queries) -> Iterator[View]:
    """Apply all the events to the table, and yield the views of the queries among them."""
    parts = windows(events, queries, table.window, max(1, NODES_AT_ONCE // queries.nodes.shape[1]))
    views = (advance(table, predictor.memory, predictor.clock, part.events, part.queries) for part in parts)
    return (view for view in (ahead(views) if queries.nodes.size > NODES_AT_ONCE else views) if len(view.states))


def apply(predictor: Predictor, table: Table, events: Stream) -> None:
    for _ in replay(predictor, table, events, NO_QUERIES):
        pass


def look(predictor: Predictor, table: Table, nodes: Array, times: Array) -> View:
    """What queries about these rows see in the table as it stands. Nothing changes."""
    return advance(
        table, predictor.memory, predictor.clock, NO_EVENTS, Queries(nodes, times, np.zeros(len(times), np.int64))
    )
