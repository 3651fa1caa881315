"""Connections and transactions, alike on SQLite and PostgreSQL."""

import itertools
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import filelock
from sqlalchemy import URL, Connection, Engine, Table, create_engine, event, inspect, make_url, text
from sqlalchemy.exc import ArgumentError, DBAPIError, OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError

from app.errors import InvalidError, UnavailableError
from app.settings import Settings
from model.errors import check_format

FORMAT = 2  # the newest Alembic revision
WAIT_SECONDS = 15
SCRUB_WAIT_SECONDS = 0.05
VACUUM = "vacuum"
NO_IDLE_LIMIT = "SET LOCAL idle_in_transaction_session_timeout = 0"
MIGRATION_LOCK = 0x43504447


class Database:
    def __init__(self, address: str) -> None:
        try:
            url = make_url(address)
        except ArgumentError:
            url = make_url("unknown://")
        self.sqlite = url.get_backend_name() == "sqlite"
        self._threads = threading.Lock()
        if self.sqlite and url.database:
            # A write empties the page cache of every other connection, so all writes go through one.
            self.engine, self._writer = _sqlite_engine(url), _sqlite_engine(url)
            # SQLite before 3.51.3 has a rare corruption race between WAL writers, so let only one exist.
            self._file = filelock.FileLock(f"{url.database}.lock", WAIT_SECONDS, poll_interval=0.002)
            self._scrub_note = Path(f"{url.database}.scrub")
        elif url.get_backend_name() in ("postgresql", "postgres"):
            self.engine = create_engine(url.set(drivername="postgresql+psycopg"), connect_args={"connect_timeout": 5})
            event.listen(self.engine, "connect", _configure_postgresql)
            self._writer = self.engine
        else:
            raise InvalidError(
                "CPDG_DATABASE_URL must look like postgresql://user:password@host/name or sqlite:///file"
            )
        self._migrate()

    @classmethod
    def of(cls, settings: Settings) -> "Database":
        url = settings.database_url
        return cls(url.get_secret_value() if url else f"sqlite:///{settings.folder() / 'cpdg.sqlite'}")

    @contextmanager
    def _connect(self, engine: Engine, alone: AbstractContextManager[object]) -> Iterator[Connection]:
        try:
            with alone, engine.connect() as connection:
                yield connection
        except (DBAPIError, PoolTimeoutError, filelock.Timeout) as error:
            if isinstance(error, DBAPIError) and not (
                isinstance(error, OperationalError) or error.connection_invalidated
            ):
                raise
            cause = str(getattr(error, "orig", error)).partition("\n")[0]
            raise UnavailableError(f"the database is not available: {cause}") from error

    def read(self) -> AbstractContextManager[Connection]:
        return self._connect(self.engine, nullcontext())

    @contextmanager
    def frozen(self) -> Iterator[Connection]:
        """Every read sees the same moment."""
        with self.read() as connection:
            if self.sqlite:
                connection.exec_driver_sql("BEGIN")
            else:
                connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
                connection.exec_driver_sql(NO_IDLE_LIMIT)
            yield connection

    @contextmanager
    def _only_writer(self) -> Iterator[None]:
        with self._threads, self._file:
            yield

    @contextmanager
    def write(self, *, patient: bool = False) -> Iterator[Connection]:
        """One transaction, which is on disk when the block ends. A `patient` one may pause between statements."""
        with self._connect(self._writer, self._only_writer() if self.sqlite else nullcontext()) as connection:
            if self.sqlite:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            elif patient:
                connection.exec_driver_sql(NO_IDLE_LIMIT)
            yield connection
            connection.commit()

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
            with self._connect(self._writer, self._only_writer()) as connection:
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
            run(f"PRAGMA busy_timeout = {WAIT_SECONDS * 1000}")

    def close(self) -> None:
        self.engine.dispose()
        self._writer.dispose()

    def _migrate(self) -> None:
        with self.read() as connection:
            exists = inspect(connection).has_table("alembic_version")
            found = int(connection.scalar(text("SELECT version_num FROM alembic_version")) or 0) if exists else 0
        check_format("the database", found, FORMAT)
        if found < FORMAT:
            from alembic import command, config

            with self.write() as connection:
                if not self.sqlite:
                    connection.execute(text(f"SELECT pg_advisory_xact_lock({MIGRATION_LOCK})"))
                alembic = config.Config(attributes={"connection": connection})
                alembic.set_main_option(
                    "script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%")
                )
                command.upgrade(alembic, "head")


def _sqlite_engine(url: URL) -> Engine:
    options = {"timeout": WAIT_SECONDS, "isolation_level": None, "cached_statements": 512}
    engine = create_engine(url, connect_args=options, max_overflow=40, pool_use_lifo=True)
    event.listen(engine, "connect", _configure_sqlite)
    return engine


def _configure_sqlite(connection: Any, _: object) -> None:
    for pragma in (
        "journal_mode=WAL",
        "synchronous=FULL",
        "cache_size=-65536",
        "wal_autocheckpoint=8000",
        "secure_delete=ON",
        "temp_store=MEMORY",
    ):
        connection.execute(f"PRAGMA {pragma}")


def _configure_postgresql(connection: Any, _: object) -> None:
    # A paused process must not hold the log's lock for ever.
    connection.execute("SET idle_in_transaction_session_timeout = '5s'")
    connection.commit()


def sqlite_insert(connection: Connection, table: Table, rows: Sequence[tuple[Any, ...]], ending: str = "") -> None:
    """Many rows to a statement. sqlite3 gives up the GIL at each step, and under load waits long to get it back."""
    marks, start = f"({', '.join('?' * len(table.c))})", 0
    while start < len(rows):
        count = min(1 << (len(rows) - start).bit_length() - 1, 512)  # few sizes, so that the statements stay cached
        values = tuple(itertools.chain.from_iterable(rows[start : start + count]))
        connection.exec_driver_sql(f"INSERT INTO {table.name} VALUES {','.join([marks] * count)}{ending}", values)
        start += count


def insert_rows(connection: Connection, table: Table, rows: Sequence[tuple[Any, ...]]) -> None:
    """Whole rows, in the table's column order, by each database's fastest path."""
    if connection.dialect.name == "sqlite" or not rows:
        sqlite_insert(connection, table, rows)
        return
    driver: Any = connection.connection.driver_connection
    try:
        with driver.cursor() as cursor, cursor.copy(f"COPY {table.name} FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)
    except driver.OperationalError as error:
        raise OperationalError("COPY", None, error) from error
