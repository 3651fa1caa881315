"""Answers concurrent queries with one read of the store and one forward pass."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from app import limits
from app.events.times import iso
from app.memory.builds import Build
from app.memory.state import ServingState
from app.serving.coalescer import Coalescer
from app.serving.query_time import query_time
from app.serving.roles import check_meetings, check_subjects, cold_among
from app.serving.waiting import WaitingLabels
from app.telemetry import COLD_NODES, QUERIED_NODES
from model.errors import CpdgError
from model.events import Array
from model.ids import node_keys
from model.inference import NEVER_SEEN, Explanation, GraphState

NODES_A_BATCH = 2000


class Query(NamedTuple):
    method: Literal["score", "classify", "embed"]  # of GraphState
    names: list[str]  # row after row, each a source and then its candidates
    width: int  # of a row
    time: int | None
    task: str | None = None
    explain: bool = False
    kind: str | None = None
    within: float | None = None  # With this, a row of scores is followed by the probabilities of meeting so soon.


class Answer(NamedTuple):
    values: list[list[float]]  # for each row of the query
    build: Build
    time: str
    cold: list[str]
    explanations: Sequence[Explanation] = ()  # for each row, if they were asked for


class Group(NamedTuple):
    """What queries must have in common to share a forward pass."""

    method: str
    width: int
    task: str | None
    time: int | None  # It matters only where waiting labels are counted up to it.
    explain: bool = False
    kind: str | None = None
    within: float | None = None


class Admitted(NamedTuple):
    """A query that has passed its checks."""

    number: int  # in its batch
    time: int
    keys: list[int]
    cold: list[str]


def link_values(graph: GraphState, keys: Array, times: Array, kind: str | None, within: float | None) -> Array:
    scores = graph.score(keys, times, kind)
    return scores if within is None else np.hstack([scores, graph.meeting_probability(keys, within, times, kind)])


class Queries:
    def __init__(self, state: ServingState) -> None:
        self.state, self.waiting = state, WaitingLabels(state.database)
        self.batches = Coalescer(self._answer_batch, NODES_A_BATCH, limits.ROWS_WAITING)

    async def ask(self, query: Query) -> Answer:
        return await self.batches.submit(query, len(query.names))

    async def _answer_batch(self, queries: list[Query]) -> list[Answer | Exception]:
        ids = self.state.head.ids
        keys = node_keys(
            ids.destination(name) if at % query.width else ids.source(name)
            for query in queries
            for at, name in enumerate(query.names)
        )
        results: dict[int, Answer | Exception] = {}
        groups: dict[Group, list[Admitted]] = defaultdict(list)
        async with self.state.holding(keys) as build:
            keys = self.state.unless_erased(keys)
            all_keys, all_roles = keys.tolist(), build.graph.roles(keys).tolist()
            default_time, end = query_time(build, None), 0
            for number, query in enumerate(queries):
                start, end = end, end + len(query.names)
                roles = all_roles[start:end]
                try:
                    time = default_time if query.time is None else query_time(build, query.time)
                    group = self._check(build, query, roles, time)
                    groups[group].append(Admitted(number, time, all_keys[start:end], cold_among(query.names, roles)))
                except CpdgError as error:
                    results[number] = error
            for group, members in groups.items():
                try:
                    results |= await self._answer_group(build, group, members)
                except CpdgError as error:
                    results |= {member.number: error for member in members}
        QUERIED_NODES.inc(len(all_roles))
        if cold := all_roles.count(NEVER_SEEN):
            COLD_NODES.inc(cold)
        return [results[number] for number in range(len(queries))]

    def _check(self, build: Build, query: Query, roles: list[int], time: int) -> Group:
        """Refuse a query that the model cannot answer, or else return its group."""
        if query.method == "classify":
            task = build.model.task(query.task)
            check_subjects(task, self.state.head.ids, query.names, roles)
            counts_until = time if task.has_waiting_labels and not task.at_event else None
            return Group(query.method, 1, task.name, counts_until, query.explain)
        if query.method == "score":
            check_meetings(build.model, self.state.head.ids, query.names, roles, query.width)
        return Group(query.method, query.width, None, None, kind=query.kind, within=query.within)

    async def _answer_group(self, build: Build, group: Group, members: list[Admitted]) -> dict[int, Answer]:
        keys = np.array([key for member in members for key in member.keys], np.int64).reshape(-1, group.width)
        times = np.array([member.time for member in members for _ in member.keys[:: group.width]], np.int64)
        array, explanations = await self._forward(build, group, keys, times)
        values, answers, end = array.tolist(), {}, 0
        for member in members:
            start, end = end, end + len(member.keys) // group.width
            answers[member.number] = Answer(
                values[start:end], build, iso(member.time), member.cold, explanations[start:end]
            )
        return answers

    async def _forward(self, build: Build, group: Group, keys: Array, times: Array) -> tuple[Array, list[Explanation]]:
        if group.method == "score":
            return link_values(build.graph, keys, times, group.kind, group.within), []
        if group.method == "embed":
            return build.graph.embed(keys, times), []
        waiting = (
            {} if group.time is None else await self.waiting.up_to(build, build.model.task(group.task), group.time)
        )
        return build.graph.verdicts(keys, group.task, times, waiting, explain=group.explain)
