"""A checked file's rows as events."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from pydantic import TypeAdapter, ValidationError

from app.errors import InvalidError
from app.events.expected import commonest_features
from app.events.files.options import Options
from app.events.files.reader import Rows, open_rows
from app.events.schema import Event, Features, one_line
from app.events.spool import Spool
from app.events.values import loosely, near_miss
from model.events import Dataset, Labels
from model.ids import IdSpace
from model.rows import to_dataset

FEATURES: TypeAdapter[Any] = TypeAdapter(Features)
CHUNK = 50_000


def event_chunks(rows: Rows, size: int, start: int = 0, shift: int = 0) -> Iterator[list[Event]]:
    for chunk in rows.read(size, start):
        for row in chunk:
            row["time"] += shift
            if row.get("features"):
                try:
                    row["features"] = FEATURES.validate_json(row["features"])
                except ValidationError as error:
                    raise InvalidError(
                        f"{rows.path}: the features {row['features'][:60]}: {one_line(error.errors())}"
                    ) from None
        yield cast(list[Event], chunk)


def refuse_near_misses(rows: Rows) -> None:
    """Refuse two classes in one file that differ only in spelling. The commoner spelling counts as the known one."""
    known: dict[str, str] = {}
    for name in rows.distinct("label"):
        if (first := known.setdefault(loosely(name), name)) != name:
            raise InvalidError(f"{rows.path}: label: {near_miss(name, first)}")


def read_file(path: Path, options: Options) -> tuple[Dataset, dict[str, Any]]:
    """A whole file in memory, with its summary."""
    with open_rows(path, options, any_time=True) as rows:
        rows.require_usable()
        bipartite, summary = rows.is_bipartite(None), rows.summary()
        refuse_near_misses(rows)
        spool, labels = Spool(rows.count), []
        for chunk in event_chunks(rows, CHUNK):
            part = to_dataset(chunk, IdSpace(bipartite), commonest_features(event.get("features") for event in chunk))
            labels.append(replace(part.labels, event=part.labels.event + spool.count))
            spool.add(part.events)
    categories = frozenset(name for name, kind in rows.feature_types.items() if kind == "text")
    events = replace(spool.events(), categories=categories)
    return Dataset(events, Labels.join(labels), bipartite), summary | {"bipartite": bipartite}
