"""Inserts many rows at once, far faster than SQLAlchemy does."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import Connection, Table
from sqlalchemy.exc import OperationalError

Columns = Mapping[str, Sequence[Any]]


def sqlite_insert(connection: Connection, table: Table, columns: Columns, ending: str = "") -> None:
    """Insert many rows a statement. sqlite3 gives up the GIL at each step, and under load waits long to get it back."""
    values = tuple(itertools.chain.from_iterable(zip(*columns.values(), strict=True)))
    width, start = len(columns), 0
    marks = f"({', '.join('?' * width)})"
    while start < len(values):
        rows = min(2 ** (((len(values) - start) // width).bit_length() - 1), 512)  # Few sizes keep statements cached.
        statement = f"INSERT INTO {_with_names(table, columns)} VALUES {','.join([marks] * rows)}{ending}"
        connection.exec_driver_sql(statement, values[start : start + rows * width])
        start += rows * width


def insert_columns(connection: Connection, table: Table, columns: Columns) -> None:
    """Insert rows by each database's fastest path. A column with no value is left out, as a NULL is slow to pass."""
    columns = {name: column for name, column in columns.items() if column.count(None) < len(column)}
    if not columns:
        return
    if connection.dialect.name == "sqlite":
        sqlite_insert(connection, table, columns)
        return
    driver: Any = connection.connection.driver_connection
    try:
        with driver.cursor() as cursor, cursor.copy(f"COPY {_with_names(table, columns)} FROM STDIN") as copy:
            for row in zip(*columns.values(), strict=True):
                copy.write_row(row)
    except driver.OperationalError as error:
        raise OperationalError("COPY", None, error) from error


def insert_rows(connection: Connection, table: Table, rows: Sequence[Any]) -> None:
    """Insert named tuples, whose fields are columns of the table."""
    if rows:
        insert_columns(connection, table, dict(zip(rows[0]._fields, zip(*rows, strict=True), strict=True)))


def _with_names(table: Table, columns: Columns) -> str:
    names = ", ".join(f'"{name}"' for name in columns)
    return f"{table.name} ({names})"
