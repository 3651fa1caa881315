"""Writes events, or a version's answers for all nodes, to Parquet or CSV."""

import asyncio
from collections.abc import Callable, Coroutine, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
from sqlalchemy import Connection

from app.base_fits import refit_if_outdated
from app.catalogue.conditions import read_max_per, read_where
from app.errors import InvalidError, UnavailableError
from app.events.times import iso
from app.export_files import EVENT_COLUMNS, FLAG, NUMBER, TEXT, TIME, check_target, write_table
from app.memory.state import NO_MODEL, ServingState
from app.serving.lists import ListQuery, Page
from app.serving.query_time import query_time
from app.serving.recommend import Recommendation, Recommender
from app.serving.similar import SimilarLists
from app.serving.trends import Trend
from app.serving.waiting import WaitingLabels
from app.settings import Settings
from app.sql import listing, nodes, standing, versions, vocabulary
from app.sql.database import LONG, Database
from app.sql.head import read_head
from app.sql.long_reads import Show, read_whole
from model.attributes import FROM_THE_START
from model.events import DEFAULT_TASK, Array
from model.inference import DESTINATION, NEVER_SEEN, SOURCE

Table = tuple[dict[str, str], Iterator[tuple[Any, ...]]]  # the columns' names and types, and the rows

NODES_AT_ONCE = 1000


@dataclass(frozen=True)
class Lists:
    """The options for recommendations and similar items, as the command takes them."""

    k: int = 10
    offset: int = 0
    where: str | None = None
    max_per: list[str] = field(default_factory=list)
    kind: str | None = None
    exclude_seen: bool = False

    def query(self) -> ListQuery:
        return ListQuery(self.k, self.offset, where=read_where(self.where) or {}, max_per=read_max_per(self.max_per))


@dataclass(frozen=True)
class Export:
    what: Literal["events", "nodes", "embeddings", "classes", "recommendations", "similar"]
    path: Path
    lists: Lists
    task: str | None
    force: bool
    version: str | None = None  # By default it is the one that is activated.


def export(settings: Settings, database: Database, wanted: Export, show: Show) -> dict[str, Any]:
    """Returns the number of `rows`, and for events any `other_tasks`, whose labels are not in the file."""
    if wanted.task is not None and wanted.what not in ("events", "classes"):
        raise InvalidError(f"--task is for events and classes, not for {wanted.what}")
    if wanted.version is not None and wanted.what in ("events", "nodes"):
        raise InvalidError(f"--version is for a model's answers, not for {wanted.what}")
    query = wanted.lists.query()
    if wanted.what not in ("recommendations", "similar") and (query.where or query.max_per or query.offset):
        raise InvalidError(
            f"--where, --max-per and --offset are for recommendations and similar, not for {wanted.what}"
        )
    if wanted.lists.kind is not None and wanted.what != "recommendations":
        raise InvalidError(f"--kind is for recommendations, not for {wanted.what}")
    check_target(wanted.path, force=wanted.force)
    if wanted.what == "nodes":
        return {"rows": read_whole(database, show, partial(_write_nodes, wanted.path, settings.folder()))}
    if wanted.what != "events":
        if not wanted.version:
            refit_if_outdated(settings, database)
        with asyncio.Runner() as runner:
            table = _Answers(settings, database, runner, show).table(wanted)
            return {"rows": write_table(*table, wanted.path, settings.folder())}

    with database.read(LONG) as connection:
        task, others = _labels_to_export(connection, wanted.task)

    def write(connection: Connection, show: Show) -> int:
        return write_table(*_events(connection, task, show), wanted.path, settings.folder())

    return {"rows": read_whole(database, show, write)} | ({"task": task, "other_tasks": others} if others else {})


def _write_nodes(path: Path, home: Path, connection: Connection, show: Show) -> int:
    """Every change, so that an import gives the same history. A first one that holds from the start has no time."""

    def rows() -> Iterator[tuple[Any, ...]]:
        for done, page in listing.attribute_pages(connection):
            show("exporting", done)
            yield from ((node, None if time == FROM_THE_START else iso(time), *rest) for node, time, *rest in page)

    return write_table(
        {"node": TEXT, "time": TIME, "attributes": TEXT, "hidden": FLAG, "side": TEXT}, rows(), path, home
    )


def _labels_to_export(connection: Connection, named: str | None) -> tuple[str, list[str]]:
    """The task whose labels go with the events, and the log's other tasks. With none named, it is the only one."""
    labelled = list(standing.count_by_task(connection)) if vocabulary.names_of(connection, "task") else [DEFAULT_TASK]
    if named is None:
        task = labelled[0] if len(labelled) == 1 else DEFAULT_TASK
    else:
        task = versions.expected(connection, read_head(connection).trained_version).label_task(named) or DEFAULT_TASK
        if task not in labelled:
            raise InvalidError(f"--task: the log has no labels of {named!r}; `cpdg labels` lists the tasks that have")
    return task, [other for other in labelled if other != task]


def _events(connection: Connection, task: str, show: Show) -> Table:
    columns = dict.fromkeys(EVENT_COLUMNS, TEXT) | {"time": TIME, "known": TIME}
    if no_dst := read_head(connection).no_dst:
        del columns["dst"]
    if not listing.has_known_times(connection, task):
        del columns["known"]
    if not vocabulary.names_of(connection, "kind"):
        del columns["kind"]

    def rows() -> Iterator[tuple[Any, ...]]:
        for done, page in listing.event_pages(connection, task):
            show("exporting", done)
            for src, dst, time, *rest, kind, known in page:
                if "kind" in columns:
                    rest.append(kind)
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
            model.description.kinds.mask(wanted.lists.kind)
        self.show("rebuilding node memory", 0)
        self.build = self.state.build = self.run(self.state.maker.make(head, epoch=0, in_order=True))
        self.graph, self.time = self.build.graph, query_time(self.build, None)
        if wanted.what == "classes":
            return self._classes(wanted.task)
        if wanted.what == "embeddings":
            return self._embeddings()
        query = replace(wanted.lists.query(), time=self.time)
        return self._similar(query) if wanted.what == "similar" else self._recommendations(wanted.lists, query)

    def _nodes(self, *roles: int) -> Iterator[tuple[list[str], Array, Array]]:
        """The nodes that have had these roles, a few at a time: their ids, their keys, and a query time for each."""
        keys = self.graph.keys()
        keys = keys[np.isin(self.graph.roles(keys), roles)]
        if NEVER_SEEN in roles:
            described = self.build.catalogue.index.rows.keys()[1:]
            is_new_item = (self.graph.roles(described) == NEVER_SEEN) & self.graph.can_be_offered(described, self.time)
            keys = np.append(keys, described[is_new_item])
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

    def _recommendations(self, lists: Lists, query: ListQuery) -> Table:
        recommender = Recommender(self.state)

        async def page_for(source: str) -> Page:
            wanted = Recommendation(source, kind=lists.kind, exclude_seen=lists.exclude_seen)
            return (await recommender.recommend(wanted, query)).page

        return {"src": TEXT, "rank": "INTEGER", "dst": TEXT, "score": NUMBER}, self._lists(page_for, query, SOURCE)

    def _similar(self, query: ListQuery) -> Table:
        page_for = partial(
            SimilarLists(self.state, Trend(self.state, "src"), Trend(self.state, "dst")).page, query=query
        )
        rows = self._lists(page_for, query, DESTINATION, NEVER_SEEN)
        return {"node": TEXT, "rank": "INTEGER", "similar": TEXT, "score": NUMBER}, rows

    def _lists(
        self, page_for: Callable[[str], Coroutine[Any, Any, Page]], query: ListQuery, *roles: int
    ) -> Iterator[tuple[Any, ...]]:
        for names, _, _ in self._nodes(*roles, SOURCE | DESTINATION):
            for name in names:
                for rank, item in enumerate(self.run(page_for(name)).items, 1 + query.offset):
                    yield name, rank, item.id, item.score
