"""The record of imported files, by which an import can be resumed and undone."""

from typing import Any

from sqlalchemy import Connection, Row, insert, select, update

from app.errors import ConflictError
from app.events.times import now
from app.sql.head import lock_head, next_number
from app.sql.tables import imports


def find(connection: Connection, fingerprint: str) -> Row[Any] | None:
    """The newest import of a file with the same sources, destinations and times."""
    same = select(imports).where(imports.c.fingerprint == fingerprint).order_by(imports.c.id.desc())
    return connection.execute(same).first()


def begin(connection: Connection, file: str, fingerprint: str, shift: int, *, append: bool) -> Row[Any]:
    """A file that was imported before keeps its number, and is read from its start to find what the log lacks.

    With `append` every row is new, so it gets a number of its own, or goes on from where it was interrupted.
    """
    lock_head(connection)
    found = find(connection, fingerprint)
    if not found or (append and found.finished):
        values = {"file": file, "fingerprint": fingerprint, "contents": "", "shift": shift, "started": now()}
        number = next_number(connection, "last_import")
        connection.execute(insert(imports).values(id=number, rows_read=0, stored=0, finished=False, **values))
    else:
        number, again = found.id, {} if append else {"rows_read": 0}
        connection.execute(update(imports).where(imports.c.id == number).values(contents="", shift=shift, **again))
    return connection.execute(select(imports).where(imports.c.id == number)).one()


def finish(connection: Connection, number: int, contents: str) -> None:
    connection.execute(update(imports).where(imports.c.id == number).values(finished=True, contents=contents))


def move_on(connection: Connection, number: int, start: int, end: int, stored: int) -> None:
    """In the transaction that stores these rows, so that each is stored once."""
    expected = update(imports).where(imports.c.id == number, imports.c.rows_read == start)
    if not connection.execute(expected.values(rows_read=end, stored=imports.c.stored + stored)).rowcount:
        raise ConflictError("another process is importing the same file, or has undone this import")


def listed(connection: Connection) -> list[Row[Any]]:
    return list(connection.execute(select(imports).order_by(imports.c.id)))
