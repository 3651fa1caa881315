"""The row that says where the log ends and what should serve."""

from dataclasses import dataclass
from typing import Any, Literal

from sqlalchemy import Connection, func, select, update

from app.sql.tables import events, head, versions
from model.events import DAY
from model.ids import ONE_KIND, TWO_KINDS, IdSpace

READ = select(head)
LOCK = READ.with_for_update()
CHANGE = update(head)
BASE = "base"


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
    last_base: int
    lost_version: bool
    trimming: bool

    @property
    def ids(self) -> IdSpace:
        return TWO_KINDS if self.bipartite else ONE_KIND

    @property
    def trained_version(self) -> str | None:
        """The version that should serve, unless that is the base model, which expects nothing of events."""
        return None if is_base(self.version) else self.version

    @property
    def wants_base(self) -> bool:
        """It holds with no version chosen too, but the base model must not hide a lost one."""
        return is_base(self.version) or not (self.version or self.lost_version)


def is_base(version: str | None) -> bool:
    """Trained versions are v1, v2 and so on. Fits of the base model are base1, base2 and so on."""
    return bool(version and version.startswith(BASE))


def read_head(connection: Connection) -> Head:
    return Head(*connection.execute(READ).one())


def lock_head(connection: Connection) -> Head:
    return Head(*connection.execute(LOCK).one())


def change_head(connection: Connection, **values: Any) -> None:
    connection.execute(CHANGE, values)


def next_number(
    connection: Connection, counter: Literal["last_job", "last_version", "last_import", "last_build", "last_base"]
) -> int:
    """Never given twice, whatever is deleted."""
    number: int = getattr(lock_head(connection), counter) + 1
    change_head(connection, **{counter: number})
    return number


def outdate_memory(connection: Connection, before: Head) -> None:
    """Record that the log was rewritten. No snapshot counts any longer, and memory is made again from the log."""
    connection.execute(update(versions).values(snapshot=None))
    newest = connection.scalar(select(func.max(events.c.time)))
    live = before.live and newest is not None and (before.newest or 0) - newest < DAY
    change_head(connection, newest=newest, live=live, erasures=before.erasures + 1)
