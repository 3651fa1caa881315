"""Reads the log back as the model's columns."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import fields, replace
from typing import Any, NamedTuple

import numpy as np
from pydantic_core import from_json
from sqlalchemy import CompoundSelect, Connection, bindparam, func, null, select, union_all

from app.events.expected import commonest_features
from app.events.schema import TEXT_KEYS
from app.events.spool import Spool
from app.sql import catalogue, vocabulary
from app.sql.database import BULK, LONG, Database
from app.sql.head import read_head
from app.sql.tables import events, labels
from model.events import DEFAULT_TASK, NO_EVENT, NO_LABELS, NOTHING, UNSTATED, Array, Dataset, Events, Labels
from model.rows import feature_columns, labels_with, tag_columns, task_column, text_column

CHUNK = 20_000
FEATURE_SAMPLE = 20_000

_event, _label = events.c, labels.c
EVENT_COLUMNS = [_event[name] for name in ("offset", "src", "dst", "time", "features", *TEXT_KEYS)]
IN_SLICE = (_event.offset > bindparam("start"), _event.offset <= bindparam("end"))
EVENTS = select(*EVENT_COLUMNS).where(*IN_SLICE).order_by(_event.offset)
# SQLite hands over a JSON array for each column many times faster than a row for each event.
EVENTS_AS_JSON = select(*map(func.json_group_array, EVENT_COLUMNS)).where(*IN_SLICE)

ALL_LABELS = select(*(_label[column.name] for column in fields(Labels)))
LABELS = ALL_LABELS.where(_label.offset > bindparam("start"), _label.offset <= bindparam("end")).order_by(_label.offset)
# Adding 0 keeps the planner from the index on offsets, which would read the whole log.
UNSTATED_LABELS: CompoundSelect[Any] = union_all(
    select(_event.src, _event.time, _event.offset, _event.label, null(), null(), _event.dst, _event.task).where(
        _event.time >= bindparam("since"),
        _event.time < bindparam("until"),
        _event.offset + 0 <= bindparam("end"),
        _event.label.in_(bindparam("classes", expanding=True)),
        func.coalesce(_event.task, DEFAULT_TASK) == bindparam("task"),
    ),
    ALL_LABELS.where(
        _label.time >= bindparam("since"),
        _label.time < bindparam("until"),
        _label.offset + 0 <= bindparam("end"),
        _label.known.is_(None),
        func.coalesce(_label.task, DEFAULT_TASK) == bindparam("task"),
    ),
)


class LogSlice(NamedTuple):
    """Consecutive entries of the log. Its labels name their events by offset."""

    events: Events
    labels: Labels
    offsets: Array = NOTHING  # of the events
    size: int = 0  # the events, the labels that came apart from theirs, and the changes to nodes
    unknown_features: int = 0  # the events with a feature that was not asked for


def read_slice(connection: Connection, start: int, end: int, features: Collection[str]) -> LogSlice:
    """Read the entries after the offset `start`, up to and including `end`."""
    bounds = {"start": start, "end": end}
    offset, src, dst, time, packed, *text_columns = _event_columns(connection, bounds)
    offsets, src, dst, time = np.array([offset, src, dst, time], np.int64)
    values = from_json(f"[{','.join(text or 'null' for text in packed)}]") if any(packed) else [None] * len(offset)
    texts = dict(zip(TEXT_KEYS, text_columns, strict=True))
    classes, tasks = texts.pop("label"), texts.pop("task")
    read = Events(src, dst, time, *feature_columns(values, features), tag_columns(texts))

    found = labels_with(read, classes, tasks)
    if len(found):
        found = replace(found, event=offsets[found.event])
    later = connection.execute(LABELS, bounds).all() if len(offset) < end - start else ()
    if later:
        found = Labels.join([found, _labels(later)])
    known, size = set(features), len(offset) + len(later)
    size += catalogue.count_changes(connection, start, end) if size < end - start else 0
    return LogSlice(read, found, offsets, size, sum(not known.issuperset(each) for each in values if each))


def _event_columns(connection: Connection, bounds: dict[str, int]) -> Sequence[Sequence[Any]]:
    if connection.dialect.name == "sqlite":
        columns = list(map(from_json, connection.execute(EVENTS_AS_JSON, bounds).one()))
        offsets, *_ = columns
        if offsets == sorted(offsets):  # An aggregate follows the table's order, though SQLite does not promise that.
            return columns
    return list(zip(*connection.execute(EVENTS, bounds), strict=True)) or [()] * len(EVENT_COLUMNS)


def _labels(rows: Sequence[Sequence[Any]]) -> Labels:
    if not rows:
        return NO_LABELS
    node, time, event, value, known, replaces, partner, task = zip(*rows, strict=True)
    return Labels(
        np.array(node, np.int64),
        np.array(time, np.int64),
        np.array([NO_EVENT if each is None else each for each in event], np.int64),
        text_column(value),
        np.array([UNSTATED if each is None else each for each in known], np.int64),
        text_column(replaces),
        np.array(partner, np.int64),
        task_column(task),
    )


def read_unstated(connection: Connection, end: int, since: int, until: int, task: str, classes: list[str]) -> Labels:
    """A task's labels up to an offset that describe a time in this range, and do not say when they became known."""
    values = {"end": end, "since": since, "until": until, "task": task, "classes": classes}
    return _labels(connection.execute(UNSTATED_LABELS, values).all() if since < until else [])


def time_at(connection: Connection, offset: int) -> int:
    """The time of the last event up to this offset, or 0."""
    last = select(_event.time).where(_event.offset <= offset).order_by(_event.offset.desc()).limit(1)
    return connection.scalar(last) or 0


def _trimmed(connection: Connection, end: int) -> int:
    """The offset after which the log's events and labels begin."""
    firsts = (connection.scalar(select(func.min(table.c.offset))) for table in (events, labels))
    return min([end, *(first - 1 for first in firsts if first is not None)])


def feature_names(connection: Connection, end: int) -> list[str]:
    """The commonest features, in a sample from all along the log and from its newest events."""
    step = (end - _trimmed(connection, end)) // FEATURE_SAMPLE + 1
    sampled = (_event.offset % step == 0) | (_event.offset > end - FEATURE_SAMPLE)
    texts = connection.scalars(
        select(_event.features).where(_event.offset <= end, _event.features.is_not(None), sampled)
    )
    return commonest_features(map(from_json, texts.all()))


def read_dataset(
    database: Database,
    end: int,
    features: Collection[str] | None = None,
    note: Callable[[float], None] = lambda done: None,
) -> Dataset:
    """The whole log up to an offset, in its own order. `note` hears the share read so far."""
    with database.read(LONG) as connection:
        features, first = feature_names(connection, end) if features is None else features, _trimmed(connection, end)
    spool, all_offsets, all_labels = Spool(end - first), [], []
    for start in range(first, max(end, first + 1), CHUNK):
        note((start - first) / max(end - first, 1))
        with database.read(BULK) as connection:
            chunk = read_slice(connection, start, min(start + CHUNK, end), features)
        spool.add(chunk.events)
        all_offsets.append(chunk.offsets)
        all_labels.append(chunk.labels)
    offsets, found = np.concatenate(all_offsets), Labels.join(all_labels)
    found = found[(found.event == NO_EVENT) | np.isin(found.event, offsets)]  # an erasure may have run meanwhile
    positions = np.where(found.event == NO_EVENT, NO_EVENT, np.searchsorted(offsets, found.event))
    with database.read() as connection:
        read = replace(spool.events(), categories=vocabulary.names_of(connection, "category"))
        bipartite = read_head(connection).ids.bipartite
        return Dataset(read, replace(found, event=positions), bipartite, vocabulary.sides(connection))


def with_attributes(database: Database, end: int, data: Dataset) -> Dataset:
    """The same log with the history of its nodes' attributes, which only training needs."""
    with database.read(LONG) as connection:
        described, texts = list(catalogue.read_history(connection, end)), vocabulary.names_of(connection, "text")
    return replace(data, described=described, text_attributes=texts)
