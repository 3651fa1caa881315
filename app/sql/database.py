"""Connections and transactions, alike on SQLite and PostgreSQL."""

import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

import filelock
from sqlalchemy import URL, Connection, Engine
from sqlalchemy.exc import DatabaseError, DBAPIError, OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError

from app.errors import InvalidError, UnavailableError
from app.settings import Settings
from app.sql.engines import SQLITE_WAIT_SECONDS, parse_url, postgresql_engine, sqlite_engine
from app.sql.migrating import migrate, needs_migrating

# Seconds of patience. On PostgreSQL each statement must answer within it, and a writer may pause for no longer.
USUAL, BULK, LONG = 8, 60, 3600
IDLE_SHARE = 5 / 8  # A paused writer must lose its lock before those who wait for it lose patience.
READ_ONLY = "25006"  # PostgreSQL's code for a write to a standby
DATABASE_FILE = "cpdg.sqlite"
SCRUB_WAIT_SECONDS = 0.05
VACUUM = "vacuum"


class Database:
    def __init__(self, address: str | URL) -> None:
        url = parse_url(address)
        self.sqlite, self._threads = url.get_backend_name() == "sqlite", threading.Lock()
        if self.sqlite:
            # A write empties the page cache of every other connection, so all writes go through one.
            self.engine, self._writer = sqlite_engine(url), sqlite_engine(url)
            # SQLite before 3.51.3 has a rare corruption race between WAL writers, so let only one exist.
            self._file = filelock.FileLock(f"{url.database}.lock", SQLITE_WAIT_SECONDS, poll_interval=0.002)
            self._scrub_note = Path(f"{url.database}.scrub")
        else:
            self.engine = self._writer = postgresql_engine(url)
        self._migrate()

    @classmethod
    def in_folder(cls, folder: Path) -> Database:
        return cls(URL.create("sqlite", database=str(folder / DATABASE_FILE)))

    @classmethod
    def of(cls, settings: Settings) -> Database:
        url = settings.database_url
        return cls(url.get_secret_value()) if url else cls.in_folder(settings.folder())

    @contextmanager
    def _connect(self, engine: Engine, alone: AbstractContextManager[object], patience: float) -> Iterator[Connection]:
        try:
            with alone, engine.connect() as connection:
                if not self.sqlite:
                    connection.connection.driver_connection.patience = patience  # type: ignore[union-attr]
                yield connection
        except (DBAPIError, PoolTimeoutError, filelock.Timeout) as error:
            cause = getattr(error, "orig", error)
            if getattr(cause, "sqlstate", None) == READ_ONLY:
                engine.dispose()  # After a failover, new connections lead to the new primary.
            elif isinstance(error, DBAPIError) and not (
                isinstance(error, OperationalError) or error.connection_invalidated
            ):
                raise
            remedy = "check the data folder's disk" if self.sqlite else "check it, and any proxy before it"
            raise UnavailableError(f"the database is not available ({_first_line(cause)}): {remedy}") from error

    def read(self, patience: float = USUAL) -> AbstractContextManager[Connection]:
        return self._connect(self.engine, nullcontext(), patience)

    @contextmanager
    def frozen(self, patience: float = USUAL) -> Iterator[Connection]:
        """Every read sees the same moment."""
        with self.read(patience) as connection:
            connection.exec_driver_sql("BEGIN" if self.sqlite else "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            yield connection

    @contextmanager
    def _only_writer(self) -> Iterator[None]:
        with self._threads, self._file:
            yield

    @contextmanager
    def write(self, patience: float = USUAL, *, commit: bool = True) -> Iterator[Connection]:
        """One transaction, which is on disk when the block ends. A paused process cannot keep the log's lock."""
        with self._connect(self._writer, self._only_writer() if self.sqlite else nullcontext(), patience) as connection:
            idle = f"SET LOCAL idle_in_transaction_session_timeout = {IDLE_SHARE * patience * 1000:.0f}"
            connection.exec_driver_sql("BEGIN IMMEDIATE" if self.sqlite else idle)
            yield connection
            if commit:
                connection.commit()
            else:
                connection.rollback()

    def note_scrub_needed(self) -> None:
        """Call it in the transaction that deletes. The note outlives a crash, so a later `scrub` will finish."""
        if self.sqlite:
            self._scrub_note.write_text(VACUUM)

    def scrub(self, patience: float = 0) -> None:
        """Leave no copy of deleted rows in SQLite's files, if that is still to be done.

        A long reader keeps the write-ahead log from being emptied. Writers go on while this waits for it.
        """
        deadline = time.monotonic() + patience
        while self.sqlite and self._scrub_note.exists():
            with self._connect(self._writer, self._only_writer(), LONG) as connection:
                if not self._scrub_note.exists() or self._scrubbed(connection):
                    self._scrub_note.unlink(missing_ok=True)
                    return
            if time.monotonic() > deadline:
                return
            time.sleep(SCRUB_WAIT_SECONDS)

    def _scrubbed(self, connection: Connection) -> bool:
        run = connection.exec_driver_sql
        try:
            if self._scrub_note.read_text() == VACUUM:
                # Despite secure_delete, about one row in a thousand has a stale copy in a page that was once split.
                run("PRAGMA temp_store = FILE")
                run("VACUUM")
                self._scrub_note.write_text("")
            run(f"PRAGMA busy_timeout = {SCRUB_WAIT_SECONDS * 1000:.0f}")
            return not run("PRAGMA wal_checkpoint(TRUNCATE)").one().busy
        finally:
            run("PRAGMA temp_store = MEMORY")
            run(f"PRAGMA busy_timeout = {SQLITE_WAIT_SECONDS * 1000}")

    def close(self) -> None:
        self.engine.dispose()
        self._writer.dispose()

    def _migrate(self) -> None:
        try:
            with self.read() as connection:
                needed = needs_migrating(connection)
            if needed:
                with self.write(LONG) as connection:
                    migrate(connection)
        except DatabaseError as error:
            remedy = "restore a backup" if self.sqlite else "its user needs the right to create and use tables there"
            raise InvalidError(f"the database cannot be used ({_first_line(error.orig)}): {remedy}") from None


def _first_line(error: object) -> str:
    return str(error).partition("\n")[0]
