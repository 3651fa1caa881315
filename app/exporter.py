"""Writes events, or the serving model's answers for all nodes, to Parquet or CSV."""

import asyncio
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import numpy as np
from sqlalchemy import Connection

from app.errors import UnavailableError
from app.events.times import iso
from app.export_files import EVENT_COLUMNS, NUMBER, TEXT, check_target, write_table
from app.memory.active import NO_MODEL, Active
from app.serving.answers import answer, class_probabilities, embeddings, question_of
from app.serving.moments import query_time
from app.serving.queries import counts_waiting_labels
from app.serving.recommend import Recommender
from app.serving.roles import require_links
from app.serving.waiting import WaitingLabels
from app.settings import Settings
from app.sql import listing, nodes
from app.sql.database import Database
from app.sql.head import read_head
from app.sql.long_reads import Show, read_whole
from model.events import NOTHING, Events
from model.labels.known import apply_log

Kind = Literal["events", "embeddings", "classes", "recommendations"]
Table = tuple[dict[str, str], Iterator[tuple[Any, ...]]]  # the columns' names and types, and the rows


def _events(connection: Connection, show: Show) -> Table:
    columns = dict.fromkeys(EVENT_COLUMNS, TEXT) | {"time": "TIMESTAMPTZ"}
    if no_dst := read_head(connection).no_dst:
        del columns["dst"]

    def rows() -> Iterator[tuple[Any, ...]]:
        for done, page in listing.event_pages(connection):
            show("exporting", done)
            for src, dst, time, *rest in page:
                yield (src, iso(time), *rest) if no_dst else (src, dst, iso(time), *rest)

    return columns, rows()


def _answers(settings: Settings, database: Database, kind: Kind, k: int, exclude_seen: bool, show: Show) -> Table:
    """From memory rebuilt in this process, so an export is of one moment and puts no load on Redis."""
    active, loop = Active(settings.model_copy(update={"redis_url": None}), database), asyncio.new_event_loop()
    if not active.head.version:
        raise UnavailableError(NO_MODEL)
    show("rebuilding node memory", 0)
    build = active.build = loop.run_until_complete(active.make_build(active.head.version, 0, in_order=True))
    predictor, table, time, recommender = build.predictor, build.table, query_time(build, None), Recommender(active)
    traces = table.traces[: len(table) + 1]
    seen, sources = traces["count"] > 0, traces["count_as"][:, 1] > 0
    if kind == "classes":
        question = question_of(predictor)
        wanted = np.flatnonzero(sources if question.learned_sources else seen & ~sources)
        if counts_waiting_labels(build) and (due := loop.run_until_complete(WaitingLabels(active).due(build, time))):
            apply_log(predictor, table, Events(NOTHING, NOTHING, NOTHING), due)
    else:
        require_links(predictor)
        wanted = np.flatnonzero(seen if kind == "embeddings" else sources)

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
    settings: Settings, database: Database, kind: Kind, path: Path, k: int, exclude_seen: bool, force: bool, show: Show
) -> int:
    """Returns the number of rows."""
    check_target(path, force=force)
    if kind == "events":
        return read_whole(
            database, show, lambda connection, show: write_table(*_events(connection, show), path, settings.folder())
        )
    return write_table(*_answers(settings, database, kind, k, exclude_seen, show), path, settings.folder())
