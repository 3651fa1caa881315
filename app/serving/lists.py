"""Fills a page of a list: recommendations, similar nodes or an audience.

A list is made in tiers, each from its own candidates. So its first places never depend on how far a query reads, and
pages neither overlap nor leave anything out.
"""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import numpy as np
from sqlalchemy import Connection

from app import limits
from app.catalogue.conditions import MaxPer, Where
from app.catalogue.filtering import Filter
from app.errors import InvalidError
from app.events.times import iso
from app.memory.builds import Build
from app.memory.state import ServingState
from app.sql import catalogue, nodes
from model.attributes import Attributes, Side
from model.events import NOTHING, Array
from model.ids import node_keys
from model.inference import NEVER_SEEN, SOURCE, Scope

MOST_ROUNDS = 40


@dataclass(frozen=True)
class ListQuery:
    """What every list takes."""

    k: int = 10
    offset: int = 0
    allow: Sequence[str] | None = None
    deny: Sequence[str] = ()
    where: Where = field(default_factory=dict)
    max_per: Sequence[MaxPer] = ()
    time: int | None = None
    attributes: bool = False  # whether to give each node's

    def __post_init__(self) -> None:
        if self.offset + self.k > limits.RECOMMENDATIONS:
            raise InvalidError(
                f"offset: a list ends at {limits.RECOMMENDATIONS:,} places, and offset + k goes past that"
            )


class Scored(NamedTuple):
    roles: Array  # of each candidate
    is_listed: Array  # whether it can be in this list
    scores: Array  # of those that can


def can_be_sources(build: Build, keys: Array) -> Array:
    """Which nodes have been a source, or are described and in no event, and not as items. Hold their records."""
    roles, are_items = build.graph.roles(keys), build.graph.can_be_offered(keys, build.position.newest)
    found: Array = np.logical_or(
        roles & SOURCE, (roles == NEVER_SEEN) & build.catalogue.index.may_be_users(keys) & ~are_items
    )
    return found


class Finder:
    """What differs between lists. `build` and `time` are those of its newest step."""

    tiers: ClassVar = {100: 0, 300: 400, limits.RECOMMENDATIONS: 1400}  # where each ends, and its fewest candidates
    side: Side  # that it lists
    build: Build
    time: int
    own: Array  # the keys that never belong in the list

    async def candidates(self, scope_in: ScopeMaker, fewest: int) -> Array:
        raise NotImplementedError

    async def left_out(self, keys: Array) -> Array:
        """A mask of the candidates that only the log can tell to be unwanted."""
        return np.zeros(len(keys), bool)

    async def score(self, keys: Array) -> Scored:
        raise NotImplementedError


class ScopeMaker(NamedTuple):
    """A scope must be made and used while the build is held, with no wait in between."""

    filter: Filter
    barred: Array
    thorough: bool

    def __call__(self, build: Build) -> Scope:
        return self.filter.scope(build.catalogue.index, self.barred, thorough=self.thorough)


class Listed(NamedTuple):
    key: int
    id: str
    score: float
    attributes: Attributes | None  # if they were asked for


class Page(NamedTuple):
    items: list[Listed]
    time: str
    model: str
    cold: list[str]  # among those allowed or denied
    of_other_side: list[str]  # among those allowed


class Pager:
    """Makes one page. `unstored` has the ids of any nodes that the query itself brings."""

    def __init__(self, state: ServingState, finder: Finder, query: ListQuery, unstored: Sequence[str] = ()) -> None:
        self.state, self.finder, self.query = state, finder, query
        self.names = dict(zip(node_keys(unstored).tolist(), unstored, strict=True))
        self.filter = Filter(query.where, query.max_per, "user" if finder.side == "item" else "item")
        self.named = [*(query.allow or ()), *query.deny]
        self.named_keys = node_keys(state.head.ids.of_side(name, finder.side) for name in self.named)
        self.allowed, denied = np.split(self.named_keys, [len(query.allow or ())])
        self.barred = np.concatenate([denied, finder.own, state.erased])
        self.chosen: dict[int, float] = {}
        self.roles: dict[int, int] = {}  # of the allowed nodes that were scored
        self.refused: set[int] = set()

    async def _rank(self, keys: Array, end: int) -> None:
        """Add the best of these candidates to the list, up to a length."""
        is_left_out = await self.finder.left_out(keys)
        unwanted, keys = keys[is_left_out], keys[~is_left_out]
        roles, is_listed, scores = await self.finder.score(keys)
        order = np.argsort(-scores, kind="stable")
        ranked = keys[is_listed][order]
        taken = self.filter.take(self.finder.build.catalogue.index, ranked, end - len(self.chosen))
        self.chosen |= zip(ranked[taken].tolist(), scores[order][taken].tolist(), strict=True)
        self.barred = np.concatenate([self.barred, unwanted, keys[~is_listed], ranked[taken]])
        if self.query.allow is not None:
            self.roles, self.refused = (
                dict(zip(keys.tolist(), roles.tolist(), strict=True)),
                {*keys[~is_listed].tolist()},
            )

    async def _fill(self, end: int) -> None:
        if self.query.allow is not None:
            async with self.state.holding(NOTHING) as build:
                keys = ScopeMaker(self.filter, self.barred, thorough=False)(build).narrow(np.unique(self.allowed))
            return await self._rank(keys, end)
        for tier_end, fewest in self.finder.tiers.items():
            for attempt in range(MOST_ROUNDS):
                if len(self.chosen) >= min(tier_end, end):
                    break
                keys = await self.finder.candidates(ScopeMaker(self.filter, self.barred, thorough=attempt > 0), fewest)
                if attempt and not len(keys):
                    return None
                await self._rank(keys, min(tier_end, end))
        return None

    async def page(self, also_named: Callable[[Array], Awaitable[Array]] | None = None) -> Page:
        query = self.query
        await self._fill(query.offset + query.k)
        ranked = dict(sorted([*self.chosen.items()][query.offset :], key=lambda item: -item[1]))
        key_of = dict(zip(self.named, self.named_keys.tolist(), strict=True))
        more = await also_named(np.array(list(ranked), np.int64)) if also_named else NOTHING

        def read(connection: Connection) -> tuple[dict[int, str], dict[int, catalogue.Entry]]:
            names = nodes.names(connection, {*ranked, *key_of.values(), *more.tolist()})
            return names, catalogue.entries(connection, ranked if query.attributes else ())

        names, entries = await self.state.database.read(read)
        self.names = names = self.names | names
        attributes = {key: (key in entries and entries[key].attributes) or {} for key in ranked if query.attributes}
        cold = [name for name, key in key_of.items() if key not in names or self.roles.get(key) == NEVER_SEEN]
        return Page(
            items=[
                Listed(key, names[key], score, attributes.get(key)) for key, score in ranked.items() if key in names
            ],
            time=iso(self.finder.time),
            model=self.finder.build.name.version,
            cold=cold,
            of_other_side=[
                name for name, key in key_of.items() if key in self.refused and self.roles[key] != NEVER_SEEN
            ],
        )
