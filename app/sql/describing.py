"""Appends changes to nodes' attributes to the log."""

from collections.abc import Sequence

from pydantic_core import to_json
from sqlalchemy import Connection

from app import limits
from app.errors import InvalidError
from app.events.schema import PostedNode
from app.events.times import now
from app.events.values import near_miss, readings, required
from app.sql import catalogue, claims, tombstones, vocabulary
from app.sql.append import Receipt
from app.sql.catalogue import ChangeRow, Entry
from app.sql.head import change_head, lock_head
from app.sql.inserting import insert_rows
from app.sql.nodes import names, note_nodes
from app.sql.spelling import stored_as_written
from app.sql.tables import attribute_changes
from model.attributes import FROM_THE_START
from model.ids import node_keys, side_in
from model.times import EARLIEST


def append_nodes(
    connection: Connection,
    posted: Sequence[PostedNode],
    bipartite: bool | None,
    *,
    atomic: bool,
    imported: int | None = None,
) -> Receipt:
    """With `atomic`, one refusal stores nothing. `bipartite` applies if the log has yet to be told."""
    describer, receipt = _Describer(connection, posted, bipartite, imported), Receipt()
    for position in range(len(posted)):
        try:
            describer.take(position, receipt)
        except InvalidError as error:
            receipt.refused.append((position, error))
    if atomic and receipt.refused:
        return Receipt(refused=receipt.refused)
    describer.store()
    receipt.offset = describer.head.offset
    return receipt


class _Describer:
    """`head` and `current` move on as nodes are taken, and `store` then writes them all."""

    def __init__(
        self, connection: Connection, posted: Sequence[PostedNode], bipartite: bool | None, imported: int | None
    ) -> None:
        self.connection, self.posted, self.imported, self.now = connection, posted, imported, now()
        self.head = head = lock_head(connection)
        if head.bipartite is None:
            has_sides = any(each.get("side") or side_in(each["node"]) for each in posted)
            head.bipartite = has_sides if bipartite is None else bipartite
        self.readings = readings("node", {each["node"] for each in posted}, self._stored_on_either_side)
        written = [
            each if isinstance(each := self.readings.get(node["node"], node["node"]), str) else "" for node in posted
        ]
        self.ids = [head.ids.of_side(name, node.get("side")) for name, node in zip(written, posted, strict=True)]
        self.keys, self.namesakes = node_keys(self.ids).tolist(), node_keys(map(head.ids.destination, written)).tolist()

        self.known = names(connection, {*self.keys, *self.namesakes})
        self.stored = catalogue.entries(connection, self.known)
        self.current, self.rows, self.confirmed = dict(self.stored), list[ChangeRow](), list[int]()
        dated = {key for key, node in zip(self.keys, posted, strict=True) if node.get("time") is not None}
        dated |= {key for key, entry in self.stored.items() if entry.attributes is None}
        self.changes = catalogue.changes_of(connection, dated & self.stored.keys())
        self.keeps_changes_of = dated  # A change to one of these may come before others in time.
        self.erased = tombstones.erased_among(connection, head, map(self._as_meeting, range(len(posted))))
        arriving = {("attribute", name) for node in posted for name in node.get("attributes") or ()}
        self.vocabulary, self.names = (
            vocabulary.Vocabulary(connection, arriving),
            set(vocabulary.names_of(connection, "attribute")),
        )

    def _stored_on_either_side(self, role: str, texts: set[str]) -> set[str]:
        return set().union(*(stored_as_written(self.connection, self.head.ids, end, texts) for end in ("src", "dst")))

    def _as_meeting(self, position: int) -> tuple[str, str, int]:
        """A file's undated row may be from before an erasure, unless the node has come back since."""
        is_old = self.imported is not None and self.keys[position] not in self.known
        time = self.posted[position].get("time")
        return self.ids[position], self.ids[position], (EARLIEST if is_old else self.now) if time is None else time

    def take(self, position: int, receipt: Receipt) -> None:
        node, key = self.posted[position], self.keys[position]
        required("node", node["node"], self.readings.get(node["node"], node["node"]))
        self._check_side(position)
        if position in self.erased:
            receipt.erased += 1
            return
        before, given = self.current.get(key) or Entry(key), node.get("attributes") or None
        is_first, time = before.attributes is None, node.get("time")
        change = ChangeRow(
            offset=self.head.offset + 1,
            node=key,
            time=(FROM_THE_START if is_first else max(self.now, before.time)) if time is None else time,
            attributes=given and to_json(given).decode(),
            hidden=node.get("hidden"),
            side=node.get("side") or side_in(self.ids[position]),
            imported=self.imported,
        )
        after = self._after(before, change)
        if self._is_repeat(before, after, change, is_dated=time is not None):
            receipt.duplicates += 1
            self.confirmed += [before.offset] if self.imported is not None and key in self.stored else []
            return
        self._check_limits(after, [name for name, value in (given or {}).items() if value is not None])
        self.head.offset, self.current[key] = change.offset, after
        self.rows.append(change)
        if key in self.keeps_changes_of:
            self.changes[key].append(change)
        receipt.accepted += 1

    def _check_side(self, position: int) -> None:
        name, side, key = self.ids[position], self.posted[position].get("side"), self.keys[position]
        if side and side_in(name) not in (None, side):
            raise InvalidError(f"node: {name!r} is not on the side of the {side}s")
        if not side and key not in self.known and (item := self.known.get(self.namesakes[position])):
            raise InvalidError(
                f"node: a bare id is a user's, and this one is only an item's: write {item!r} or {name!r}"
            )

    def _after(self, before: Entry, change: ChangeRow) -> Entry:
        if change.time >= before.time:
            return before.after(change)
        return Entry.of(change.node, [*self.changes[change.node], change])

    def _is_repeat(self, before: Entry, after: Entry, change: ChangeRow, *, is_dated: bool) -> bool:
        """A dated change matters even if it changes nothing today, as a late one may yet come before it."""
        if is_dated:
            return any(
                each._replace(offset=change.offset, imported=self.imported) == change
                for each in self.changes[change.node]
            )
        return bool(before.offset) and before._replace(time=after.time, offset=after.offset) == after

    def _check_limits(self, entry: Entry, given: list[str]) -> None:
        attributes, new = entry.attributes or {}, [name for name in given if name not in self.names]
        if len(attributes) > limits.ATTRIBUTES or len(to_json(attributes)) > limits.ATTRIBUTE_BYTES:
            raise InvalidError(
                f"attributes: a node may have at most {limits.ATTRIBUTES}, of {limits.ATTRIBUTE_BYTES:,} bytes in all"
            )
        if len(self.names) + len(new) > limits.ATTRIBUTE_NAMES:
            raise InvalidError(
                f"attributes: {new[0]!r} would go past the {limits.ATTRIBUTE_NAMES} names that a log may have"
            )
        for name in new:
            if (known := self.vocabulary.mistaken_for(("attribute", name))) is not None:
                raise InvalidError(f"attributes: {near_miss(name, known)}")
        self.names.update(new)
        self.vocabulary.known.update(("attribute", name) for name in new)

    def store(self) -> None:
        connection, head = self.connection, self.head
        claims.add(connection, self.imported, self.confirmed)
        if not self.rows:
            return
        changed, id_of = {row.node for row in self.rows}, dict(zip(self.keys, self.ids, strict=True))
        new = [key for key in changed if key not in self.known]
        note_nodes(connection, new, [id_of[key] for key in new], [False] * len(new))
        insert_rows(connection, attribute_changes, self.rows)
        catalogue.store(connection, [self.current[key] for key in sorted(changed)], changed & self.stored.keys())
        self.vocabulary.save(self.vocabulary.known)
        change_head(connection, offset=head.offset, described=head.offset, bipartite=head.bipartite)
