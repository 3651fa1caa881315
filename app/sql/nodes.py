"""The ids behind node keys."""

import functools
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
from sqlalchemy import ColumnElement, Connection, Row, Select, Text, bindparam, cast, func, select

from app.sql.database import sqlite_insert
from app.sql.tables import events, nodes
from model.events import Array

CHUNK = 10_000

POSTGRESQL_UPSERT = "INSERT INTO nodes SELECT * FROM unnest(%b::bigint[], %b::text[], %b::boolean[])"
ON_CONFLICT = " ON CONFLICT (key) DO UPDATE SET destination = true WHERE excluded.destination AND NOT nodes.destination"


def rows_among(
    connection: Connection, query: Select[*tuple[Any, ...]], column: ColumnElement[Any], values: Collection[Any]
) -> Iterator[Row[Any]]:
    listed = list(values)
    for start in range(0, len(listed), CHUNK):
        yield from connection.execute(query.where(column.in_(listed[start : start + CHUNK])))


def note_nodes(connection: Connection, rows: Sequence[tuple[int, str, bool]]) -> None:
    if rows and connection.dialect.name == "sqlite":
        sqlite_insert(connection, nodes, rows, ON_CONFLICT)
    elif rows:
        connection.exec_driver_sql(POSTGRESQL_UPSERT + ON_CONFLICT, tuple(map(list, zip(*rows, strict=True))))


def names(connection: Connection, keys: Collection[int]) -> dict[int, str]:
    return {row.key: row.id for row in rows_among(connection, select(nodes.c.key, nodes.c.id), nodes.c.key, keys)}


def _keys(connection: Connection, query: Select[Any], **values: int) -> Array:
    """As one value, which is many times faster than a row for each."""
    joined = connection.scalar(_joined(query), values)
    return np.array(joined.split(",") if joined else (), np.int64)


@functools.cache
def _joined(query: Select[Any]) -> Select[Any]:
    return select(func.aggregate_strings(cast(query.subquery().c[0], Text), ","))


DESTINATIONS = select(nodes.c.key).where(nodes.c.destination).limit(bindparam("most"))
OF_SOURCE = select(events.c.dst).where(events.c.src == bindparam("source")).distinct()
NEWEST = select(events.c.dst).order_by(events.c.offset.desc()).limit(bindparam("most"))


def destinations(connection: Connection, most: int) -> Array:
    return _keys(connection, DESTINATIONS, most=most)


def destinations_of(connection: Connection, source: int) -> Array:
    """Over the source's whole history."""
    return _keys(connection, OF_SOURCE, source=source)


def newest_destinations(connection: Connection, count: int) -> Array:
    """Of the newest events, newest first."""
    return _keys(connection, NEWEST, most=count)
