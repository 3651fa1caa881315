"""The classes, feature names and fields that the log holds, by which a mistyped one is caught."""

from collections.abc import Collection, Iterable
from typing import Literal

from pydantic_core import from_json, to_json
from sqlalchemy import ColumnElement, Connection, delete, func, insert, select

from app.events.values import loosely
from app.sql.nodes import rows_among
from app.sql.standing import STANDS, UNCORRECTED
from app.sql.tables import events, held_labels, labels, vocabulary

Kind = Literal["label", "features", "field", "category"]  # A category is a feature that a file gave as text.
Word = tuple[Kind, str]

WORDS = select(vocabulary)


class Vocabulary:
    """The stored words that resemble some arriving ones. New words join at once, and are stored by `save`."""

    def __init__(self, connection: Connection, arriving: Collection[Word]) -> None:
        self.connection, self.arriving = connection, set(arriving)
        rows = rows_among(connection, WORDS, vocabulary.c.loose, {loosely(name) for _, name in arriving})
        self.stored: set[Word] = {(row.kind, row.name) for row in rows}
        self.known = set(self.stored)
        self._in_use: dict[Word, bool] = {}

    def mistaken_for(self, word: Word, others: Iterable[Word] = ()) -> str | None:
        """The known name that a new word nearly equals. `others` count as known."""
        if word in self.known or word in (others := set(others)):
            return None
        kind, loose = word[0], loosely(word[1])
        for other in sorted(other for other in self.known | others if other[0] == kind and loosely(other[1]) == loose):
            if other in others or other not in self.stored or self._stands(other):
                return other[1]
        return None

    def _stands(self, word: Word) -> bool:
        """A class that was corrected wherever it stood does not hold its spelling against the right one."""
        if word not in self._in_use:
            self._in_use[word] = word[0] != "label" or _class_stands(self.connection, word[1])
        return self._in_use[word]

    def save(self, used: Collection[Word]) -> None:
        if new := set(used) - self.stored:
            rows = [{"kind": kind, "name": name, "loose": loosely(name)} for kind, name in new]
            self.connection.execute(insert(vocabulary), rows)
            self.stored |= new


def stored_among(connection: Connection, kind: Kind, names: Collection[str]) -> set[str]:
    query = select(vocabulary.c.name).where(vocabulary.c.kind == kind)
    return {row.name for row in rows_among(connection, query, vocabulary.c.name, names)}


def categories(connection: Connection) -> frozenset[str]:
    return frozenset(connection.scalars(select(vocabulary.c.name).where(vocabulary.c.kind == "category")))


def note_types(connection: Connection, types: dict[str, str]) -> None:
    """Record which of a file's features are text, so that training does not take postcodes for amounts."""
    connection.execute(delete(vocabulary).where(vocabulary.c.kind == "category", vocabulary.c.name.in_(types)))
    Vocabulary(connection, []).save([("category", name) for name, kind in types.items() if kind == "text"])


def _any(connection: Connection, *conditions: ColumnElement[bool]) -> bool:
    return any(connection.scalar(select(select(1).where(condition).exists())) for condition in conditions)


def _class_stands(connection: Connection, name: str) -> bool:
    return _any(connection, (labels.c.value == name) & STANDS, (events.c.label == name) & UNCORRECTED)


def words_of(connection: Connection, of_events: ColumnElement[bool], of_labels: ColumnElement[bool]) -> set[Word]:
    words: set[Word] = {("label", name) for name in connection.scalars(select(labels.c.value).where(of_labels))}
    query = select(events.c.label, events.c.field, events.c.features).where(of_events)
    for label, field, features in connection.execute(query, execution_options={"yield_per": 10_000}):
        words.update(words_in(label, field, features and from_json(features)))
    return words


def words_in(label: str | None, field: str | None, features: Iterable[str] | None) -> list[Word]:
    named: list[tuple[Kind, str | None]] = [("label", label), ("field", field)]
    named += [("features", name) for name in features or ()]
    return [(kind, name) for kind, name in named if name is not None]


def forget_unused(connection: Connection, words: Iterable[Word]) -> None:
    for kind, name in words:
        if kind == "features":  # LIKE would ignore case on SQLite.
            uses = [func.replace(events.c.features, f"{to_json(name).decode()}:", "") != events.c.features]
        elif kind == "field":
            uses = [events.c.field == name]
        else:
            uses = [labels.c.value == name, held_labels.c.value == name, events.c.label == name]
        if not _any(connection, *uses):
            kinds = [kind, "category"] if kind == "features" else [kind]
            connection.execute(delete(vocabulary).where(vocabulary.c.kind.in_(kinds), vocabulary.c.name == name))
