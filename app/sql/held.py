"""Holds the labels of a removed event until an event with the same id and source arrives."""

from collections.abc import Mapping

from sqlalchemy import ColumnElement, Connection, delete, insert, select

from app.sql import claims
from app.sql.head import Head
from app.sql.inserting import insert_rows
from app.sql.nodes import CHUNK, rows_among
from app.sql.tables import LabelRow, events, held_labels, labels
from model.ids import node_keys, other_forms


def hold(connection: Connection, event_filter: ColumnElement[bool]) -> int:
    """Move aside the labels on these events. Returns how many there were."""
    columns = (events.c.id if column.name == "event" else labels.c[column.name] for column in held_labels.c)
    named = select(*columns).join_from(labels, events, events.c.offset == labels.c.event)
    connection.execute(insert(held_labels).from_select(list(held_labels.c), named.where(event_filter)))
    return connection.execute(delete(labels).where(labels.c.offset.in_(select(held_labels.c.offset)))).rowcount


def restore(connection: Connection, head: Head, sources: Mapping[str, str]) -> int:
    """Append the labels that waited for some new events, after `head.offset`. Returns how many there were.

    `sources` gives each event's source by its id. An id that comes again with another source is another event.
    """
    event = (events.c.src, events.c.dst, events.c.time, events.c.label, events.c.task.label("event_task"))
    waiting = select(held_labels, *event, events.c.offset.label("event_offset"))
    waiting = waiting.join_from(held_labels, events, events.c.id == held_labels.c.event)
    found = [
        row
        for row in sorted(rows_among(connection, waiting, held_labels.c.event, sources), key=lambda row: row.offset)
        if row.node in node_keys(other_forms(sources[row.event]))
    ]
    current, rows = {(row.event_offset, row.event_task): row.label for row in found}, []
    for offset, row in enumerate(found, head.offset + 1):
        subject, replaces = (row.src, row.time, row.event_offset, row.task), current.get((row.event_offset, row.task))
        rows.append(LabelRow(offset, *subject, row.dst, row.value, row.known, replaces, row.imported))
        current[row.event_offset, row.task] = row.value
        if row.imported is not None:
            claims.copy_to_new_offset(connection, row.offset, offset)
    insert_rows(connection, labels, rows)
    for start in range(0, len(found), CHUNK):
        offsets = [row.offset for row in found[start : start + CHUNK]]
        connection.execute(delete(held_labels).where(held_labels.c.offset.in_(offsets)))
    return len(rows)
