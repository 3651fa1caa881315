"""Deletes what is older than CPDG_KEEP_EVENTS_FOR.

A trim is many short transactions, and every scan is a reader's, so events go on arriving meanwhile. The head says that
one is under way, so another process finishes it after a crash. Only its end counts as a rewrite of the log.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any

from pydantic_core import from_json, to_json
from sqlalchemy import Column, Connection, delete, func, select

from app.events.schema import TEXT_KEYS
from app.events.times import now
from app.sql import catalogue, vocabulary
from app.sql.database import BULK, LONG, Database
from app.sql.erasure import forget_watched
from app.sql.head import change_head, lock_head, outdate_memory, read_head
from app.sql.inserting import insert_rows
from app.sql.nodes import IS_UNUSED, recount_among
from app.sql.standing import ON_THE_EVENT
from app.sql.tables import attribute_changes, events, labels, nodes
from model.events import DAY
from model.pace import STRAY_SHARE

ROWS_A_TRANSACTION = 5000
SLACK_SHARE = 0.02  # of the time to keep, and a day at most. Each trim costs a replay of the log, so they are rare.
LEAP_SHARE, MOST_STRAYS = 0.1, 5000


def horizon(connection: Connection, keep: int) -> int:
    """The time before which events go. It follows the newest event, so a log that stands still is never emptied.

    A few events that leap ahead of the rest do not count, or one mistyped year would delete all the others.
    """
    few = min(math.ceil(STRAY_SHARE * read_head(connection).events), MOST_STRAYS)
    times = connection.scalars(select(events.c.time).order_by(events.c.time.desc()).limit(1 + few)).all()
    before_leaps = [earlier for later, earlier in itertools.pairwise(times) if later - earlier > LEAP_SHARE * keep]
    return int(min([now(), *times[:1], *before_leaps])) - keep


def due_before(connection: Connection, keep: int) -> int | None:
    """The horizon, if enough lies before it to be worth a trim."""
    if (oldest := connection.scalar(select(func.min(events.c.time)))) is None:
        return None
    limit = oldest + min(SLACK_SHARE * keep, DAY)
    if limit >= (read_head(connection).newest or 0) - keep:  # This spares most calls the search for strays.
        return None
    before = horizon(connection, keep)
    return before if limit < before else None


def trim(database: Database, before: int) -> int:
    """Delete the events and labels from before this time, and return the number of those events."""
    total = 0
    while removed := _remove_oldest(database, before):
        total += removed
    with database.read(LONG) as connection:
        old_labels = connection.scalars(select(labels.c.offset).where(labels.c.time < before)).all()
    for offsets in itertools.batched(old_labels, ROWS_A_TRANSACTION, strict=False):
        with database.write(BULK) as connection:
            head, removed = lock_head(connection), _delete(connection, labels.c.offset, offsets)
            change_head(connection, labels=head.labels - removed, trimming=True)
    _fold_attribute_changes(database, before)
    finish(database)
    return total


def _delete(connection: Connection, column: Column[Any], values: Sequence[int]) -> int:
    return connection.execute(delete(column.table).where(column.in_(values))).rowcount


def _remove_oldest(database: Database, before: int) -> int:
    """Labels on these events go with them, so that none is ever left on an event that is gone."""
    oldest = select(events.c.offset).where(events.c.time < before).order_by(events.c.time).limit(ROWS_A_TRANSACTION)
    with database.write(BULK) as connection:
        head = lock_head(connection)
        if not (offsets := connection.scalars(oldest).all()):
            return 0
        on_them = select(labels.c.offset).where(*ON_THE_EVENT, events.c.offset.in_(offsets)).correlate(None)
        unlabelled = connection.execute(delete(labels).where(labels.c.offset.in_(on_them))).rowcount
        removed = _delete(connection, events.c.offset, offsets)
        change_head(connection, events=head.events - removed, labels=head.labels - unlabelled, trimming=True)
    return removed


def _fold_attribute_changes(database: Database, before: int) -> None:
    """Make one change of each node's older ones. It has the same outcome, so current attributes stay as they are."""
    changes = attribute_changes.c
    with database.read(LONG) as connection:
        several = select(changes.node).where(changes.time < before).group_by(changes.node).having(func.count() > 1)
        described = connection.scalars(several).all()
    for keys in itertools.batched(described, ROWS_A_TRANSACTION // 10, strict=False):
        with database.write(BULK) as connection:
            lock_head(connection)
            histories = catalogue.changes_of(connection, keys).values()
            folded = [_folded(old) for each in histories if (old := [row for row in each if row.time < before])]
            connection.execute(delete(attribute_changes).where(changes.node.in_(keys), changes.time < before))
            insert_rows(connection, attribute_changes, folded)


def _folded(changes: list[catalogue.ChangeRow]) -> catalogue.ChangeRow:
    """Removals stay in it, as a change with an even earlier time may yet arrive."""
    whole, *later = sorted(changes, key=lambda change: (change.time, change.offset))
    for change in later:
        given = [from_json(each) for each in (whole.attributes, change.attributes) if each is not None]
        whole = change._replace(
            offset=max(whole.offset, change.offset),
            attributes=to_json(given[0] | given[-1]).decode() if given else None,
            hidden=whole.hidden if change.hidden is None else change.hidden,
            side=change.side or whole.side,
            imported=change.imported if change.imported == whole.imported else None,
        )
    return whole


def finish(database: Database) -> None:
    """Forget the ids and words that nothing uses any longer, and have memory made again."""
    _forget_nodes(database)
    with database.frozen(LONG) as connection:
        words = [(kind, name) for kind in (*TEXT_KEYS, "features") for name in vocabulary.names_of(connection, kind)]
        scanned, unused = read_head(connection).offset, vocabulary.unused(connection, words)
    with database.write(LONG) as connection:
        head = lock_head(connection)
        vocabulary.forget_unused(connection, unused, after=scanned)
        forget_watched(connection)
        change_head(connection, trimming=False)
        outdate_memory(connection, head)


def _forget_nodes(database: Database) -> None:
    """Destinations have no index. So a reader scans the log, and the writer checks only the events since."""
    with database.frozen(LONG) as connection:
        scanned = read_head(connection).offset
        no_destination = select(nodes.c.key).where(nodes.c.destination).except_(select(events.c.dst))
        former = set(connection.scalars(no_destination))
        unused = set(connection.scalars(select(nodes.c.key).where(IS_UNUSED)))
    received_since = select(events.c.dst).where(events.c.offset > scanned)
    for keys in itertools.batched(sorted(former | unused), ROWS_A_TRANSACTION, strict=False):
        with database.write(BULK) as connection:
            lock_head(connection)
            recount_among(connection, nodes.c.key.in_(keys), received_since)
