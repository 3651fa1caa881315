"""Changes a log between one kind of node and two, which renames every node. No trained version could follow that."""

from collections import Counter
from collections.abc import Callable

from sqlalchemy import ColumnElement, Connection, Table, bindparam, delete, select, update

from app.errors import ConflictError
from app.sql import catalogue, jobs, tables, versions
from app.sql.erasure import drop_held, note_rewrite
from app.sql.head import change_head, lock_head, read_head
from app.sql.nodes import CHUNK, HAS_SENT, note_nodes
from app.sql.tables import attribute_changes, events, held_labels, labels, nodes
from model.ids import TWO_KINDS, node_keys, without_prefix


def why_fixed(connection: Connection) -> str | None:
    """Why the log's kinds of node can no longer change."""
    if read_head(connection).no_dst:
        return "its events have no destination"
    if trained := versions.newest_trained(connection):
        return f"{trained} was trained on it"
    return "a training job is under way" if jobs.unfinished(connection) else None


def reshape(connection: Connection, *, bipartite: bool) -> int:
    """Returns how many events were rewritten. Raises ConflictError."""
    head = lock_head(connection)
    if head.bipartite == bipartite:
        return 0
    if head.events and (reason := why_fixed(connection)):
        raise ConflictError(f"the log is already {'not ' * bipartite}bipartite, and that cannot change, as {reason}")
    change_head(connection, bipartite=bipartite)
    if head.bipartite is not None:
        _rename_nodes(connection, bipartite)
        note_rewrite(connection, lock_head(connection), connection.scalars(select(nodes.c.key)).all(), set())
    return head.events


def _rename_nodes(connection: Connection, bipartite: bool) -> None:
    """A node that was both a source and a destination becomes two. Its labels and attributes go with the user."""
    old = connection.execute(select(nodes.c.key, nodes.c.id, nodes.c.destination & ~HAS_SENT)).all()
    if not bipartite:
        _refuse_to_merge([name for _, name, _ in old])
    _drop_held_of_strangers(connection)
    items = {key for key, _, is_only_a_destination in old if is_only_a_destination}
    items.update(connection.scalars(select(tables.catalogue.c.node).where(tables.catalogue.c.side == "item")))
    connection.execute(delete(nodes))

    def new_keys(rename: Callable[[str], str], *, are_destinations: bool) -> dict[int, int]:
        names = [rename(name) if bipartite else without_prefix(name) for _, name, _ in old]
        keys = node_keys(names).tolist()
        distinct = dict(zip(keys, names, strict=True))
        note_nodes(connection, list(distinct), list(distinct.values()), [are_destinations] * len(distinct))
        return {row.key: key for row, key in zip(old, keys, strict=True)}

    as_source = new_keys(TWO_KINDS.source, are_destinations=False)
    as_destination = new_keys(TWO_KINDS.destination, are_destinations=True)
    by_itself = as_source | {key: as_destination[key] for key in items}
    on_an_event = labels.c.event.is_not(None)
    _rekey(connection, events, {"src": as_source, "dst": as_destination})
    _rekey(connection, labels, {"node": as_source, "partner": as_destination}, on_an_event)
    _rekey(connection, labels, {"node": by_itself, "partner": by_itself}, ~on_an_event)
    _rekey(connection, held_labels, {"node": as_source, "partner": as_destination})
    _rekey(connection, attribute_changes, {"node": by_itself})
    described = set(connection.scalars(delete(tables.catalogue).returning(tables.catalogue.c.node)))
    changes = catalogue.changes_of(connection, {by_itself[key] for key in described})
    catalogue.store(connection, [catalogue.Entry.of(key, own) for key, own in changes.items()], ())


def _refuse_to_merge(names: list[str]) -> None:
    """A user and an item that became one node could never be told apart again."""
    if shared := [name for name, count in Counter(map(without_prefix, names)).items() if count > 1]:
        raise ConflictError(f"the log must stay bipartite, as {min(shared)!r} is the id of both a user and an item")


def _drop_held_of_strangers(connection: Connection) -> None:
    """The id of a node whose events are all gone is unknown, so a label held for one could not be found and erased."""
    head, known = lock_head(connection), select(nodes.c.key)
    if drop_held(connection, head, held_labels.c.node.not_in(known) | held_labels.c.partner.not_in(known)):
        change_head(connection, held=head.held, labels=head.labels)


def _rekey(connection: Connection, table: Table, new: dict[str, dict[int, int]], *which: ColumnElement[bool]) -> None:
    """`new` has, for each of some columns, the new key by the old."""
    offset = table.c.offset
    for start in range(0, lock_head(connection).offset, CHUNK):
        page = select(offset, *(table.c[name] for name in new)).where(*which, offset > start, offset <= start + CHUNK)
        rows = [
            {"at": row["offset"]} | {name: keys[row[name]] for name, keys in new.items()}
            for row in connection.execute(page).mappings()
        ]
        if rows:
            connection.execute(update(table).where(offset == bindparam("at")), rows)
