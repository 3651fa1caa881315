"""Lists the sources that are likeliest to meet one destination soon."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from sqlalchemy import Connection

from app import limits
from app.memory.state import ServingState
from app.serving.lists import Finder, ListQuery, Page, Pager, ScopeMaker, Scored, can_be_sources
from app.serving.query_time import query_time
from app.serving.roles import check_meetings, cold_among
from app.serving.trends import Trend
from app.sql import seen
from model.events import DAY, NOTHING, SECOND, Array
from model.ids import node_keys
from model.inference import SOURCE, Walk
from model.weighted import is_among

USUAL_WINDOW = 7 * DAY


@dataclass(frozen=True)
class Audience:
    """What /audience takes besides a ListQuery."""

    dst: str
    seconds: float | None = None
    kind: str | None = None
    exclude_seen: bool = False


async def audience(state: ServingState, busy: Trend, wanted: Audience, query: ListQuery) -> tuple[Page, float]:
    """Returns the page, and the seconds that its probabilities are for."""
    keys = node_keys([state.head.ids.destination(wanted.dst)])
    async with state.holding(keys, neighbours=False) as build:
        build.graph.require_links()
        seconds = min(USUAL_WINDOW, build.model.longest_window) / SECOND if wanted.seconds is None else wanted.seconds
        build.model.window(seconds)
        roles = build.graph.roles(state.unless_erased(keys)).tolist()
        check_meetings(build.model, state.head.ids, ["", wanted.dst], [SOURCE, *roles], 2)
    page = await Pager(state, _Sources(state, busy, wanted, seconds, query), query).page()
    return page._replace(cold=list(dict.fromkeys(cold_among([wanted.dst], roles) + page.cold))), seconds


class _Sources(Finder):
    tiers: ClassVar = {20: 0, 100: 300, 300: 600, limits.RECOMMENDATIONS: 1500}
    side = "user"

    def __init__(self, state: ServingState, busy: Trend, wanted: Audience, seconds: float, query: ListQuery) -> None:
        self.state, self.busy, self.wanted, self.seconds, self.query = state, busy, wanted, seconds, query
        self.own = state.unless_erased(node_keys([state.head.ids.destination(wanted.dst)]))
        self.walk, self.kinds = Walk(int(self.own[0])), state.require().model.kinds
        self.withholds = query.allow is None and self.kinds.is_liked(wanted.kind)

    async def candidates(self, scope_in: ScopeMaker, fewest: int) -> Array:
        busy = await self.busy.now()
        async with self.state.holding(self.own, neighbours=False) as build:
            while not self.walk.is_done:
                await build.fetch(self.walk.needed, neighbours=False)
                build.graph.hop(self.walk)
            time = query_time(build, self.query.time)
            return build.graph.audience(self.walk, build.graph.search(busy, scope_in(build), fewest, time=time))

    async def left_out(self, keys: Array) -> Array:
        """Those that have turned it down, or with exclude_seen all that have had it."""
        is_new, destination = self.wanted.exclude_seen, self.walk.source

        def read(connection: Connection) -> Array:
            if is_new:
                return seen.having_met(connection, keys, destination)
            return seen.having_turned_down(connection, keys, destination, self.kinds.targets)

        return is_among(keys, await self.state.database.read(read) if is_new or self.withholds else NOTHING)

    async def score(self, keys: Array) -> Scored:
        async with self.state.holding(np.append(self.own, keys)) as build:
            self.build, self.time, roles = build, query_time(build, self.query.time), build.graph.roles(keys)
            sources = keys[is_listed := can_be_sources(build, keys)]
            if not len(sources):
                return Scored(roles, is_listed, np.zeros(0))
            pairs, times = np.column_stack([sources, self.own.repeat(len(sources))]), np.full(len(sources), self.time)
            return Scored(
                roles, is_listed, build.graph.meeting_probability(pairs, self.seconds, times, self.wanted.kind)[:, 0]
            )
