"""Reads the log back as the model's columns."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from pydantic_core import from_json
from sqlalchemy import Connection, bindparam, func, null, select, union_all

from app.events.columns import commonest_features, feature_columns, text_column
from app.events.spool import Spool
from app.sql import vocabulary
from app.sql.database import BULK, LONG, Database
from app.sql.tables import events, labels
from model.events import NO_EVENT, NOTHING, UNSTATED, Array, Dataset, Events, Labels

CHUNK = 20_000
FEATURE_SAMPLE = 20_000

_e, _l = events.c, labels.c
EVENTS = (
    select(_e.offset, _e.src, _e.dst, _e.time, _e.features, _e.label, _e.field)
    .where(_e.offset > bindparam("start"), _e.offset <= bindparam("end"))
    .order_by(_e.offset)
)
# SQLite hands over one JSON value many times faster than a row for each event. Only a window can state its order.
EVENTS_AS_JSON = (
    select(func.json_group_array(func.json_array(*EVENTS.selected_columns)).over(order_by=_e.offset, rows=(None, None)))
    .where(_e.offset > bindparam("start"), _e.offset <= bindparam("end"))
    .limit(1)
)
ALL_LABELS = select(_l.node, _l.time, _l.event, _l.value, _l.known, _l.replaces, _l.partner)
LABELS = ALL_LABELS.where(_l.offset > bindparam("start"), _l.offset <= bindparam("end")).order_by(_l.offset)
# Adding 0 keeps the planner from the index on offsets, which would read the whole log.
UNSTATED_LABELS = union_all(
    select(_e.src, _e.time, _e.offset, _e.label, null(), null(), _e.dst).where(
        _e.time >= bindparam("since"),
        _e.time < bindparam("until"),
        _e.offset + 0 <= bindparam("end"),
        _e.label.in_(bindparam("classes", expanding=True)),
    ),
    ALL_LABELS.where(
        _l.time >= bindparam("since"),
        _l.time < bindparam("until"),
        _l.offset + 0 <= bindparam("end"),
        _l.known.is_(None),
    ),
)


class Stretch(NamedTuple):
    """Consecutive entries of the log. Its labels name their events by offset."""

    events: Events
    labels: Labels
    offsets: Array = NOTHING  # of the events
    entries: int = 0
    unknown_features: int = 0  # events with a feature that was not asked for


def read_stretch(connection: Connection, start: int, end: int, features: Collection[str]) -> Stretch:
    """The entries after offset `start`, up to and including `end`."""
    bounds = {"start": start, "end": end}
    if connection.dialect.name == "sqlite":
        rows = from_json(connection.scalar(EVENTS_AS_JSON, bounds) or "[]")
    else:
        rows = connection.execute(EVENTS, bounds).all()
    offset, src, dst, time, texts, values, fields = zip(*rows, strict=True) if rows else [()] * 7
    offsets, *columns = np.array([offset, src, dst, time], np.int64)
    parsed = from_json(f"[{','.join(text or 'null' for text in texts)}]") if any(texts) else [None] * len(rows)
    read = Events(*columns, *feature_columns(parsed, features), text_column(fields) if any(fields) else None)  # type: ignore[call-arg]
    riding = Labels.of_events(read, text_column(values))
    found = replace(riding, event=offsets[riding.event])
    if len(rows) < end - start and (apart := connection.execute(LABELS, bounds).all()):
        found = Labels.join([found, _labels(apart)])
    names = set(features)
    return Stretch(
        read,
        found,
        offsets,
        len(rows) + len(found) - len(riding),
        sum(not names.issuperset(each) for each in parsed if each),
    )


def _labels(rows: Sequence[Sequence[Any]]) -> Labels:
    node, time, event, value, known, replaces, partner = zip(*rows, strict=True) if rows else [()] * 7
    return Labels(
        np.array(node, np.int64),
        np.array(time, np.int64),
        np.array([NO_EVENT if each is None else each for each in event], np.int64),
        text_column(value),
        np.array([UNSTATED if each is None else each for each in known], np.int64),
        text_column(replaces),
        np.array(partner, np.int64),
    )


def read_unstated(connection: Connection, end: int, since: int, until: int, classes: list[str]) -> Labels:
    """The labels up to an offset that describe a time in this range, and do not say when they became known."""
    values = {"end": end, "since": since, "until": until, "classes": classes}
    return _labels(connection.execute(UNSTATED_LABELS, values).all() if since < until else [])


def feature_names(connection: Connection, end: int) -> list[str]:
    """The commonest, in a sample from all along the log and from its newest events."""
    sampled = (_e.offset % (end // FEATURE_SAMPLE + 1) == 0) | (_e.offset > end - FEATURE_SAMPLE)
    texts = connection.scalars(select(_e.features).where(_e.offset <= end, _e.features.is_not(None), sampled))
    return commonest_features(map(from_json, texts.all()))


def read_dataset(
    database: Database,
    end: int,
    features: Collection[str] | None = None,
    note: Callable[[float], None] = lambda done: None,
) -> Dataset:
    """The whole log up to an offset, in its own order. `note` hears the share read so far."""
    if features is None:
        with database.read(LONG) as connection:
            features = feature_names(connection, end)
    spool, all_offsets, all_labels = Spool(end), [], []
    for start in range(0, max(end, 1), CHUNK):
        note(start / max(end, 1))
        with database.read(BULK) as connection:
            stretch = read_stretch(connection, start, min(start + CHUNK, end), features)
        spool.add(stretch.events)
        all_offsets.append(stretch.offsets)
        all_labels.append(stretch.labels)
    offsets, found = np.concatenate(all_offsets), Labels.join(all_labels)
    found = found[(found.event == NO_EVENT) | np.isin(found.event, offsets)]  # an erasure may have run meanwhile
    positions = np.where(found.event == NO_EVENT, NO_EVENT, np.searchsorted(offsets, found.event))
    with database.read() as connection:
        read = replace(spool.events(), categories=vocabulary.categories(connection))
    return Dataset(read, replace(found, event=positions))
