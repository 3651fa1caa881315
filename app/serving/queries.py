"""Answers concurrent queries with one read of the store and one forward pass."""

import contextlib
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from app import limits
from app.errors import ServiceError
from app.events.schema import ITEM, USER, full_id
from app.events.times import iso
from app.memory.active import Active
from app.memory.builds import Build
from app.serving.answers import Reader, answer, class_probabilities, link_scores
from app.serving.coalescer import Coalescer
from app.serving.moments import query_time
from app.serving.roles import check_meetings, check_subjects, sides_of
from app.serving.waiting import WaitingLabels
from app.telemetry import COLD_NODES, QUERIED_NODES
from model.events import node_keys
from model.labels.known import assumed_delay, counting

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


class Admitted(NamedTuple):
    """A query that has passed its checks."""

    number: int  # in its batch
    time: int
    rows: list[int]
    cold: list[str]


class Queries:
    def __init__(self, active: Active) -> None:
        self.active, self.waiting = active, WaitingLabels(active)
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
        results: dict[int, Answer | Exception] = {}
        # One pass serves all the queries of a kind, but for those that count waiting labels up to their own time.
        groups: dict[tuple[Reader, int, int | None], list[Admitted]] = defaultdict(list)
        async with self.active.holding(keys) as build:
            found = self.active.rows(build, keys)
            rows, sides = found.tolist(), sides_of(build.table.traces, found)
            default, waits, end = query_time(build, None), counts_waiting_labels(build), 0
            for number, (reader, ids, width, asked) in enumerate(queries):
                own = slice(end, end := end + len(ids))
                try:
                    time = default if asked is None else query_time(build, asked)
                    if reader is link_scores:
                        check_meetings(build.predictor, bipartite, ids, sides[own], width)
                    elif reader is class_probabilities:
                        check_subjects(build.predictor, bipartite, ids, sides[own])
                except ServiceError as error:
                    results[number] = error
                    continue
                cold = list(dict.fromkeys(name for name, side in zip(ids, sides[own], strict=True) if not side))
                until = time if waits and reader is class_probabilities else None
                groups[reader, width, until].append(Admitted(number, time, rows[own], cold))
            for group, members in groups.items():
                try:
                    results |= await self._answer_group(build, *group, members)
                except ServiceError as error:
                    results |= {member.number: error for member in members}
        QUERIED_NODES.inc(len(sides))
        COLD_NODES.inc(sides.count(0))
        return [results[number] for number in range(len(queries))]

    async def _answer_group(
        self, build: Build, reader: Reader, width: int, until: int | None, members: list[Admitted]
    ) -> dict[int, Answer]:
        nodes = np.array([row for member in members for row in member.rows], np.int64).reshape(-1, width)
        times = np.array([member.time for member in members for _ in member.rows[::width]], np.int64)
        due = None if until is None else await self.waiting.due(build, until)
        with counting(build.predictor, build.table, due) if due else contextlib.nullcontext():
            values, end = answer(reader, build.predictor, build.table, nodes, times).tolist(), 0
        return {
            number: Answer(values[end : (end := end + len(rows) // width)], build, iso(time), cold)
            for number, time, rows, cold in members
        }


def counts_waiting_labels(build: Build) -> bool:
    """A question about a node's newest event is answered as of the log's newest, when no label is overdue."""
    question = build.predictor.question
    return bool(question and not question.at_event and assumed_delay(build.predictor) is not None)
