"""Which labels were known when, and how they enter the state."""

import contextlib
from collections.abc import Iterator

import numpy as np

from model.config import Config
from model.events import SECOND, UNSTATED, Array, Dataset, Events, Labels
from model.predictor import Predictor
from model.state.replay import apply
from model.state.stream import NO_EVENTS, NO_REPORTS
from model.state.table import Table
from model.traces.reports import REPORT


def known_at(labels: Labels, config: Config) -> Array:
    """A label that does not say when it became known is taken to have needed the whole of `label_delay`."""
    late = labels.time + int(config.label_delay * SECOND)
    return np.where(labels.known == UNSTATED, late, np.maximum(labels.known, labels.time))


def standing(labels: Labels, config: Config, cutoff: int) -> Labels:
    """The labels known before `cutoff`, less those corrected by then, in the order of the times they describe."""
    labels = labels[known_at(labels, config) < cutoff]
    labels = labels[np.lexsort((labels.event, labels.node, labels.time))]
    corrected = (np.diff(labels.time) == 0) & (np.diff(labels.node) == 0) & (np.diff(labels.event) == 0)
    return labels[np.append(~corrected, True)[: len(labels)]]


def assumed_delay(predictor: Predictor) -> int | None:
    """How long a label with no stated time waits before it is an input. It is None if no label has to wait."""
    question = predictor.question
    waits = question and question.reported and question.labels_wait
    return int(predictor.config.label_delay * SECOND) if waits else None


def in_effect(predictor: Predictor, labels: Labels, time: int) -> Labels:
    """The labels that are inputs at this time. One that states when it became known counts from its arrival."""
    delay = assumed_delay(predictor)
    return labels if delay is None else labels[(labels.known != UNSTATED) | (labels.time + delay < time)]


def reports(predictor: Predictor, table: Table, labels: Labels, *, admit: bool = True) -> Array:
    """The labels as inputs, in the order in which they became known. Without `admit`, absent nodes are skipped."""
    if not predictor.question or not predictor.question.reported or not len(labels):
        return NO_REPORTS
    labels = labels[labels.value != labels.replaces]
    changes = np.zeros((len(labels), 2, 2), REPORT)  # by role, then the count taken back and the one added
    changes["row"] = (table.admit if admit else table.index.find)(np.column_stack([labels.partner, labels.node]))[
        :, :, None
    ]
    changes["time"], changes["role"] = known_at(labels, predictor.config)[:, None, None], [[0], [1]]
    for kind, name in enumerate(predictor.question.reported):
        for side, (values, change) in enumerate([(labels.replaces, -1), (labels.value, 1)]):
            changes["kind"][values == name, :, side], changes["change"][values == name, :, side] = kind, change
    changes["change"][labels.partner == labels.node, 0] = 0
    changes = changes[(changes["change"] != 0) & (changes["row"] > 0)]
    return changes[np.argsort(changes["time"], kind="stable")]


def apply_log(predictor: Predictor, table: Table, events: Events, labels: Labels) -> None:
    """Move the table on by these events, in their order, and count these labels."""
    stream = predictor.stream(table, events)
    apply(predictor, table, stream._replace(reports=reports(predictor, table, labels)))


@contextlib.contextmanager
def counting(predictor: Predictor, table: Table, labels: Labels) -> Iterator[None]:
    """Count these labels within the block, and then leave the table as it was."""
    changes = reports(predictor, table, labels, admit=False)
    rows = np.unique(changes["row"])
    before = table.traces[rows]
    try:
        apply(predictor, table, NO_EVENTS._replace(reports=changes))
        yield
    finally:
        table.traces[rows] = before


def replayed(predictor: Predictor, table: Table, data: Dataset) -> Table:
    """Fill an empty table from a whole log, in time order."""
    data = data.in_time_order()
    newest = int(data.events.time[-1]) if len(data.events) else 0
    apply_log(predictor, table, data.events, in_effect(predictor, data.labels, newest))
    return table
