"""Fenced leases, timed by the database's clock. Each new holder gets a higher epoch."""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import BigInteger, ColumnElement, Connection, insert, literal_column, select, update

from app.sql.head import lock_head
from app.sql.tables import leases
from model.events import SECOND

CLOCKS = {
    "sqlite": "CAST((julianday('now') - 2440587.5) * 86400000000 AS INTEGER)",
    "postgresql": "CAST(extract(epoch FROM clock_timestamp()) * 1000000 AS BIGINT)",
}


class LeaseLostError(Exception):
    """Another process has taken over, so this one must stop and change nothing more."""


def _clock(connection: Connection) -> ColumnElement[int]:
    return literal_column(CLOCKS[connection.dialect.name], BigInteger)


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

    def release(self, connection: Connection) -> None:
        connection.execute(
            update(leases).where(leases.c.name == self.name, leases.c.epoch == self.epoch).values(expires=0)
        )


def is_held(connection: Connection, name: str) -> bool:
    return bool(connection.scalar(select(leases.c.expires > _clock(connection)).where(leases.c.name == name)))


def take(connection: Connection, name: str, seconds: float) -> Lease | None:
    lock_head(connection)
    before = connection.scalar(select(leases.c.epoch).where(leases.c.name == name).with_for_update())
    if is_held(connection, name):
        return None
    if before is None:
        connection.execute(insert(leases).values(name=name, epoch=1, expires=0))
    else:
        connection.execute(update(leases).where(leases.c.name == name).values(epoch=before + 1))
    lease = Lease(name, (before or 0) + 1, seconds)
    lease.renew(connection)
    return lease


def holder_report(connection: Connection, name: str) -> Any:
    return connection.scalar(select(leases.c.report).where(leases.c.name == name))
