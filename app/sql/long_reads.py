"""Reads of the whole log that give way to an erasure, so that they neither copy nor pin what was erased."""

from collections.abc import Callable

from sqlalchemy import Connection

from app.errors import ConflictError
from app.sql.database import LONG, Database
from app.sql.head import read_head

Show = Callable[[str, float], None]  # what is being done, and the share of it that is

ATTEMPTS = 10


class _RewrittenError(Exception):
    pass


def read_whole[T](database: Database, show: Show, read: Callable[[Connection, Show], T]) -> T:
    """Call `read` as of one moment. It must show its progress often, and is begun again if the log is rewritten."""
    for _ in range(ATTEMPTS):
        try:
            with database.frozen(LONG) as frozen:
                return _attempt(database, frozen, show, read)
        except _RewrittenError:
            continue
        finally:
            database.scrub()
    raise ConflictError(f"data was erased during each of {ATTEMPTS} attempts: try again when the erasures are over")


def _attempt[T](database: Database, frozen: Connection, show: Show, read: Callable[[Connection, Show], T]) -> T:
    erasures = read_head(frozen).erasures

    def check(doing: str, done: float) -> None:
        show(doing, done)
        with database.read() as connection:
            if read_head(connection).erasures != erasures:
                raise _RewrittenError

    return read(frozen, check)
