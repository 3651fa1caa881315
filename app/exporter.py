"""Writes events, or a version's answers for all nodes, to Parquet or CSV."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
from sqlalchemy import Connection

from app.errors import InvalidError, UnavailableError
from app.events.times import iso
from app.export_files import EVENT_COLUMNS, FLAG, NUMBER, TEXT, TIME, check_target, write_table
from app.memory.state import NO_MODEL, ServingState
from app.serving.query_time import query_time
from app.serving.recommend import Recommender
from app.serving.waiting import WaitingLabels
from app.settings import Settings
from app.sql import listing, nodes, standing, versions, vocabulary
from app.sql.database import LONG, Database
from app.sql.head import read_head
from app.sql.long_reads import Show, read_whole
from model.events import DEFAULT_TASK, Array
from model.inference import DESTINATION, SOURCE

Table = tuple[dict[str, str], Iterator[tuple[Any, ...]]]  # the columns' names and types, and the rows

NODES_AT_ONCE = 1000


@dataclass(frozen=True)
class Export:
    what: Literal["events", "embeddings", "classes", "recommendations"]
    path: Path
    k: int
    exclude_seen: bool
    task: str | None
    force: bool
    version: str | None = None  # By default it is the one that is activated.


def export(settings: Settings, database: Database, wanted: Export, show: Show) -> dict[str, Any]:
    """Returns the number of `rows`, and for events any `other_tasks`, whose labels are not in the file."""
    if wanted.task is not None and wanted.what not in ("events", "classes"):
        raise InvalidError(f"--task is for events and classes, not for {wanted.what}")
    if wanted.version is not None and wanted.what == "events":
        raise InvalidError("--version is for a model's answers, not for events")
    check_target(wanted.path, force=wanted.force)
    if wanted.what != "events":
        with asyncio.Runner() as runner:
            table = _Answers(settings, database, runner, show).table(wanted)
            return {"rows": write_table(*table, wanted.path, settings.folder())}

    with database.read(LONG) as connection:
        task, others = _labels_to_export(connection, wanted.task)

    def write(connection: Connection, show: Show) -> int:
        return write_table(*_events(connection, task, show), wanted.path, settings.folder())

    return {"rows": read_whole(database, show, write)} | ({"task": task, "other_tasks": others} if others else {})


def _labels_to_export(connection: Connection, named: str | None) -> tuple[str, list[str]]:
    """The task whose labels go with the events, and the log's other tasks. With none named, it is the only one."""
    labelled = list(standing.count_by_task(connection)) if vocabulary.names_of(connection, "task") else [DEFAULT_TASK]
    if named is None:
        task = labelled[0] if len(labelled) == 1 else DEFAULT_TASK
    else:
        task = versions.expected(connection, read_head(connection).version).label_task(named) or DEFAULT_TASK
        if task not in labelled:
            raise InvalidError(f"--task: the log has no labels of {named!r}; `cpdg labels` lists the tasks that have")
    return task, [other for other in labelled if other != task]


def _events(connection: Connection, task: str, show: Show) -> Table:
    columns = dict.fromkeys(EVENT_COLUMNS, TEXT) | {"time": TIME, "known": TIME}
    if no_dst := read_head(connection).no_dst:
        del columns["dst"]
    if not listing.has_known_times(connection, task):
        del columns["known"]

    def rows() -> Iterator[tuple[Any, ...]]:
        for done, page in listing.event_pages(connection, task):
            show("exporting", done)
            for src, dst, time, *rest, known in page:
                if "known" in columns:
                    rest.append(None if known is None else iso(known))
                yield (src, iso(time), *rest) if no_dst else (src, dst, iso(time), *rest)

    return columns, rows()


class _Answers:
    """It rebuilds memory in this process, so that an export is of one moment and puts no load on Redis."""

    def __init__(self, settings: Settings, database: Database, runner: asyncio.Runner, show: Show) -> None:
        self.database, self.run, self.show = database, runner.run, show
        self.state = ServingState(settings.model_copy(update={"redis_url": None}), database)

    def table(self, wanted: Export) -> Table:
        if not (version := wanted.version or self.state.head.version):
            raise UnavailableError(NO_MODEL)
        with self.database.read() as connection:
            head = replace(self.state.head, version=versions.get(connection, version).version)
        model = self.run(self.state.maker.models.get(version))
        if wanted.what == "classes":  # Refuse before the long part.
            model.description.task(wanted.task)
        else:
            model.require_links()
        self.show("rebuilding node memory", 0)
        self.build = self.state.build = self.run(self.state.maker.make(head, epoch=0, in_order=True))
        self.graph, self.time = self.build.graph, query_time(self.build, None)
        if wanted.what == "classes":
            return self._classes(wanted.task)
        return self._embeddings() if wanted.what == "embeddings" else self._recommendations(wanted)

    def _nodes(self, *roles: int) -> Iterator[tuple[list[str], Array, Array]]:
        """The nodes that have had these roles, a few at a time: their ids, their keys, and a query time for each."""
        keys = self.graph.keys()
        keys = keys[np.isin(self.graph.roles(keys), roles)]
        for start in range(0, len(keys), NODES_AT_ONCE):
            self.show("exporting", start / len(keys))
            some = keys[start : start + NODES_AT_ONCE].tolist()
            with self.database.read() as connection:
                names = nodes.names(connection, some)
            if present := [key for key in some if key in names]:  # Others have been erased meanwhile.
                yield [names[key] for key in present], np.array(present), np.full(len(present), self.time)

    def _classes(self, name: str | None) -> Table:
        task = self.build.model.task(name)
        waiting = self.run(WaitingLabels(self.state.database).up_to(self.build, task, self.time))
        subjects = (SOURCE, SOURCE | DESTINATION) if task.learned_sources else (DESTINATION,)
        rows = (
            (node, task.classes[row.index(max(row))], *row, task.raises_alert(row))
            for names, keys, times in self._nodes(*subjects)
            for node, row in zip(names, self.graph.classify(keys, name, times, waiting).tolist(), strict=True)
        )
        return {"node": TEXT, "label": TEXT, **{f"p_{each}": NUMBER for each in task.classes}, "alert": FLAG}, rows

    def _embeddings(self) -> Table:
        size = self.graph.embed(np.zeros(1, np.int64)).shape[1]
        rows = (
            (node, *row)
            for names, keys, times in self._nodes(SOURCE, DESTINATION, SOURCE | DESTINATION)
            for node, row in zip(names, self.graph.embed(keys, times).tolist(), strict=True)
        )
        return {"node": TEXT, **{f"e{at}": "FLOAT" for at in range(size)}}, rows

    def _recommendations(self, wanted: Export) -> Table:
        recommend = partial(
            Recommender(self.state).recommend,
            k=wanted.k,
            exclude_seen=wanted.exclude_seen,
            allow=None,
            deny=(),
            at=self.time,
        )
        rows = (
            (source, rank, *item)
            for names, _, _ in self._nodes(SOURCE, SOURCE | DESTINATION)
            for source in names
            for rank, item in enumerate(self.run(recommend(source)).items, 1)
        )
        return {"src": TEXT, "rank": "INTEGER", "dst": TEXT, "score": NUMBER}, rows
