"""Gathers what each task says in this process. The process that writes memory also keeps cases, and their outcomes."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from app.events.times import TOLERANCE
from app.memory.builds import Build
from app.memory.lease import UpdaterLease
from app.memory.state import ServingState
from app.serving.query_time import query_time
from app.serving.waiting import WaitingLabels
from app.sql import nodes
from app.sql.database import BULK
from app.sql.log import LogSlice
from app.watching import records
from app.watching.periods import Period, Tally, length_of
from app.watching.records import Case
from app.watching.settling import Settler
from model.events import Array
from model.inference import Cases, event_cases

# A period's first events are all scored. A later one's chance is this many over its number.
EVERY_EVENT_UP_TO = 10_000
NODES_A_PERIOD, NODES_AT_ONCE = 2000, 250
MOST_UNSAVED = 200_000


class Drawn(NamedTuple):
    """The events of a slice that one task scores."""

    cases: Cases
    offsets: Array
    weights: Array
    offered: dict[Period, int]


class Watcher:
    def __init__(self, state: ServingState, lease: UpdaterLease) -> None:
        self.state, self.lease, self.random = state, lease, np.random.default_rng()
        self._tallies: dict[Period, Tally] = defaultdict(Tally)  # These two are not saved yet.
        self._cases: list[Case] = []
        self._erasures = 0  # that the unsaved cases have seen
        self._offered: dict[Period, int] = {}
        self._settler = Settler(state.database)

    def note_what_ifs(self, build: Build, task: str, probabilities: Sequence[Sequence[float]]) -> None:
        spec, tally = build.model.tasks[task], self._tallies[self._period(build, task, query_time(build, None))]
        for row in probabilities:
            tally.count(1 - row[0], spec.raises_alert(row))

    def draw(self, build: Build, entries: LogSlice) -> dict[str, Drawn]:
        """Choose which arriving events each task scores. Late ones never are, as memory has seen what came after."""
        events, drawn = entries.events, {}
        tasks = [task for task in build.model.tasks.values() if task.on_events]
        if not tasks or not len(events):
            return {}
        timely = np.flatnonzero(
            events.time >= np.maximum.accumulate(events.time.clip(build.position.newest)) - TOLERANCE
        )
        for task in tasks:
            numbers, chances, offered = (
                events.time[timely] // length_of(build.model, task.name),
                np.ones(len(timely)),
                {},
            )
            for number in set(numbers.tolist()):
                its_own = np.flatnonzero(numbers == number)
                period = self._period(build, task.name, int(events.time[timely[its_own[0]]]))
                offered[period] = len(its_own)
                chances[its_own] = EVERY_EVENT_UP_TO / (self._offered.get(period, 0) + 1 + np.arange(len(its_own)))
            sample = self._systematic_sample(chances := chances.clip(max=1))
            positions, weights = timely[sample], 1 / chances[sample]
            drawn[task.name] = Drawn(event_cases(task, events, positions), entries.offsets[positions], weights, offered)
        return drawn

    def _systematic_sample(self, chances: Array) -> Array:
        """The positions drawn. Each has its chance, but weighted totals vary far less than with independent draws."""
        drawn_so_far = np.floor(np.cumsum(chances) + self.random.random())
        return np.flatnonzero(np.diff(drawn_so_far, prepend=0))

    def note_events(self, build: Build, drawn: Mapping[str, Drawn], probabilities: Mapping[str, Array]) -> None:
        for task, (cases, offsets, weights, offered) in drawn.items():
            for period, count in offered.items():
                self._offer(period, count)
            if task in probabilities:
                self._note_cases(build, task, cases, offsets.tolist(), weights.tolist(), probabilities[task])

    async def run_once(self) -> None:
        """One turn of its loop."""
        await self._save()
        if self.lease.held and (build := self.state.build) and build.model.tasks:
            stored = await self.state.database.read(records.read_all)
            unsaved = {period: tally.offered for period, tally in self._tallies.items()}
            self._offered = {each.period: each.tally.offered + unsaved.pop(each.period, 0) for each in stored} | unsaved
            for task in build.model.tasks.values():
                if not task.on_events:
                    await self._score_nodes(build, task.name)
            await self._settler.settle(build.model, self.state.head, stored)

    def _period(self, build: Build, task: str, time: int) -> Period:
        return Period.at(build.model, build.name.version, task, time)

    def _offer(self, period: Period, count: int) -> None:
        self._tallies[period].offered += count
        self._offered[period] = self._offered.get(period, 0) + count

    def _note_cases(
        self,
        build: Build,
        task: str,
        cases: Cases,
        events: list[int | None],
        weights: list[float],
        probabilities: Array,
    ) -> None:
        if build.name.erasures != self._erasures or len(self._cases) > MOST_UNSAVED:
            self._cases, self._erasures = [], build.name.erasures
        spec, period = build.model.tasks[task], None
        columns = (cases.node.tolist(), cases.time.tolist(), events, weights, probabilities.tolist())
        for node, time, event, weight, row in zip(*columns, strict=True):
            if not period or not period.start <= time < period.end:
                period = self._period(build, task, time)
            risk, is_alert = 1 - row[0], bool(spec.raises_alert(row))
            self._tallies[period].count(risk, is_alert, weight)
            self._cases.append(Case(task, period.version, time, node, event, risk, is_alert, weight))

    async def _save(self) -> None:
        """What cannot be saved is lost. These are only figures, and must not pile up while the database is down."""
        tallies, cases, erasures = self._tallies, self._cases, self._erasures
        if tallies:
            self._tallies, self._cases = defaultdict(Tally), []
            await self.state.database.write(lambda connection: records.add(connection, tallies, cases, erasures), BULK)
            self._settler.outdate(period for period, tally in tallies.items() if tally.offered)

    async def _score_nodes(self, build: Build, name: str) -> None:
        """A task that is about nodes scores a sample of them once in each period."""
        period, task = self._period(build, name, query_time(build, None)), build.model.tasks[name]
        if self._offered.get(period):
            return
        start, waiting = int(self.random.integers(-(2**63), 2**63)), WaitingLabels(self.state.database)
        sample = await self.state.database.read(
            lambda connection: nodes.sample(connection, start, NODES_A_PERIOD, sources=task.learned_sources), BULK
        )
        for keys in np.split(sample, range(NODES_AT_ONCE, len(sample), NODES_AT_ONCE)) if len(sample) else ():
            async with self.state.holding(keys) as held:
                if held is not build:
                    return
                time = query_time(build, None)
                times, count = np.full(len(keys), time), len(keys)
                probabilities = build.graph.classify(keys, name, times, await waiting.up_to(build, task, time))
            self._note_cases(build, name, Cases(keys, times, times), [None] * count, [1.0] * count, probabilities)
            self._offer(period, count)
            await asyncio.sleep(0)
