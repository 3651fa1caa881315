"""Reads arriving events and labels by the log's own spellings and the serving version's features."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from sqlalchemy import Connection

from app import limits
from app.errors import InvalidError
from app.events.expected import Expected
from app.events.schema import TEXT_KEYS, Event
from app.events.values import Role, near_miss, readings, required
from app.sql import versions
from app.sql.head import Head
from app.sql.spelling import stored_as_written
from app.sql.vocabulary import Vocabulary, Word, names_of, words_in
from model.events import DEFAULT_TASK, TAGS

EVENT_ROLES = ("src", "dst", "id", "label", *TAGS)
LABEL_ROLES = ("node", "event", "label")


class Intake:
    """One is made for the rows of a transaction, so that the database is asked once about all their values."""

    def __init__(
        self, connection: Connection, head: Head, rows: Sequence[Mapping[str, Any]], roles: tuple[Role, ...]
    ) -> None:
        self.connection, self.head, self.ids = connection, head, head.ids
        given, stored = set().union(*rows), partial(stored_as_written, connection, self.ids)
        written: dict[Role, set[Any]] = {
            role: {row.get(role) for row in rows} - {None} for role in (*roles, "task") if role in given
        }
        # By role, the reading of each text that does not simply mean itself.
        self.changes = {role: found for role in roles if (found := readings(role, written.get(role, ()), stored))}

        words: set[Word] = set()
        if "features" in given:
            words = {("features", name) for name in set().union(*(row.get("features") or () for row in rows))}
        for key in written.keys() & set(TEXT_KEYS):
            read = (self.changes.get(key, {}).get(text, text) for text in written[key])
            words |= {(key, name) for name in read if isinstance(name, str)}
        if written.get("label"):  # A label may be stored under a task that it does not name.
            words |= {("task", task) for task in self._expected.label_sources - {DEFAULT_TASK}}
        self.vocabulary = Vocabulary(connection, words)
        self.has_new_words = not words <= self.vocabulary.known

    @cached_property
    def _expected(self) -> Expected:
        return versions.expected(self.connection, self.head.trained_version)

    @cached_property
    def expected(self) -> Expected:
        return replace(self._expected, categories=[name for kind, name in self.vocabulary.stored if kind == "category"])

    def values(self, row: Mapping[str, Any], optional: Iterable[Role]) -> Any:
        """The row with its ids and class as they are read. Raises InvalidError."""
        for role, changes in self.changes.items():
            if (text := row.get(role)) in changes:
                absent = changes[text] is None and role in optional
                row = {**row, role: None if absent else required(role, text, changes[text])}
        return row

    def event(self, written: Event) -> Event:
        """The event as it is stored, with full ids. One with no destination is a self-loop. Raises InvalidError."""
        event: Event = (self.values(written, TEXT_KEYS) if self.changes else written).copy()
        if (event.get("dst") is None) != self.head.no_dst:
            check_destination(event.get("dst"), self.head)
        event["src"], event["dst"] = self.ids.ends(event)
        if features := event.get("features"):
            event["features"] = self.expected.read(features)
        if event.get("label") is not None:
            event["task"] = self.expected.label_task(event.get("task"))
        elif "task" in event:
            del event["task"]
        if self.has_new_words:
            self.admit(words_in(event))
        return event

    def admit(self, words: list[Word]) -> None:
        """Refuse a near miss of a known word. Two features that come together, such as x and X, are both meant."""
        if self.vocabulary.known.issuperset(words):
            return
        served = [("label", name) for name in self.expected.classes]
        served += [("task", name) for name in (*self.expected.tasks, DEFAULT_TASK)]
        for kind, name in words:
            if kind == "kind" and (kind, name) not in self.vocabulary.known:
                self._check_room_for(name)
            known = self.vocabulary.mistaken_for((kind, name), served)
            if known is not None and (kind, known) not in words:
                raise InvalidError(f"{kind}: {near_miss(name, known)}")
        self.vocabulary.known.update(words)

    def _check_room_for(self, new_kind: str) -> None:
        arriving = {name for kind, name in self.vocabulary.known if kind == "kind"}
        if len(arriving | names_of(self.connection, "kind")) >= limits.KINDS:
            raise InvalidError(
                f"kind: a log may have {limits.KINDS}, and {new_kind!r} is one more. Send it as a feature"
            )

    def unknown_tasks(self, tasks: set[str | None]) -> set[str]:
        """Those of these tasks whose labels the serving version does not learn from."""
        named = set(filter(None, tasks))
        return named - self.expected.label_sources if named and self.head.trained_version else set()


def check_destination(dst: str | None, head: Head) -> None:
    if dst is None and not head.no_dst:
        raise InvalidError("dst: Field required, unless the log was imported with --no-dst")
    if dst is not None and head.no_dst:
        raise InvalidError("dst: this log was imported with --no-dst, so leave it out or send it as a feature")
