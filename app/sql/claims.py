"""Records who else sent an event or a label that an import added, so that undoing the import spares it."""

from collections.abc import Collection

import numpy as np
from sqlalchemy import Connection, bindparam, delete, insert, literal, select, update

from app.sql.tables import attribute_changes, claims, events, held_labels, labels


def add(connection: Connection, imported: int | None, offsets: Collection[int]) -> None:
    """Record that an import, or else a request, also had these entries.

    What came over HTTP belongs to no import from then on. Offsets are kept as runs, as files overlap in runs.
    """
    if not offsets:
        return
    ordered = np.unique(np.array(list(offsets)))
    runs = [(int(run[0]), int(run[-1])) for run in np.split(ordered, np.flatnonzero(np.diff(ordered) > 1) + 1)]
    rows = [{"importer": imported, "first": first, "last": last} for first, last in runs]
    if imported is None:
        _hand_over(connection, rows, None)
    else:
        connection.execute(insert(claims), rows)


def copy_to_new_offset(connection: Connection, old: int, new: int) -> None:
    """Give an entry that has moved the claims that it had."""
    theirs = select(claims.c.importer, literal(new), literal(new)).where(claims.c.first <= old, claims.c.last >= old)
    connection.execute(insert(claims).from_select(list(claims.c), theirs))


def release(connection: Connection, number: int) -> None:
    """Give each entry of this import that another one also had to that other."""
    connection.execute(delete(claims).where(claims.c.importer == number))
    if rows := connection.execute(select(claims).order_by(claims.c.importer)).all():
        _hand_over(connection, [row._asdict() for row in rows], number)


def _hand_over(connection: Connection, runs: list[dict[str, int | None]], owner: int | None) -> None:
    """Give each run's entries to its importer. Only those of `owner` move, or with None those of any import."""
    for table in (events, labels, held_labels, attribute_changes):
        owned = table.c.imported.is_not(None) if owner is None else table.c.imported == owner
        within = table.c.offset.between(bindparam("first"), bindparam("last"))
        connection.execute(update(table).where(owned, within).values(imported=bindparam("importer")), runs)
