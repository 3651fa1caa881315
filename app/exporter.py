"""Writes events, or the serving model's answers for all nodes, to Parquet or CSV."""

import asyncio
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

import duckdb
import numpy as np
from pydantic_core import to_json

from app.errors import InvalidError, UnavailableError
from app.events.files.sheet import identifier, literal
from app.events.times import iso
from app.memory.active import NO_MODEL, Active
from app.serving.answers import answer, class_probabilities, embeddings, question_of
from app.serving.moments import query_time
from app.serving.recommend import Recommender
from app.settings import Settings
from app.sql import listing, nodes
from app.sql.database import Database

Kind = Literal["events", "embeddings", "classes", "recommendations"]
Show = Callable[[str, float], None]
Table = tuple[dict[str, str], Iterator[tuple[Any, ...]]]  # the columns' names and types, and the rows

TEXT, NUMBER = "VARCHAR", "DOUBLE"
FORMULA = r"^[=+\-@\t\r]"
NEGATIVE = r"-\d+(\.\d+)?"


def _events(database: Database, show: Show) -> Table:
    def rows() -> Iterator[tuple[Any, ...]]:
        with database.frozen() as connection:
            for done, page in listing.event_pages(connection):
                show("exporting", done)
                yield from ((src, dst, iso(time), *rest) for src, dst, time, *rest in page)

    return {
        "src": TEXT,
        "dst": TEXT,
        "time": "TIMESTAMPTZ",
        "id": TEXT,
        "features": TEXT,
        "label": TEXT,
        "field": TEXT,
    }, rows()


def _answers(settings: Settings, database: Database, kind: Kind, k: int, exclude_seen: bool, show: Show) -> Table:
    """From memory rebuilt in this process, so an export is of one moment and puts no load on Redis."""
    active, loop = Active(settings.model_copy(update={"redis_url": None}), database), asyncio.new_event_loop()
    if not active.head.version:
        raise UnavailableError(NO_MODEL)
    show("rebuilding node memory", 0)
    build = active.build = loop.run_until_complete(active.make_build(active.head.version, 0))
    predictor, table, time, recommender = build.predictor, build.table, query_time(build, None), Recommender(active)
    traces = table.traces[: len(table) + 1]
    wanted = np.flatnonzero(traces["count"] if kind == "embeddings" else traces["count_as"][:, 1])

    def rows() -> Iterator[tuple[Any, ...]]:
        for start in range(0, len(wanted), 1000):
            show("exporting", start / len(wanted))
            with database.read() as connection:
                keys = traces["key"][some := wanted[start : start + 1000]].tolist()
                names = list(map(nodes.names(connection, keys).get, keys))
            if kind == "recommendations":
                for source in filter(None, names):
                    found = loop.run_until_complete(
                        recommender.recommend(source, k, exclude_seen=exclude_seen, allow=None, deny=(), at=time)
                    )
                    yield from ((source, rank, *item) for rank, item in enumerate(found.items, 1))
                continue
            reader = embeddings if kind == "embeddings" else class_probabilities
            values = answer(reader, predictor, table, some[:, None], np.full(len(some), time))
            for name, row in zip(names, values.tolist(), strict=True):
                if name:
                    yield (name, *row) if kind == "embeddings" else (name, classes[row.index(max(row))], *row)
        loop.close()

    if kind == "recommendations":
        return {"src": TEXT, "rank": "INTEGER", "dst": TEXT, "score": NUMBER}, rows()
    if kind == "embeddings":
        return {"node": TEXT, **{f"e{at}": "FLOAT" for at in range(predictor.embedding_size)}}, rows()
    classes = question_of(predictor).classes
    return {"node": TEXT, "label": TEXT, **{f"p_{name}": NUMBER for name in classes}}, rows()


def export(
    settings: Settings, database: Database, kind: Kind, path: Path, k: int, exclude_seen: bool, show: Show
) -> int:
    """Returns the number of rows. In CSV, text that a spreadsheet would run gets a leading apostrophe."""
    parquet = path.suffix.lower() == ".parquet"
    if not parquet and not path.name.lower().endswith((".csv", ".csv.gz")):
        raise InvalidError(f"{path}: the name must end in .parquet, .csv or .csv.gz")
    if not path.parent.is_dir():
        raise InvalidError(f"{path.parent}: there is no such folder")
    columns, rows = (
        _events(database, show) if kind == "events" else _answers(settings, database, kind, k, exclude_seen, show)
    )
    with (
        TemporaryDirectory(prefix=".cpdg-", dir=path.parent) as scratch,
        duckdb.connect(f"{scratch}/rows.duckdb") as duck,
    ):
        keys, spool, draft = (
            [f"c{at}" for at in range(len(columns))],
            Path(scratch, "rows.json"),
            Path(scratch, f"draft{path.suffix}"),
        )
        with spool.open("wb") as file:
            file.writelines(to_json(dict(zip(keys, row, strict=True))) + b"\n" for row in rows)
        shown = []
        for key, (name, type_name) in zip(keys, columns.items(), strict=True):
            risky = f"regexp_matches({key}, {literal(FORMULA)}) AND NOT regexp_full_match({key}, {literal(NEGATIVE)})"
            value = f"CASE WHEN {risky} THEN '''' || {key} ELSE {key} END" if type_name == TEXT and not parquet else key
            shown.append(f"{value} AS {identifier(name)}")
        source = (
            f"read_json({literal(spool)}, format='newline_delimited', "
            f"columns={dict(zip(keys, columns.values(), strict=True))})"
        )
        duck.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
        ((count,),) = duck.execute(
            f"COPY (SELECT {', '.join(shown)} FROM {source}) TO {literal(draft)} (FORMAT "
            f"{'parquet' if parquet else 'csv'})"
        ).fetchall()
        draft.replace(path)
    return int(count)
