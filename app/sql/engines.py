"""Opens SQLite and PostgreSQL."""

import re
from typing import Any

from sqlalchemy import URL, Engine, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError
lazy import psycopg

from app.errors import InvalidError

SQLITE_WAIT_SECONDS = 15
CONNECT_SECONDS = 5


def parse_url(address: str | URL) -> URL:
    try:
        if isinstance(address, str) and address.startswith("postgres"):
            # SQLAlchemy would end the password at its first "@", and take the rest for the host.
            server, *query = re.split(r"(\?\w+=)", address, maxsplit=1)
            address = re.sub(r"@(?=.*@)", "%40", server) + "".join(query)
        url = make_url(address)
    except ArgumentError, ValueError:
        url = URL.create("unknown")
    if url.get_backend_name() in ("postgresql", "postgres") or (url.get_backend_name() == "sqlite" and url.database):
        return url
    raise InvalidError("CPDG_DATABASE_URL must look like postgresql://user:password@host/name or sqlite:///file")


def sqlite_engine(url: URL) -> Engine:
    options = {"timeout": SQLITE_WAIT_SECONDS, "isolation_level": None, "cached_statements": 512}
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


def postgresql_engine(url: URL) -> Engine:
    """It sets nothing for a session and prepares no statement, since behind PgBouncer each transaction may move."""

    class Impatient(psycopg.Connection[Any]):
        """Gives up on a server that has gone silent. Behind a proxy, TCP's own timeouts never notice that."""

        patience: float = CONNECT_SECONDS

        def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
            if timeout is not None:
                return super().wait(gen, interval, timeout)
            try:
                return super().wait(gen, interval, self.patience)
            except psycopg.errors._WaitTimeout:
                self.pgconn.finish()  # SQLAlchemy then drops the pool's other connections too.
                raise psycopg.OperationalError(f"it gave no answer in {self.patience:.0f} s") from None

    options = {"connect_timeout": CONNECT_SECONDS, "prepare_threshold": None, "client_encoding": "utf8"}
    engine = create_engine(url.set(drivername="postgresql+psycopg"), connect_args=options, pool_timeout=CONNECT_SECONDS)
    event.listen(engine, "do_connect", lambda _, __, arguments, settings: Impatient.connect(*arguments, **settings))
    return engine
