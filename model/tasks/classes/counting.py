"""How known labels enter the records, for the classifiers that take them as inputs."""

import contextlib
from collections.abc import Iterator

import numpy as np

from model.description import TaskSpec
from model.events import UNSTATED, Array, Labels
from model.inputs.block import LABEL_CHANGE
from model.inputs.history import AS_DESTINATION, AS_SOURCE
from model.state.replay import apply
from model.state.stream import EMPTY_STREAM, NO_CHANGES
from model.state.table import Table
from model.tasks.classes.labels import known_at


def label_changes(task: TaskSpec, table: Table, labels: Labels, *, admit: bool = True) -> Array:
    """What the task's own labels among these change in the records, in the order in which they became known.

    Without `admit`, nodes that the table lacks are passed over.
    """
    if not task.counted_classes or not len(labels):
        return NO_CHANGES
    labels = labels[(labels.task == task.labels_from) & (labels.value != labels.replaces)]
    parts = [NO_CHANGES]
    for counted_class, name in enumerate(task.counted_classes):
        # A label adds one to its own class, and takes one from the class that it corrects.
        for values, change in ((labels.replaces, -1), (labels.value, 1)):
            if len(some := labels[values == name]):
                parts.extend(_at_both_ends(task, table, some, counted_class, change, admit))
    changes = np.concatenate(parts)
    changes = changes[changes["row"] > 0]
    return changes[np.argsort(changes["time"], kind="stable")]


def _at_both_ends(
    task: TaskSpec, table: Table, labels: Labels, counted_class: int, change: int, admit: bool
) -> Iterator[Array]:
    rows_of, known = table.admit if admit else table.index.find, known_at(labels, task.label_delay)
    has_partner = labels.partner != labels.node
    for role, keys, which in ((AS_SOURCE, labels.node, slice(None)), (AS_DESTINATION, labels.partner, has_partner)):
        changes = np.zeros(len(keys[which]), LABEL_CHANGE)
        changes["row"], changes["time"], changes["about"] = rows_of(keys[which]), known[which], labels.time[which]
        changes["role"], changes["counted_class"] = role, counted_class
        changes["change"], changes["delay"] = change, task.label_delay
        for block in table.dynamics.layout.counts_labels_of(task.name):
            changes["block"] = block
            yield changes.copy()


def is_waiting(task: TaskSpec, labels: Labels, time: int) -> Array:
    """Which labels the task does not count yet at this time.

    One that says when it became known counts from its arrival. Any other waits until the task's delay is over.
    """
    return task.has_waiting_labels & (labels.known == UNSTATED) & (labels.time + task.label_delay >= time)


def falling_due(task: TaskSpec, labels: Labels, since: int, until: int) -> Labels:
    """The labels whose wait ends between these two times."""
    return labels[is_waiting(task, labels, since) & ~is_waiting(task, labels, until)] if len(labels) else labels


@contextlib.contextmanager
def counted_for_now(task: TaskSpec, table: Table, labels: Labels) -> Iterator[None]:
    """Count these labels within the block, and then leave the table as it was."""
    changes = label_changes(task, table, labels, admit=False)
    rows = np.unique(changes["row"])
    before = table.host_bytes[rows]
    try:
        apply(table, EMPTY_STREAM._replace(label_changes=changes))
        yield
    finally:
        table.host_bytes[rows] = before
