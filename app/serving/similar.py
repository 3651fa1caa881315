"""Lists the nodes that go with one node of the same side."""

from dataclasses import dataclass

import numpy as np

from app.memory.builds import Build
from app.memory.state import ServingState
from app.serving.lists import Finder, ListQuery, Page, Pager, ScopeMaker, Scored, can_be_sources
from app.serving.query_time import query_time
from app.serving.roles import cold_among
from app.serving.trends import Trend
from model.events import Array
from model.ids import node_keys
from model.inference import Anchor, Scope, Similarity


@dataclass(frozen=True)
class SimilarLists:
    state: ServingState
    busy: Trend
    trending: Trend

    async def page(self, name: str, query: ListQuery) -> Page:
        """A bare id is an item's, unless only a user has it."""
        state, ids = self.state, self.state.head.ids
        state.require().graph.require_links()
        keys = state.unless_erased(node_keys([ids.destination(name), ids.source(name)]))
        async with state.holding(keys, neighbours=False) as build:
            roles, is_described = build.graph.roles(keys), build.catalogue.index.rows.find(keys) > 0
            (is_item, is_user), are_offered = (
                (roles > 0) | is_described,
                build.graph.can_be_offered(keys, build.position.newest),
            )
        at = int(is_user and not is_item)
        is_source = not are_offered[at] if is_user or is_item else ids.names_a_user(name)
        finder = _Similar(state, self.busy if is_source else self.trending, Anchor(int(keys[at]), is_source), query)
        page = await Pager(state, finder, query).page()
        return page._replace(cold=list(dict.fromkeys(cold_among([name], [roles[at]]) + page.cold)))


class _Similar(Finder):
    def __init__(self, state: ServingState, trend: Trend, anchor: Anchor, query: ListQuery) -> None:
        self.state, self.trend, self.anchor, self.query = state, trend, anchor, query
        self.side, self.own = "user" if anchor.is_source else "item", np.array([anchor.key])
        self.similarity: Similarity | None = None

    async def _similarity(self, build: Build, scope_in: ScopeMaker | None, fewest: int) -> Similarity:
        partners = build.graph.partners(self.own)
        await build.fetch(np.append(self.own, partners.key[partners.listed]), neighbours=False)
        self.build, self.time = build, query_time(build, self.query.time)
        search = build.graph.search(self.trending, scope_in(build) if scope_in else Scope(), fewest, time=self.time)
        return build.graph.similarity(self.anchor, search)

    async def candidates(self, scope_in: ScopeMaker, fewest: int) -> Array:
        self.trending = await self.trend.now()
        async with self.state.holding(self.own, neighbours=False) as build:
            self.similarity = await self._similarity(build, scope_in, fewest)
            return self.similarity.candidates()

    async def score(self, keys: Array) -> Scored:
        self.trending = await self.trend.now()
        async with self.state.holding(np.append(self.own, keys), neighbours=False) as build:
            roles, is_listed = build.graph.roles(keys), build.graph.can_be_offered(keys, build.position.newest)
            is_listed = can_be_sources(build, keys) if self.anchor.is_source else is_listed
            if not self.similarity or build is not self.build:
                self.similarity = await self._similarity(build, None, 0)
            return Scored(roles, is_listed, self.similarity.scores(keys[is_listed]))
