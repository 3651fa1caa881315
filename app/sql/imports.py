"""The record of imported files, which lets an import resume, and never run twice."""

from typing import Any

from sqlalchemy import Connection, Row, insert, select, update

from app.errors import ConflictError
from app.events.times import now
from app.sql.head import lock_head, next_number
from app.sql.tables import imports


def find(connection: Connection, fingerprint: str) -> Row[Any] | None:
    return connection.execute(select(imports).where(imports.c.fingerprint == fingerprint)).first()


def begin(connection: Connection, file: str, fingerprint: str, shift: int) -> Row[Any]:
    lock_head(connection)
    if not (found := find(connection, fingerprint)):
        values = {
            "file": file,
            "fingerprint": fingerprint,
            "shift": shift,
            "rows_read": 0,
            "stored": 0,
            "finished": False,
        }
        found = connection.execute(
            insert(imports)
            .values(id=next_number(connection, "last_import"), started=now(), **values)
            .returning(imports)
        ).one()
    return found


def move_on(connection: Connection, number: int, start: int, end: int, stored: int, *, finished: bool = False) -> None:
    """In the transaction that stores these rows, so that each is stored once."""
    expected = update(imports).where(imports.c.id == number, imports.c.rows_read == start)
    if not connection.execute(
        expected.values(rows_read=end, stored=imports.c.stored + stored, finished=finished)
    ).rowcount:
        raise ConflictError("another process is importing the same file, or has undone this import")


def listed(connection: Connection) -> list[Row[Any]]:
    return list(connection.execute(select(imports).order_by(imports.c.id)))
