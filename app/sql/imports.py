"""The record of imported files, which lets an import resume, and never run twice."""

from typing import Any

from sqlalchemy import Connection, Row, delete, insert, select, update

from app.errors import ConflictError
from app.events.times import now
from app.sql.head import lock_head, next_number
from app.sql.tables import imports


def begin(connection: Connection, file: str, fingerprint: str, contents: str, shift: int, *, resume: bool) -> Row[Any]:
    """Without `resume` the file is read from its start again, as labels are: those that matched nothing may now."""
    lock_head(connection)
    same = imports.c.fingerprint == fingerprint
    connection.execute(delete(imports).where(same, imports.c.stored == 0))
    if not (found := connection.execute(select(imports).where(same)).first()):
        values = {"file": file, "fingerprint": fingerprint, "contents": contents, "shift": shift, "started": now()}
        number = next_number(connection, "last_import")
        connection.execute(insert(imports).values(id=number, rows_read=0, stored=0, finished=False, **values))
    elif resume and (found.contents, found.shift) != (contents, shift):
        raise ConflictError(
            f"{file}: these events are already import {found.id}, with other columns or another shift in time. "
            f"To replace them, first run `cpdg undo-import {found.id}`"
        )
    elif not resume:
        connection.execute(update(imports).where(same).values(rows_read=0))
    return connection.execute(select(imports).where(same)).one()


def move_on(connection: Connection, number: int, start: int, end: int, stored: int, *, finished: bool = False) -> None:
    """In the transaction that stores these rows, so that each is stored once."""
    expected = update(imports).where(imports.c.id == number, imports.c.rows_read == start)
    if not connection.execute(
        expected.values(rows_read=end, stored=imports.c.stored + stored, finished=finished)
    ).rowcount:
        raise ConflictError("another process is importing the same file, or has undone this import")


def listed(connection: Connection) -> list[Row[Any]]:
    return list(connection.execute(select(imports).order_by(imports.c.id)))
