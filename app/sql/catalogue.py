"""Reads nodes' attributes, and keeps the table of current ones equal to the sum of their changes."""

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from pydantic_core import from_json, to_json
from sqlalchemy import ColumnElement, Connection, bindparam, delete, func, select

from app.sql.inserting import insert_columns
from app.sql.nodes import rows_among
from app.sql.tables import attribute_changes, catalogue
from model.attributes import FROM_THE_START, Attributes, Described, Side, history_of, merged

CHUNK = 10_000
CURRENT = select(catalogue)
CHANGES = select(attribute_changes)
CHANGE_COUNT = select(func.count()).where(
    attribute_changes.c.offset > bindparam("start"), attribute_changes.c.offset <= bindparam("end")
)


class ChangeRow(NamedTuple):
    """A row of `attribute_changes`. None stands for no change."""

    offset: int
    node: int
    time: int
    attributes: str | None
    hidden: bool | None
    side: Side | None
    imported: int | None


class Entry(NamedTuple):
    """A row of `catalogue`."""

    node: int
    attributes: Attributes | None = None  # None until it has had any
    hidden: bool = False
    side: Side | None = None
    time: int = FROM_THE_START
    offset: int = 0

    def after(self, change: ChangeRow) -> Entry:
        """Changes must come in the order of their times."""
        given = change.attributes and merged(self.attributes or {}, from_json(change.attributes))
        attributes = self.attributes if change.attributes is None else given or {}
        hidden = self.hidden if change.hidden is None else change.hidden
        return Entry(
            self.node, attributes, hidden, change.side or self.side, change.time, max(self.offset, change.offset)
        )

    @classmethod
    def of(cls, node: int, changes: Iterable[ChangeRow]) -> Entry:
        entry = cls(node)
        for change in sorted(changes, key=lambda change: (change.time, change.offset)):
            entry = entry.after(change)
        return entry


def _entries(rows: Iterable[Sequence[Any]]) -> list[Entry]:
    return [Entry(node, attributes and from_json(attributes), *rest) for node, attributes, *rest in rows]


def entries(connection: Connection, keys: Collection[int]) -> dict[int, Entry]:
    return {entry.node: entry for entry in _entries(rows_among(connection, CURRENT, catalogue.c.node, keys))}


def has_any(connection: Connection) -> bool:
    return connection.scalar(select(catalogue.c.node).limit(1)) is not None


def count_changes(connection: Connection, start: int, end: int) -> int:
    """Those after the offset `start`, up to and including `end`."""
    return connection.scalar(CHANGE_COUNT, {"start": start, "end": end}) or 0


def changed_since(connection: Connection, offset: int, most: int) -> list[Entry]:
    """The first so many entries whose newest change lies after this offset."""
    return _entries(
        connection.execute(CURRENT.where(catalogue.c.offset > offset).order_by(catalogue.c.offset).limit(most))
    )


def changes_of(connection: Connection, keys: Collection[int]) -> dict[int, list[ChangeRow]]:
    found = defaultdict(list)
    for row in rows_among(connection, CHANGES, attribute_changes.c.node, keys):
        found[row.node].append(ChangeRow._make(row))
    return found


def store(connection: Connection, changed: Collection[Entry], replaced: Collection[int]) -> None:
    """Write these entries, in place of those with the `replaced` keys."""
    for keys in itertools.batched(replaced, CHUNK, strict=False):
        connection.execute(delete(catalogue).where(catalogue.c.node.in_(keys)))
    columns = {name: [getattr(each, name) for each in changed] for name in Entry._fields}
    columns["attributes"] = [None if each is None else to_json(each).decode() for each in columns["attributes"]]
    insert_columns(connection, catalogue, columns)


def remove_changes(connection: Connection, which: ColumnElement[bool]) -> tuple[list[int], set[str]]:
    """Returns the node of each change that went, and the names of the attributes in them."""
    removing = (
        delete(attribute_changes).where(which).returning(attribute_changes.c.node, attribute_changes.c.attributes)
    )
    rows = connection.execute(removing).all()
    for keys in itertools.batched({row.node for row in rows}, CHUNK, strict=False):
        store(connection, [Entry.of(node, left) for node, left in changes_of(connection, keys).items()], keys)
    return [row.node for row in rows], {name for row in rows for name in from_json(row.attributes or "{}")}


def read_history(connection: Connection, end: int) -> Iterator[Described]:
    """Each state of each node's attributes, by the changes up to an offset."""
    wanted = CHANGES.where(attribute_changes.c.offset <= end).order_by(
        attribute_changes.c.node, attribute_changes.c.offset
    )
    with connection.execute(wanted, execution_options={"yield_per": CHUNK}) as result:
        for node, rows in itertools.groupby(map(ChangeRow._make, result), lambda row: row.node):
            changes = list(rows)
            side = next((change.side for change in reversed(changes) if change.side), None)
            yield from history_of(
                node, side, ((each.time, from_json(each.attributes)) for each in changes if each.attributes)
            )
