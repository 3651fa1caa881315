"""Answers concurrent queries with one read of the store and one forward pass."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from app import limits
from app.errors import ServiceError
from app.events.schema import ITEM, USER, full_id
from app.events.times import iso
from app.memory.active import Active
from app.memory.builds import Build
from app.serving.answers import Reader, answer
from app.serving.coalescer import Coalescer
from app.serving.moments import query_time
from app.telemetry import COLD_NODES, QUERIED_NODES
from model.events import Array, node_keys

NODES_A_BATCH = 2000


class Query(NamedTuple):
    reader: Reader
    ids: list[str]  # row after row, each a source and then its candidates
    width: int
    time: int | None


class Answer(NamedTuple):
    values: list[list[float]]
    build: Build
    time: str
    cold: list[str]


class Queries:
    def __init__(self, active: Active) -> None:
        self.active = active
        self.batches = Coalescer(self._answer, NODES_A_BATCH, limits.ROWS_WAITING)

    async def ask(self, reader: Reader, ids: list[str], width: int, time: int | None) -> Answer:
        return await self.batches.submit(Query(reader, ids, width, time), len(ids))

    async def _answer(self, queries: list[Query]) -> list[Answer | Exception]:
        bipartite = self.active.head.bipartite
        keys = node_keys(
            full_id(name, ITEM if at % query.width else USER, bipartite)
            for query in queries
            for at, name in enumerate(query.ids)
        )
        async with self.active.holding(keys) as build:
            rows = self.active.rows(build, keys)
            return _answer_all(build, queries, rows.tolist(), (build.table.traces["count"][rows] == 0).tolist())


def _answer_all(build: Build, queries: list[Query], rows: list[int], cold: list[bool]) -> list[Answer | Exception]:
    results: dict[int, Answer | Exception] = {}
    groups: dict[tuple[Reader, int], list[tuple[int, int, slice]]] = defaultdict(list)
    default, end = query_time(build, None), 0
    for number, query in enumerate(queries):
        own = slice(end, end := end + len(query.ids))
        try:
            groups[query.reader, query.width].append(
                (number, default if query.time is None else query_time(build, query.time), own)
            )
        except ServiceError as error:
            results[number] = error
    for (reader, width), members in groups.items():
        if not members:
            continue
        nodes: Array = np.array([row for _, _, own in members for row in rows[own]], np.int64).reshape(-1, width)
        times = np.array([time for _, time, own in members for _ in range(own.start, own.stop, width)], np.int64)
        try:
            values, end = answer(reader, build.predictor, build.table, nodes, times).tolist(), 0
        except ServiceError as error:
            results |= {number: error for number, _, _ in members}
            continue
        shown = iso(default)
        for number, time, own in members:
            ids = queries[number].ids
            unseen = list(dict.fromkeys(name for name, is_cold in zip(ids, cold[own], strict=True) if is_cold))
            results[number] = Answer(
                values[end : (end := end + len(ids) // width)], build, shown if time == default else iso(time), unseen
            )
    QUERIED_NODES.inc(len(cold))
    COLD_NODES.inc(sum(cold))
    return [results[number] for number in range(len(queries))]
