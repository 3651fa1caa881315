"""Finds the label that stands for each subject after any corrections, and the label that each one replaces."""

from collections import Counter, defaultdict
from typing import Any

from sqlalchemy import Column, ColumnElement, Connection, ScalarSelect, case, func, select, update

from app.sql.tables import events, labels
from model.events import DEFAULT_TASK

_other = labels.alias()
SAME_SUBJECT = (
    _other.c.node == labels.c.node,
    _other.c.time == labels.c.time,
    _other.c.event.is_not_distinct_from(labels.c.event),
    _other.c.task.is_not_distinct_from(labels.c.task),
)
ON_THE_EVENT = (labels.c.node == events.c.src, labels.c.time == events.c.time, labels.c.event == events.c.offset)
OF_ITS_TASK = labels.c.task.is_not_distinct_from(events.c.task)

IS_CURRENT = ~select(1).where(*SAME_SUBJECT, _other.c.offset > labels.c.offset).correlate(labels).exists()
UNCORRECTED = ~select(1).where(*ON_THE_EVENT, OF_ITS_TASK).correlate(events).exists()


def newest_label(column: Column[Any], task: ColumnElement[Any]) -> ScalarSelect[Any]:
    """This column of an event's newest label in a task, among those that came apart from it."""
    later = select(column).where(*ON_THE_EVENT, labels.c.task.is_not_distinct_from(task))
    return later.order_by(labels.c.offset.desc()).limit(1).correlate(events).scalar_subquery()


def label_of_event(task: ColumnElement[Any]) -> ColumnElement[Any]:
    """The label that now stands on an event in this task."""
    own = case((events.c.task.is_not_distinct_from(task), events.c.label))
    return func.coalesce(newest_label(labels.c.value, task), own)


def count_by_task(connection: Connection) -> dict[str, Counter[str]]:
    """For each task and class, the labels that stand, whether they came with their events or later."""
    later = select(labels.c.task, labels.c.value).where(IS_CURRENT)
    with_events = select(events.c.task, events.c.label).where(events.c.label.is_not(None), UNCORRECTED)
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for query in (later, with_events):
        for task, name, count in connection.execute(query.add_columns(func.count()).group_by(*query.selected_columns)):
            counts[task or DEFAULT_TASK][name] += count
    return dict(sorted(counts.items()))


def relink_corrections(connection: Connection) -> None:
    """After the log is rewritten, make each label replace the one that now comes before it."""
    earlier = select(_other.c.value).where(*SAME_SUBJECT, _other.c.offset < labels.c.offset)
    replaces = func.coalesce(
        earlier.order_by(_other.c.offset.desc()).limit(1).correlate(labels).scalar_subquery(),
        select(events.c.label)
        .where(events.c.offset == labels.c.event, OF_ITS_TASK)
        .correlate(labels)
        .scalar_subquery(),
    )
    connection.execute(update(labels).where(labels.c.replaces.is_distinct_from(replaces)).values(replaces=replaces))
