"""Takes events out of the log. State is then rebuilt without them, and older snapshots no longer count."""

from sqlalchemy import ColumnElement, Connection, delete, func, insert, select, update

from app.errors import NotFoundError
from app.events.schema import USER, full_id
from app.sql.head import Head, change_head, lock_head
from app.sql.nodes import names
from app.sql.tables import erased, events, imports, labels, nodes, versions
from model.events import SECOND, node_keys

DAY = 86400 * SECOND


def erase_node(connection: Connection, name: str) -> dict[str, int]:
    head = lock_head(connection)
    key = int(node_keys([full_id(name, USER, head.bipartite)])[0])
    if not names(connection, [key]):
        raise NotFoundError(f"node: {name!r} is in no event")
    connection.execute(insert(erased).values(erasure=head.erasures + 1, key=key))
    return _remove(connection, head, (events.c.src == key) | (events.c.dst == key), labels.c.node == key)


def undo_import(connection: Connection, number: int) -> dict[str, int]:
    head = lock_head(connection)
    if not connection.execute(delete(imports).where(imports.c.id == number)).rowcount:
        raise NotFoundError(f"there is no import {number}; `cpdg imports` lists them")
    # A later file may have had some of the same events, so let it be read again. Its ids make that safe.
    connection.execute(
        update(imports).where(imports.c.id > number, imports.c.contents.startswith("ids")).values(rows_read=0)
    )
    return _remove(connection, head, events.c.imported == number, labels.c.imported == number)


def _remove(
    connection: Connection, head: Head, of_events: ColumnElement[bool], of_labels: ColumnElement[bool]
) -> dict[str, int]:
    touched = select(events.c.src).where(of_events).union(select(events.c.dst).where(of_events))
    staying = of_events.is_not(True)
    received = select(events.c.dst).where(staying, events.c.dst.in_(touched))
    sent = select(events.c.src).where(staying, events.c.src == nodes.c.key).exists()
    connection.execute(update(nodes).where(nodes.c.key.in_(touched)).values(destination=False))
    connection.execute(update(nodes).where(nodes.c.key.in_(received)).values(destination=True))
    connection.execute(delete(nodes).where(nodes.c.key.in_(touched), ~nodes.c.destination, ~sent))

    orphaned = ~select(nodes.c.key).where(nodes.c.key == labels.c.node).exists()
    on_those = labels.c.event.in_(select(events.c.offset).where(of_events))
    gone = {
        "labels": connection.execute(delete(labels).where(of_labels | on_those | orphaned)).rowcount,
        "events": connection.execute(delete(events).where(of_events)).rowcount,
    }
    connection.execute(update(versions).values(snapshot=None))
    newest, left = connection.scalar(select(func.max(events.c.time))), head.events - gone["events"]
    change_head(
        connection,
        events=left,
        labels=head.labels - gone["labels"],
        newest=newest,
        live=head.live and newest is not None and (head.newest or 0) - newest < DAY,
        bipartite=head.bipartite if left else None,
        erasures=head.erasures + 1,
    )
    return gone


def still_in_memory(connection: Connection) -> list[int]:
    return list(connection.scalars(select(erased.c.key)))


def note_rebuilt(connection: Connection, erasures: int) -> None:
    connection.execute(delete(erased).where(erased.c.erasure <= erasures))
