"""The registry of model versions."""

from typing import Any

from sqlalchemy import Connection, Row, bindparam, delete, insert, select, update

from app.errors import ConflictError, NotFoundError
from app.events.expected import Expected
from app.events.times import now
from app.sql.head import change_head, lock_head
from app.sql.tables import versions

Version = Row[Any]

SERVED = select(versions.c.version).where(versions.c.activated.is_not(None)).order_by(versions.c.activated.desc())
METRICS = select(versions.c.metrics).where(versions.c.version == bindparam("name"))
EXPECTED = select(versions.c.expected).where(versions.c.version == bindparam("name"))


def add(connection: Connection, **values: Any) -> None:
    connection.execute(insert(versions).values(created=now(), **values))


def get(connection: Connection, name: str) -> Version:
    if not (version := connection.execute(select(versions).where(versions.c.version == name)).first()):
        raise NotFoundError(f"there is no version {name!r}; `cpdg models` and GET /admin/models list them")
    return version


def newest_first(connection: Connection) -> list[Version]:
    return list(connection.execute(select(versions).order_by(versions.c.created.desc())))


def activate(connection: Connection, name: str) -> None:
    lock_head(connection)
    get(connection, name)
    change(connection, name, activated=now())
    change_head(connection, version=name)


def forget(connection: Connection, name: str) -> None:
    """If it was the chosen one, the last that served before it takes its place."""
    connection.execute(delete(versions).where(versions.c.version == name))
    if lock_head(connection).version == name:
        change_head(connection, version=connection.scalar(SERVED.limit(1)))


def test_auc(connection: Connection, name: str | None) -> float | None:
    metrics = connection.scalar(METRICS, {"name": name}) or {}
    return metrics.get("link", {}).get("auc")  # type: ignore[no-any-return]


def previous(connection: Connection) -> str:
    """The version that served before the present one."""
    if not (name := connection.scalar(SERVED.offset(1).limit(1))):
        raise ConflictError("no earlier version has served, so there is nothing to roll back to")
    return str(name)


def change(connection: Connection, name: str, **values: Any) -> None:
    connection.execute(update(versions).where(versions.c.version == name).values(**values))


def expected(connection: Connection, name: str | None) -> Expected:
    found = connection.scalar(EXPECTED, {"name": name}) if name else None
    return Expected(**found or {})


def prune(connection: Connection, keep: int) -> None:
    """Forget all but `keep` versions. The last two that served go last."""
    head, rows = lock_head(connection), newest_first(connection)
    served = sorted((row for row in rows if row.activated), key=lambda row: -row.activated)[:2]
    order = list(dict.fromkeys(row.version for row in (*served, *rows)))
    old = [name for name in order[keep:] if name != rows[0].version and not (head.build or "").startswith(f"{name}.")]
    connection.execute(delete(versions).where(versions.c.version.in_(old)))
