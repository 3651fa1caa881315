"""The classes, tasks, tags and feature names that the log holds, by which a mistyped one is caught."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from pydantic_core import from_json, to_json
from sqlalchemy import ColumnElement, Connection, delete, func, insert, select

from app.events.schema import TEXT_KEYS
from app.events.values import loosely
from app.sql.nodes import rows_among
from app.sql.standing import IS_CURRENT, UNCORRECTED
from app.sql.tables import attribute_changes, events, held_labels, labels, vocabulary

Kind = str  # one of an event's TEXT_KEYS, "features", or "category" for a feature that a file gave as text
# It may also be "attribute", or "text" for an attribute that was declared to be free text.
Word = tuple[Kind, str]

SIDES = ("src", "dst")  # the kinds of word that name the two sides
WORDS = select(vocabulary)
AS_JSON = {"features": events.c.features, "attribute": attribute_changes.c.attributes}
TYPE_NOTES = {"features": "category", "attribute": "text"}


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


def names_of(connection: Connection, kind: Kind) -> frozenset[str]:
    return frozenset(connection.scalars(select(vocabulary.c.name).where(vocabulary.c.kind == kind)))


def note_types(connection: Connection, types: dict[str, str]) -> None:
    """Record which of a file's features are text, so that training does not take postcodes for amounts."""
    connection.execute(delete(vocabulary).where(vocabulary.c.kind == "category", vocabulary.c.name.in_(types)))
    Vocabulary(connection, []).save([("category", name) for name, kind in types.items() if kind == "text"])


def note_texts(connection: Connection, names: Collection[str]) -> None:
    """Record which of a catalogue's attributes are free text."""
    words = [("text", name) for name in names]
    Vocabulary(connection, words).save(words)


def note_sides(connection: Connection, sides: tuple[str, str]) -> None:
    """Record what a file calls a source and a destination, for the reasons that /classify gives."""
    if any(sides):
        connection.execute(delete(vocabulary).where(vocabulary.c.kind.in_(SIDES)))
        Vocabulary(connection, []).save([word for word in zip(SIDES, sides, strict=True) if all(word)])


def sides(connection: Connection) -> tuple[str, str]:
    source, destination = (min(names_of(connection, kind), default="") for kind in SIDES)
    return source, destination


def _any(connection: Connection, *conditions: ColumnElement[bool]) -> bool:
    return any(connection.scalar(select(select(1).where(condition).exists())) for condition in conditions)


def _class_stands(connection: Connection, name: str) -> bool:
    return _any(connection, (labels.c.value == name) & IS_CURRENT, (events.c.label == name) & UNCORRECTED)


def words_of(connection: Connection, event_filter: ColumnElement[bool], label_filter: ColumnElement[bool]) -> set[Word]:
    """The words in the events and the labels that meet these conditions."""
    words: set[Word] = set()
    for label in connection.execute(
        select(labels.c.value.label("label"), labels.c.task).where(label_filter).distinct()
    ):
        words.update(words_in(label._asdict()))
    query = select(events.c.features, *(events.c[key] for key in TEXT_KEYS)).where(event_filter)
    for event in connection.execute(query, execution_options={"yield_per": 10_000}):
        words.update(words_in(event._asdict() | {"features": from_json(event.features or "null")}))
    return words


def words_in(row: Mapping[str, Any]) -> list[Word]:
    """The words in an event or a label."""
    texts = [(key, text) for key in TEXT_KEYS if (text := row.get(key)) is not None]
    return texts + [("features", name) for name in row.get("features") or ()]


def unused(connection: Connection, words: Iterable[Word], after: int = 0) -> list[Word]:
    """Those of these words that stand nowhere in the log after an offset."""

    def uses(kind: Kind, name: str) -> list[ColumnElement[bool]]:
        if kind in AS_JSON:  # LIKE would ignore case on SQLite.
            text = AS_JSON[kind]
            return [(func.replace(text, f"{to_json(name).decode()}:", "") != text) & (text.table.c.offset > after)]
        of_labels = {"label": "value", "task": "task"}.get(kind)
        columns = [*(table.c[of_labels] for table in (labels, held_labels) if of_labels), events.c[kind]]
        return [(column == name) & (column.table.c.offset > after) for column in columns]

    return [word for word in words if not _any(connection, *uses(*word))]


def forget_unused(connection: Connection, words: Iterable[Word], after: int = 0) -> None:
    for kind, name in unused(connection, words, after):
        kinds = [kind, TYPE_NOTES.get(kind, kind)]
        connection.execute(delete(vocabulary).where(vocabulary.c.kind.in_(kinds), vocabulary.c.name == name))
