"""The ids behind node keys."""

import functools
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from pydantic_core import to_json
from sqlalchemy import (
    ARRAY,
    ColumnElement,
    Connection,
    Row,
    Select,
    Text,
    any_,
    bindparam,
    cast,
    delete,
    func,
    select,
    true,
    update,
)

from app.sql.inserting import sqlite_insert
from app.sql.tables import catalogue, events, labels, nodes
from model.events import Array

CHUNK = 10_000


def has_row(*conditions: ColumnElement[bool]) -> ColumnElement[bool]:
    """EXISTS for a node, in a form that SQLite answers from the index on sources."""
    return select(1).where(*conditions).limit(1).correlate(nodes).scalar_subquery().is_not(None)


NAMES = select(nodes.c.key, nodes.c.id)
HAS_SENT, _IS_LABELLED, _IS_DESCRIBED = (
    has_row(column == nodes.c.key) for column in (events.c.src, labels.c.node, catalogue.c.node)
)
IS_UNUSED = ~nodes.c.destination & ~HAS_SENT & ~_IS_LABELLED & ~_IS_DESCRIBED
POSTGRESQL_UPSERT = "INSERT INTO nodes SELECT * FROM unnest(%b::bigint[], %b::text[], %b::boolean[])"
ON_CONFLICT = " ON CONFLICT (key) DO UPDATE SET destination = true WHERE excluded.destination AND NOT nodes.destination"


def rows_among(
    connection: Connection,
    query: Select[*tuple[Any, ...]],
    column: ColumnElement[Any],
    values: Collection[Any],
    **more: Any,
) -> Sequence[Row[Any]]:
    """The values travel as one parameter, since SQLAlchemy takes microseconds to expand each into its own."""
    if not values:
        return ()
    if connection.dialect.name == "sqlite":
        return connection.execute(
            _among(query, column, "sqlite"), {"among": to_json(list(values)).decode(), **more}
        ).all()
    return connection.execute(_among(query, column, "postgresql"), {"among": list(values), **more}).all()


@functools.lru_cache(64)
def _among(query: Select[*tuple[Any, ...]], column: ColumnElement[Any], dialect: str) -> Select[*tuple[Any, ...]]:
    if dialect == "sqlite":
        return query.where(column.in_(select(func.json_each(bindparam("among")).table_valued("value").c.value)))
    return query.where(column == any_(bindparam("among", type_=ARRAY(column.type))))


def note_nodes(connection: Connection, keys: list[int], ids: list[str], are_destinations: list[bool]) -> None:
    if keys and connection.dialect.name == "sqlite":
        sqlite_insert(
            connection, nodes, {"key": keys, "id": ids, "destination": list(map(int, are_destinations))}, ON_CONFLICT
        )
    elif keys:
        connection.exec_driver_sql(POSTGRESQL_UPSERT + ON_CONFLICT, (keys, ids, are_destinations))


def names(connection: Connection, keys: Collection[int]) -> dict[int, str]:
    return dict(map(tuple, rows_among(connection, NAMES, nodes.c.key, keys)))


def recount_nodes(connection: Connection, keys: Collection[int]) -> None:
    """After some of their events went, correct which of these nodes are destinations, and forget the unused."""
    listed = list(keys)
    if not listed:
        return
    if len(listed) > CHUNK:  # Destinations have no index, so one pass over the log must serve for all.
        among: ColumnElement[bool] = true()
        received = select(events.c.dst)
    else:
        among, received = nodes.c.key.in_(listed), select(events.c.dst).where(events.c.dst.in_(listed))
    recount_among(connection, among, received)


def recount_among(connection: Connection, among: ColumnElement[bool], received: Select[Any]) -> None:
    """Of the nodes that meet this condition, only those that `received` selects are still destinations."""
    gone = select(nodes.c.key).where(among, nodes.c.destination).except_(received)
    connection.execute(update(nodes).where(nodes.c.key.in_(gone)).values(destination=False))
    connection.execute(delete(nodes).where(among, IS_UNUSED))


def keys_of(connection: Connection, query: Select[Any], **values: Any) -> Array:
    """As one value, which is many times faster than a row for each."""
    joined = connection.scalar(_joined(query), values)
    return np.array(joined.split(",") if joined else (), np.int64)


@functools.cache
def _joined(query: Select[Any]) -> Select[Any]:
    """Any columns after the first give the order, highest first. Only a window can state an aggregate's order."""
    key, *order = query.subquery().c
    joined = func.aggregate_strings(cast(key, Text), ",")
    in_order = joined.over(order_by=[each.desc() for each in order], rows=(None, None))
    return select(in_order).limit(1) if order else select(joined)


DESTINATIONS = select(nodes.c.key).where(nodes.c.destination).limit(bindparam("most"))
SOURCES = select(nodes.c.key).where(HAS_SENT).limit(bindparam("most"))
NEWEST = {
    end: select(events.c[end], events.c.time, events.c.offset)
    .order_by(events.c.time.desc(), events.c.offset.desc())
    .limit(bindparam("most"))
    for end in ("src", "dst")
}


def destinations(connection: Connection, most: int) -> Array:
    return keys_of(connection, DESTINATIONS, most=most)


def sources(connection: Connection, most: int) -> Array:
    return keys_of(connection, SOURCES, most=most)


def sample(connection: Connection, start: int, most: int, *, sources: bool) -> Array:
    """Some sources or destinations. Keys are hashes, so those that follow a random one are a random sample."""
    has_role = HAS_SENT if sources else nodes.c.destination
    keys: list[int] = []
    for part in (nodes.c.key >= start, nodes.c.key < start):
        keys += connection.scalars(
            select(nodes.c.key).where(part, has_role).order_by(nodes.c.key).limit(most - len(keys))
        )
    return np.array(keys, np.int64)


def in_newest_events(connection: Connection, end: str, count: int) -> Array:
    """One end of the newest events, newest first."""
    return keys_of(connection, NEWEST[end], most=count)
