"""Fenced leases, timed by the database's clock. Each new holder gets a higher epoch."""

import functools
from dataclasses import dataclass
from typing import Any

from sqlalchemy import BigInteger, ColumnElement, Connection, Select, bindparam, insert, literal_column, select, update

from app.sql.head import lock_head
from app.sql.tables import leases
from model.events import SECOND

UPDATER, TRAINER = "updater", "trainer"
CLOCKS = {
    "sqlite": "CAST((julianday('now') - 2440587.5) * 86400000000 AS INTEGER)",
    "postgresql": "CAST(extract(epoch FROM clock_timestamp()) * 1000000 AS BIGINT)",
}


class LeaseLostError(Exception):
    """Another process has taken over, so this one must stop and change nothing more."""


def _clock(connection: Connection) -> ColumnElement[int]:
    return literal_column(CLOCKS[connection.dialect.name], BigInteger)


@functools.cache
def _if_held(dialect: str) -> Select[Any]:
    """The report of a lease that has not expired. It is built once, since it is asked for many times a second."""
    now = literal_column(CLOCKS[dialect], BigInteger)
    return select(leases.c.report).where(leases.c.name == bindparam("name"), leases.c.expires > now)


@dataclass(frozen=True)
class Lease:
    name: str
    epoch: int
    seconds: float

    def renew(self, connection: Connection, **values: Any) -> None:
        """Also the fence: what the same transaction writes counts only if nobody has taken over."""
        mine = update(leases).where(leases.c.name == self.name, leases.c.epoch == self.epoch)
        if not connection.execute(
            mine.values(expires=_clock(connection) + int(self.seconds * SECOND), **values)
        ).rowcount:
            raise LeaseLostError(self.name)

    def release(self, connection: Connection, after: float = 0) -> None:
        """Let another take it, now or after some seconds."""
        mine = update(leases).where(leases.c.name == self.name, leases.c.epoch == self.epoch)
        connection.execute(mine.values(expires=_clock(connection) + int(after * SECOND) if after else 0))


def is_held(connection: Connection, name: str) -> bool:
    return connection.execute(_if_held(connection.dialect.name), {"name": name}).first() is not None


def take(connection: Connection, name: str, seconds: float, report: Any = None) -> Lease | None:
    lock_head(connection)
    before = connection.scalar(select(leases.c.epoch).where(leases.c.name == name).with_for_update())
    if is_held(connection, name):
        return None
    if before is None:
        connection.execute(insert(leases).values(name=name, epoch=1, expires=0))
    else:
        connection.execute(update(leases).where(leases.c.name == name).values(epoch=before + 1))
    lease = Lease(name, (before or 0) + 1, seconds)
    lease.renew(connection, report=report)
    return lease


def announce(connection: Connection, name: str, seconds: float, report: Any) -> None:
    """Say that a process of some kind is alive. Any number of them may share the row."""
    expires = _clock(connection) + int(seconds * SECOND)
    if not connection.execute(
        update(leases).where(leases.c.name == name).values(expires=expires, report=report)
    ).rowcount:
        take(connection, name, seconds, report)  # Only this waits for the log's writers.


def holder_report(connection: Connection, name: str) -> Any:
    """None if nobody holds the lease."""
    return connection.scalar(_if_held(connection.dialect.name), {"name": name})
