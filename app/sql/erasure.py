"""Takes events out of the log. State is then rebuilt without them, and older snapshots no longer count."""

from collections.abc import Collection
from typing import NotRequired, TypedDict

from sqlalchemy import ColumnElement, Connection, delete, false, func, insert, select, union

from app.errors import InvalidError, NotFoundError
from app.events.times import now
from app.events.values import nothing_stored, readings
from app.sql import catalogue, claims, held, tombstones, trial_events, vocabulary
from app.sql.head import Head, change_head, lock_head, outdate_memory
from app.sql.nodes import names, recount_nodes
from app.sql.spelling import read_value
from app.sql.standing import relink_corrections
from app.sql.tables import (
    attribute_changes,
    erased,
    events,
    held_labels,
    imports,
    labels,
    nodes,
    watched_cases,
)
from model.ids import node_keys, other_forms


class Removed(TypedDict):
    """How many events and later labels went."""

    events: int
    labels: int
    attribute_changes: NotRequired[int]
    labels_held: NotRequired[int]  # They were on those events, and count again if the events return.


def erase_node(connection: Connection, name: str) -> Removed:
    """Its events and attributes go, and the labels on it or on those events. Labels on other nodes stay."""
    head = lock_head(connection)
    node = head.ids.source(read_value(connection, head.ids, "node", name))
    key, item = node_keys([node, head.ids.destination(name)]).tolist()
    waiting = drop_held(connection, head, (held_labels.c.node == key) | (held_labels.c.partner == key))
    if key not in (found := names(connection, [key, item])) and not waiting:
        hint = f"; to erase the item, write {found[item]!r}" if item in found else ""
        raise NotFoundError(f"node: {name!r} is in no event, and has no attributes{hint}")
    if head.version:
        connection.execute(insert(erased).values(erasure=head.erasures + 1, key=key))
    its_events = (events.c.src == key) | (events.c.dst == key)
    newest = connection.scalar(select(func.max(events.c.time)).where(events.c.time > (moment := now()), its_events))
    for form in _ids_to_tombstone(connection, node):
        tombstones.add(connection, head, form, newest or moment)
    removed = _remove(
        connection,
        head,
        its_events,
        (labels.c.node == key) | (labels.c.partner == key),
        attribute_changes.c.node == key,
    )
    return removed | {"labels": removed["labels"] + waiting}


def _ids_to_tombstone(connection: Connection, node: str) -> set[str]:
    """Every id that the same row of a file could be read as later, less those that are other nodes today."""
    reading = readings("node", [node], nothing_stored).get(node)
    forms = other_forms(node) | (other_forms(reading) if isinstance(reading, str) else set())
    return (forms - set(names(connection, node_keys(forms).tolist()).values())) | {node}


def undo_import(connection: Connection, number: int) -> Removed:
    """What only this import had goes. What also came over HTTP or in another file stays."""
    head = lock_head(connection)
    if not connection.execute(delete(imports).where(imports.c.id == number)).rowcount:
        raise NotFoundError(f"there is no import {number}; `cpdg imports` lists them")
    claims.release(connection, number)
    waiting = drop_held(connection, head, held_labels.c.imported == number)
    removed = _remove(
        connection,
        head,
        events.c.imported == number,
        labels.c.imported == number,
        attribute_changes.c.imported == number,
    )
    if not connection.scalar(select(func.count()).select_from(imports)):
        trial_events.restore_times(connection)
    return removed | {"labels": removed["labels"] + waiting}


def delete_event(connection: Connection, *, name: str | None, offset: int | None) -> Removed:
    if (name is None) == (offset is None):
        raise InvalidError("give either the event's id or its offset")
    head = lock_head(connection)
    if name is not None:
        name = read_value(connection, head.ids, "id", name)
    wanted = events.c.offset == offset if name is None else events.c.id == name
    if connection.scalar(select(events.c.offset).where(wanted)) is None:
        which = f"the offset {offset}" if name is None else f"the id {name!r}"
        raise NotFoundError(f"no event has {which}; `cpdg events` and GET /admin/events list them")
    return _remove(connection, head, wanted, false(), false())


def drop_held(connection: Connection, head: Head, which: ColumnElement[bool]) -> int:
    dropping = delete(held_labels).where(which).returning(held_labels.c.value.label("label"), held_labels.c.task)
    dropped = connection.execute(dropping).all()
    head.held, head.labels = head.held - len(dropped), head.labels - len(dropped)
    vocabulary.forget_unused(connection, {word for row in dropped for word in vocabulary.words_in(row._asdict())})
    return len(dropped)


def _remove(
    connection: Connection,
    head: Head,
    event_filter: ColumnElement[bool],
    label_filter: ColumnElement[bool],
    change_filter: ColumnElement[bool],
) -> Removed:
    """Any other labels on these events are held, in case the events come again."""
    words = vocabulary.words_of(connection, event_filter, label_filter)
    ends = (select(events.c.src).where(event_filter), select(events.c.dst).where(event_filter))
    touched = connection.scalars(union(*ends, select(labels.c.node).where(label_filter))).all()
    removed = Removed(events=0, labels=connection.execute(delete(labels).where(label_filter)).rowcount)
    kept_aside = held.hold(connection, event_filter)
    removed["events"] = connection.execute(delete(events).where(event_filter)).rowcount

    left = head.events - removed["events"]
    change_head(connection, events=left, labels=head.labels - removed["labels"], held=head.held + kept_aside)
    described, attributes = catalogue.remove_changes(connection, change_filter)
    note_rewrite(connection, head, {*touched, *described}, words | {("attribute", name) for name in attributes})
    if described:
        removed["attribute_changes"] = len(described)
    if not left:  # Labelled or described nodes may remain, whose ids have this shape.
        labelled = connection.scalar(select(nodes.c.key).limit(1)) is not None
        change_head(connection, bipartite=head.bipartite if labelled else None, no_dst=False)
    if kept_aside:
        removed["labels_held"] = kept_aside
    return removed


def note_rewrite(connection: Connection, head: Head, touched: Collection[int], words: set[vocabulary.Word]) -> None:
    """Bring all that derives from the log up to date, after entries with these nodes and words changed or went."""
    recount_nodes(connection, touched)
    vocabulary.forget_unused(connection, words)
    relink_corrections(connection)
    forget_watched(connection)
    outdate_memory(connection, head)


def forget_watched(connection: Connection) -> None:
    """Remove the watched cases whose node or event has gone."""
    case = watched_cases.c
    has_node, has_event = (
        select(1).where(same).exists() for same in (nodes.c.key == case.node, events.c.offset == case.event)
    )
    connection.execute(delete(watched_cases).where(~has_node | (case.event.is_not(None) & ~has_event)))


def still_in_memory(connection: Connection) -> list[int]:
    return list(connection.scalars(select(erased.c.key)))


def note_rebuilt(connection: Connection, erasures: int) -> None:
    connection.execute(delete(erased).where(erased.c.erasure <= erasures))
