"""The registry of model versions."""

from typing import Any

from sqlalchemy import Connection, Row, bindparam, delete, insert, select, update

from app.errors import ConflictError, NotFoundError
from app.events.expected import Expected
from app.events.times import now
from app.sql.head import BASE, change_head, is_base, lock_head, read_head
from app.sql.tables import versions

Version = Row[Any]

IS_TRAINED = ~versions.c.version.startswith(BASE)
SERVED = select(versions.c.version).where(versions.c.activated.is_not(None)).order_by(versions.c.activated.desc())
NEWEST_TRAINED = select(versions.c.version).where(IS_TRAINED).order_by(versions.c.created.desc()).limit(1)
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
    """If it was the chosen one, the last trained one that served takes its place. The base model never does."""
    connection.execute(delete(versions).where(versions.c.version == name))
    if lock_head(connection).version == name:
        change_head(connection, version=last_trained_to_serve(connection), lost_version=not is_base(name))


def last_trained_to_serve(connection: Connection) -> str | None:
    return connection.scalars(SERVED.where(IS_TRAINED).limit(1)).first()


def newest_trained(connection: Connection) -> str | None:
    return connection.scalars(NEWEST_TRAINED).first()


def metrics(connection: Connection, name: str | None) -> dict[str, Any]:
    return connection.scalar(METRICS, {"name": name}) or {}


def test_auc(connection: Connection, name: str | None) -> float | None:
    return metrics(connection, name).get("link", {}).get("auc")  # type: ignore[no-any-return]


def previous(connection: Connection) -> str:
    """The version that served before the present one. All fits of the base model count as one."""
    earlier = SERVED.where(IS_TRAINED) if is_base(read_head(connection).version) else SERVED.offset(1)
    if not (name := connection.scalar(earlier.limit(1))):
        raise ConflictError("no earlier version has served, so there is nothing to roll back to")
    return str(name)


def change(connection: Connection, name: str, **values: Any) -> None:
    connection.execute(update(versions).where(versions.c.version == name).values(**values))


def expected(connection: Connection, name: str | None) -> Expected:
    found = connection.scalar(EXPECTED, {"name": name}) if name else None
    return Expected(**found or {})


def prune(connection: Connection, keep: int) -> None:
    """Forget all but `keep` trained versions. Fits of the base model are counted apart, and so never evict one."""
    head, rows = lock_head(connection), newest_first(connection)
    trained, fits = ([row for row in rows if is_base(row.version) == wanted] for wanted in (False, True))
    old = [*_surplus(trained, keep), *_surplus(fits, keep if is_base(head.version) else 1)]
    unused = [name for name in old if not (head.build or "").startswith(f"{name}.")]
    connection.execute(delete(versions).where(versions.c.version.in_(unused)))


def _surplus(rows: list[Version], keep: int) -> list[str]:
    """`rows` are newest first. The newest stays, and the last two that served go last."""
    served = sorted((row for row in rows if row.activated), key=lambda row: -row.activated)[:2]
    order = list(dict.fromkeys(row.version for row in (*served, *rows)))
    return [name for name in order[keep:] if name != rows[0].version]
