"""Keeps a few events that were sent as a trial from ageing every node of an old log that is imported after them.

They count as of that log's end. Each keeps the time that it was sent with, which listings and exports show.
"""

from sqlalchemy import Connection, func, select, update

from app.sql.head import Head, change_head, lock_head, outdate_memory
from app.sql.tables import events, labels
from model.times import LATEST

MOST_TRIAL_EVENTS = 100

event = events.c
SENT_TIME = func.coalesce(event.sent_time, event.time).label("time")


def move_back(connection: Connection, after: int, to: int) -> int:
    """Move the events that lie after one time to another. Returns how many there were."""
    head = lock_head(connection)
    moved = connection.execute(update(events).where(event.time > after).values(sent_time=SENT_TIME, time=to)).rowcount
    if moved:
        _note_moved(connection, head)
    return moved


def restore_times(connection: Connection, through: int = LATEST) -> None:
    """Give their own times back to those that were sent by then. They are among the log's first events."""
    first = select(event.offset).order_by(event.offset).limit(MOST_TRIAL_EVENTS)
    head, moved = lock_head(connection), event.offset.in_(first) & (event.sent_time <= through)
    if connection.execute(update(events).where(moved).values(time=event.sent_time, sent_time=None)).rowcount:
        _note_moved(connection, head)


def _note_moved(connection: Connection, head: Head) -> None:
    """Labels follow their events. Memory is made again, as after an erasure."""
    its_time = select(event.time).where(event.offset == labels.c.event).scalar_subquery()
    connection.execute(update(labels).where(labels.c.event.is_not(None)).values(time=its_time))
    outdate_memory(connection, head)
    change_head(connection, live=False, late=head.offset)
