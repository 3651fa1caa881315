"""The row that says where the log ends and what should serve."""

from dataclasses import dataclass
from typing import Any, Literal

from sqlalchemy import Connection, select, update

from app.sql.tables import head
from model.ids import ONE_KIND, TWO_KINDS, IdSpace

READ = select(head)
LOCK = READ.with_for_update()
CHANGE = update(head)


@dataclass
class Head:
    """The columns are described in `tables.head`."""

    deployment: str
    offset: int
    events: int
    labels: int
    newest: int | None
    live: bool
    bipartite: bool | None
    erasures: int
    last_job: int
    last_version: int
    last_import: int
    last_build: int
    version: str | None
    build: str | None
    late: int
    backfilled: int
    ordered: int
    held: int
    no_dst: bool
    salt: str
    erased_until: int | None
    described: int

    @property
    def ids(self) -> IdSpace:
        return TWO_KINDS if self.bipartite else ONE_KIND


def read_head(connection: Connection) -> Head:
    return Head(*connection.execute(READ).one())


def lock_head(connection: Connection) -> Head:
    return Head(*connection.execute(LOCK).one())


def change_head(connection: Connection, **values: Any) -> None:
    connection.execute(CHANGE, values)


def next_number(
    connection: Connection, counter: Literal["last_job", "last_version", "last_import", "last_build"]
) -> int:
    """Never given twice, whatever is deleted."""
    number: int = getattr(lock_head(connection), counter) + 1
    change_head(connection, **{counter: number})
    return number
