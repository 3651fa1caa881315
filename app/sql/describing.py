"""Appends changes to nodes' attributes to the log."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import cast

from pydantic_core import from_json, to_json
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
from model.attributes import FROM_THE_START, elements
from model.ids import node_keys, side_in, without_prefix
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


def _as_entry(change: ChangeRow) -> Entry:
    """What a change says by itself, with its nulls."""
    return Entry(change.node, from_json(change.attributes or "{}"), cast(bool, change.hidden), change.side)


def _say_the_same(one: Entry, other: Entry) -> bool:
    """5 is 5.0, but 1 is not true."""
    if (one.attributes, one.hidden, one.side) != (other.attributes, other.hidden, other.side):
        return False
    ours, theirs = (
        [elements(each[name]) for name in one.attributes or ()]
        for each in (one.attributes or {}, other.attributes or {})
    )
    return all(
        isinstance(a, bool) == isinstance(b, bool)
        for pair in zip(ours, theirs, strict=True)
        for a, b in zip(*pair, strict=True)
    )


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
        self.keys, self.namesakes = (
            node_keys(self.ids).tolist(),
            node_keys(map(head.ids.destination if head.bipartite else without_prefix, written)).tolist(),
        )

        self.known = names(connection, {*self.keys, *self.namesakes})
        self.stored = catalogue.entries(connection, self.known)
        self.current, self.added, self.confirmed = (
            dict(self.stored),
            defaultdict[int, list[ChangeRow]](list),
            list[int](),
        )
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

    @cached_property
    def _stored_changes(self) -> dict[int, list[ChangeRow]]:
        """Only a repeat or a late change needs them."""
        return catalogue.changes_of(self.connection, self.stored.keys() & set(self.keys))

    def _changes(self, key: int) -> list[ChangeRow]:
        return [*(self._stored_changes[key] if key in self.stored else ()), *self.added[key]]

    def take(self, position: int, receipt: Receipt) -> None:
        node, key = self.posted[position], self.keys[position]
        required("node", node["node"], self.readings.get(node["node"], node["node"]))
        self._check_side(position)
        if position in self.erased:
            receipt.erased += 1
            return
        before, given, time = self.current.get(key) or Entry(key), node.get("attributes") or None, node.get("time")
        side, arrival = node.get("side") or side_in(self.ids[position]), max(self.now, before.time)
        hidden = (
            node.get("hidden") if before.hidden or time not in (None, FROM_THE_START) else node.get("hidden") or None
        )
        change = ChangeRow(0, key, arrival, given and to_json(given).decode(), hidden, side, self.imported)
        if time == FROM_THE_START or (time is None and given and before.attributes is None):
            hiding = change._replace(attributes=None)  # Only attributes are dated back.
            is_news = self._add(change._replace(time=FROM_THE_START, hidden=None), is_dated=True)
            is_news |= hiding.hidden not in (None, before.hidden) and self._add(hiding, is_dated=False)
        else:
            is_news = self._add(change if time is None else change._replace(time=time), is_dated=time is not None)
        receipt.accepted, receipt.duplicates = receipt.accepted + is_news, receipt.duplicates + (not is_news)

    def _check_side(self, position: int) -> None:
        name, side, key = self.ids[position], self.posted[position].get("side"), self.keys[position]
        if side and side_in(name) not in (None, side):
            raise InvalidError(f"node: {name!r} is not on the side of the {side}s")
        if key in self.known or not (namesake := self.known.get(self.namesakes[position])):
            return
        if not self.head.bipartite:
            raise InvalidError(f"node: this log's ids have no prefix for their side: write {namesake!r}")
        if not side:
            raise InvalidError(
                f"node: a bare id is a user's, and this one is only an item's: write {namesake!r} or {name!r}"
            )

    def _add(self, change: ChangeRow, *, is_dated: bool) -> bool:
        """Returns whether the change says anything new.

        One that does not is stored all the same, unless the log has its like. Otherwise undoing an import could take
        away what another sender has confirmed. A dated one may also come to matter, once a late one precedes it.
        """
        key, change = change.node, change._replace(offset=self.head.offset + 1)
        before = self.current.get(key) or Entry(key)
        if change.time >= before.time:
            then, after = before, before.after(change)
        else:
            then = Entry.of(key, (each for each in self._changes(key) if each.time <= change.time))
            after = Entry.of(key, [*self._changes(key), change])
        is_news = not then.offset or not _say_the_same(then, then.after(change))
        for earlier in [] if is_news else reversed(self._changes(key)):
            if (earlier.time == change.time or not is_dated) and _say_the_same(_as_entry(earlier), _as_entry(change)):
                self.confirmed += [] if earlier.imported in (None, self.imported) else [earlier.offset]
                return False
        self._check_limits(
            after, [name for name, value in from_json(change.attributes or "{}").items() if value is not None]
        )
        self.head.offset, self.current[key] = change.offset, after
        self.added[key].append(change)
        return is_news or is_dated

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
        if not (rows := sorted(row for own in self.added.values() for row in own)):
            return
        changed, id_of = {row.node for row in rows}, dict(zip(self.keys, self.ids, strict=True))
        new = [key for key in changed if key not in self.known]
        note_nodes(connection, new, [id_of[key] for key in new], [False] * len(new))
        insert_rows(connection, attribute_changes, rows)
        catalogue.store(connection, [self.current[key] for key in sorted(changed)], changed & self.stored.keys())
        self.vocabulary.save(self.vocabulary.known)
        change_head(connection, offset=head.offset, described=head.offset, bipartite=head.bipartite)
