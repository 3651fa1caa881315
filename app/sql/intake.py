"""Reads arriving events and labels by the log's own spellings and the serving version's features."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from sqlalchemy import Connection

from app.errors import InvalidError
from app.events.expected import Expected
from app.events.schema import Event, full_ends
from app.events.values import Role, near_miss, readings, required
from app.sql import versions
from app.sql.head import Head
from app.sql.spelling import stored_as_written
from app.sql.vocabulary import Vocabulary, Word, words_in

EVENT_ROLES: tuple[Role, ...] = ("src", "dst", "id", "label", "field")
LABEL_ROLES: tuple[Role, ...] = ("node", "event", "label")


class Intake:
    """Made for the rows of one transaction, so that the database is asked once about all their values."""

    def __init__(
        self, connection: Connection, head: Head, rows: Sequence[Mapping[str, Any]], roles: tuple[Role, ...]
    ) -> None:
        self.connection, self.head = connection, head
        stored = partial(stored_as_written, connection, head.bipartite)
        given = set().union(*rows)
        written = {role: {row.get(role) for row in rows} - {None} for role in roles if role in given}
        self.changes = {role: found for role in written if (found := readings(role, written[role], stored))}  # type: ignore[arg-type]
        self.names = set().union(*(features for row in rows if (features := row.get("features"))))
        words: set[Word] = {("features", name) for name in self.names}
        for kind in ("label", "field"):
            read = (self.changes.get(kind, {}).get(text, text) for text in written.get(kind, ()))  # type: ignore[arg-type]
            words |= {(kind, name) for name in read if isinstance(name, str)}
        self.vocabulary = Vocabulary(connection, words)
        self.has_new_words = not words <= self.vocabulary.known

    @cached_property
    def expected(self) -> Expected:
        expected = versions.expected(self.connection, self.head.version)
        return replace(expected, categories=[name for kind, name in self.vocabulary.stored if kind == "category"])

    def values(self, row: Mapping[str, Any], optional: Iterable[Role]) -> Any:
        """The row with its ids and class as they are read. Raises InvalidError."""
        for role, changes in self.changes.items():
            if (text := row.get(role)) in changes:
                absent = changes[text] is None and role in optional
                row = {**row, role: None if absent else required(role, text, changes[text])}
        return row

    def event(self, written: Event) -> Event:
        """The event as it is stored, with full ids. One with no destination is a self-loop. Raises InvalidError."""
        event: Event = self.values(written, ("label", "field")) if self.changes else written
        dst = event.get("dst")
        if (dst is None) != self.head.no_dst:
            check_destination(dst, self.head)
        event = event.copy()
        event["src"], event["dst"] = full_ends(event, self.head.bipartite)
        if features := event.get("features"):
            event["features"] = self.expected.read(features)
        if self.has_new_words:
            self.admit(words_in(event.get("label"), event.get("field"), features))
        return event

    def admit(self, words: list[Word]) -> None:
        """Refuse a near miss of a known word. Two features that come together, such as x and X, are both meant."""
        if self.vocabulary.known.issuperset(words):
            return
        for word in words:
            classes: list[Word] = [("label", name) for name in self.expected.classes]
            known = self.vocabulary.mistaken_for(word, classes)
            if known is not None and (word[0], known) not in words:
                raise InvalidError(f"{word[0]}: {near_miss(word[1], known)}")
        self.vocabulary.known.update(words)


def check_destination(dst: str | None, head: Head) -> None:
    if dst is None and not head.no_dst:
        raise InvalidError("dst: Field required, unless the log was imported with --no-dst")
    if dst is not None and head.no_dst:
        raise InvalidError("dst: this log was imported with --no-dst, so leave it out or send it as a feature")
