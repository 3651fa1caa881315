"""Copies a deployment's tables from one database to another."""

from collections.abc import Callable

from sqlalchemy import Connection, delete, insert, select, update

from app.sql.head import lock_head, read_head
from app.sql.inserting import insert_rows
from app.sql.jobs import OPEN
from app.sql.tables import attribute_changes, catalogue, events, jobs, labels, leases, metadata, nodes, watched_cases

ROWS_AT_ONCE = 20_000


def is_empty(connection: Connection) -> bool:
    head = lock_head(connection)
    return not head.offset and not head.last_version


def copy_tables(source: Connection, target: Connection, show: Callable[[str, float], None]) -> None:
    total = max(read_head(source).events, 1)
    for table in metadata.sorted_tables:
        target.execute(delete(table))
        if table is leases:
            continue
        with source.execute(select(table), execution_options={"yield_per": ROWS_AT_ONCE}) as result:
            for done, rows in enumerate(result.partitions()):
                show(f"copying {table.name}", done * ROWS_AT_ONCE / total * (table is events))
                if table in (events, labels, nodes, watched_cases, attribute_changes, catalogue):
                    insert_rows(target, table, rows)
                else:
                    target.execute(insert(table), [row._asdict() for row in rows])
    target.execute(update(jobs).where(jobs.c.state.in_(OPEN)).values(state="cancelled"))
