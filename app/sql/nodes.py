"""The ids behind node keys."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, Select, select

from app.sql.tables import events, nodes

CHUNK = 10_000

SQLITE_UPSERT = "INSERT INTO nodes VALUES (?, ?, ?)"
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
        connection.exec_driver_sql(SQLITE_UPSERT + ON_CONFLICT, sorted(rows))
    elif rows:
        connection.exec_driver_sql(POSTGRESQL_UPSERT + ON_CONFLICT, tuple(map(list, zip(*rows, strict=True))))


def names(connection: Connection, keys: Collection[int]) -> dict[int, str]:
    return {row.key: row.id for row in rows_among(connection, select(nodes.c.key, nodes.c.id), nodes.c.key, keys)}


def destinations(connection: Connection, most: int) -> list[int]:
    return list(connection.scalars(select(nodes.c.key).where(nodes.c.destination).limit(most)))


def destinations_of(connection: Connection, source: int) -> list[int]:
    """Over the source's whole history."""
    return list(connection.scalars(select(events.c.dst).where(events.c.src == source).distinct()))


def newest_destinations(connection: Connection, count: int) -> list[int]:
    """Of the newest events, newest first."""
    return list(connection.scalars(select(events.c.dst).order_by(events.c.offset.desc()).limit(count)))
