"""The log with its ids, for people to read."""

from collections.abc import Iterator, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, Select, Text, func, literal, null, select

from app.sql.head import read_head
from app.sql.standing import ON_THE_EVENT, label_of_event, newest_label
from app.sql.tables import attribute_changes, events, labels, nodes
from app.sql.trial_events import SENT_TIME
from model.events import DEFAULT_TASK, TAGS

PAGE = 20_000

EventRows = Sequence[Row[*tuple[Any, ...]]]


def _listing(no_dst: bool, task: ColumnElement[Any]) -> Select[*tuple[Any, ...]]:
    """Events, each with the label that now stands on it in this task."""
    src, dst, event = nodes.alias(), nodes.alias(), events.c
    label = label_of_event(task).label("label")
    ends = (src.c.id.label("src"), (null() if no_dst else dst.c.id).label("dst"))
    columns = select(*ends, SENT_TIME, event.id, event.features, label, *(event[tag] for tag in TAGS))
    return columns.select_from(events).join(src, src.c.key == event.src).join(dst, dst.c.key == event.dst)


def event_pages(connection: Connection, task: str) -> Iterator[tuple[float, EventRows]]:
    """All the events, and last when each one's label became known. Each page comes with the share before it."""
    head, offset = read_head(connection), events.c.offset
    stored_as = literal(None if task == DEFAULT_TASK else task, Text)
    query = _listing(head.no_dst, stored_as).add_columns(newest_label(labels.c.known, stored_as)).order_by(offset)
    for start in range(0, head.offset, PAGE):
        yield start / head.offset, connection.execute(query.where(offset > start, offset <= start + PAGE)).all()


def attribute_pages(connection: Connection) -> Iterator[tuple[float, EventRows]]:
    """All the changes to nodes, in the same way."""
    change, end = attribute_changes.c, read_head(connection).described
    columns = select(nodes.c.id, change.time, change.attributes, change.hidden, change.side)
    query = columns.join(nodes, nodes.c.key == change.node).order_by(change.offset)
    for start in range(0, end, PAGE):
        yield start / end, connection.execute(query.where(change.offset > start, change.offset <= start + PAGE)).all()


def has_known_times(connection: Connection, task: str) -> bool:
    """Whether any label on an event says, in this task, when it became known."""
    of_task = labels.c.task.is_not_distinct_from(None if task == DEFAULT_TASK else task)
    stated = select(1).where(of_task, labels.c.event.is_not(None), labels.c.known.is_not(None))
    return bool(connection.scalar(select(stated.exists())))


def newest_or_oldest_events(connection: Connection, node: int | None, oldest: bool, count: int) -> EventRows:
    """The events at one end of the log, each with its label in the task that it was last labelled in."""
    newest_task = (
        select(func.coalesce(labels.c.task, DEFAULT_TASK)).where(*ON_THE_EVENT).order_by(labels.c.offset.desc())
    )
    named = func.coalesce(newest_task.limit(1).correlate(events).scalar_subquery(), events.c.task)
    task = func.nullif(named, DEFAULT_TASK)
    query = _listing(read_head(connection).no_dst, task).add_columns(task.label("task"), events.c.offset)
    if node is not None:
        query = query.where((events.c.src == node) | (events.c.dst == node))
    order = [column if oldest else column.desc() for column in (events.c.time, events.c.offset)]
    return connection.execute(query.order_by(*order).limit(count)).all()
