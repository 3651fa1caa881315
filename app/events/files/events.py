"""A checked file's rows as events."""

from collections.abc import Iterator
from typing import Any, cast

from pydantic import TypeAdapter, ValidationError

from app.errors import InvalidError
from app.events.files.reader import Rows
from app.events.schema import Event, Features, one_line
from app.events.values import loosely, near_miss

FEATURES: TypeAdapter[Any] = TypeAdapter(Features)
CHUNK = 50_000


def event_chunks(rows: Rows, size: int, start: int = 0, shift: int = 0) -> Iterator[list[Event]]:
    for chunk in rows.read(size, start):
        for row in chunk:
            row["time"] += shift
            if row.pop("known", None) is not None:  # Its label is one of the `late_labels`.
                del row["label"]
            if row.get("features"):
                try:
                    row["features"] = FEATURES.validate_json(row["features"])
                except ValidationError as error:
                    raise InvalidError(
                        f"{rows.path}: the features {row['features'][:60]}: {one_line(error.errors())}"
                    ) from None
        yield cast(list[Event], chunk)


def refuse_near_misses(*files: Rows) -> None:
    """Refuse two classes that differ only in spelling. The first and commoner spelling counts as the known one."""
    known: dict[str, str] = {}
    for rows in files:
        for name in rows.distinct("label"):
            if (first := known.setdefault(loosely(name), name)) != name:
                raise InvalidError(f"{rows.path}: label: {near_miss(name, first)}")
