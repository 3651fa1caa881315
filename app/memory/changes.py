"""Reads what moves node memory from one offset of the log to another."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from sqlalchemy import Connection

from app.sql.log import LogSlice, read_slice, read_unstated
from model.description import ModelDescription, TaskSpec
from model.events import Array, Dataset, Labels
from model.inference import Cases, GraphState
from model.lookup import distinct


class Change(NamedTuple):
    entries: LogSlice
    waiting: dict[str, Labels]  # by task, the earlier labels whose label_delay runs out meanwhile
    newest: int  # the time of the newest event afterwards

    def apply_to(self, graph: GraphState, cases: Mapping[str, Cases] | None = None) -> dict[str, Array]:
        """Returns each task's probabilities for its cases."""
        data = Dataset(self.entries.events, self.entries.labels)
        if cases:
            return graph.classify_along(data, cases, self.waiting)
        graph.update(data, self.waiting)
        return {}

    def nodes(self) -> Array:
        """The keys of the nodes whose records it may change."""
        events, labels = self.entries.events, [self.entries.labels, *self.waiting.values()]
        labelled = (keys for some in labels for keys in (some.node, some.partner))
        return distinct(np.concatenate([events.src, events.dst, *labelled]))


def read_change(
    connection: Connection, model: ModelDescription, start: int, end: int, newest: int, *, features: bool = True
) -> Change:
    """`newest` is the time of the newest event up to the offset `start`."""
    entries = read_slice(connection, start, end, model.features.names if features else ())
    later = int(entries.events.time.max(initial=newest))
    tasks = [task for task in model.tasks.values() if task.has_waiting_labels]
    return Change(
        entries, {task.name: read_falling_due(connection, task, start, newest, later) for task in tasks}, later
    )


def read_falling_due(connection: Connection, task: TaskSpec, end: int, since: int, until: int) -> Labels:
    """The task's labels, up to an offset, whose delay runs out between these two times."""
    assert task.labels_from
    delay = task.label_delay
    return read_unstated(connection, end, since - delay, until - delay, task.labels_from, task.counted_classes)
