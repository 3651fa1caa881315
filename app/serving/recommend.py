"""Ranks a source's candidates with the model."""

import asyncio
import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from sqlalchemy import Connection

from app import limits
from app.events.schema import ITEM, USER, full_id
from app.events.times import iso
from app.memory.active import Active
from app.memory.builds import Build
from app.serving.answers import answer, link_scores
from app.serving.candidates import Walk, first_distinct, trending
from app.serving.moments import query_time
from app.serving.roles import check_meetings, require_links, sides_of
from app.serving.seen import Seen
from app.sql import nodes
from model.events import NOTHING, Array, node_keys

NEARBY = 300
TRENDING = 300
TREND_EVENTS = 20_000
TREND_SECONDS = 2.0


class Recommended(NamedTuple):
    items: list[tuple[str, float]]
    time: str
    model: str
    trending: bool  # The source is in no event.
    cold: list[str]
    never_destinations: list[str]  # among those allowed


def popular_destinations(connection: Connection) -> Array:
    """Those that trend, then others, so that a small catalogue is there whole."""
    ranked = trending(nodes.newest_destinations(connection, TREND_EVENTS))
    if len(ranked) >= 2 * limits.ROWS_A_QUERY:
        return ranked
    return first_distinct(np.append(ranked, nodes.destinations(connection, 2 * limits.ROWS_A_QUERY)))


def shortlist(nearby: Array, popular: Array, barred: Array, k: int) -> Array:
    nearby = first_distinct(nearby[~np.isin(nearby, barred)])[:NEARBY]
    taken = np.append(barred, nearby)
    popular = popular[: len(taken) + 2 * k + NEARBY + TRENDING]
    return np.append(nearby, popular[~np.isin(popular, taken)][: max(NEARBY + TRENDING - len(nearby), 2 * k)])


class Recommender:
    def __init__(self, active: Active) -> None:
        self.active, self.seen = active, Seen(active)
        self._popular, self._as_of, self._read = NOTHING, (-1, -1), 0.0
        self._reading = asyncio.Lock()

    async def _trending(self) -> Array:
        """A small log is read again after each change. A large one hardly changes from one second to the next."""
        async with self._reading:
            head = self.active.head
            now = (head.erasures, max(head.offset, self.active.require().position.offset))
            lately = (
                time.monotonic() < self._read + TREND_SECONDS and now[0] == self._as_of[0] and now[1] > TREND_EVENTS
            )
            if now != self._as_of and not lately:
                self._popular, self._as_of = await self.active.read(popular_destinations), now
                self._read = time.monotonic()
            return self._popular

    async def _candidates(
        self, build: Build, source: Array, own: Array | None, popular: Array, barred: Array, k: int
    ) -> Array:
        """`own` are all the source's destinations, or None for a hub."""
        walk, known = Walk(int(source[0])), build.table.traces["count"][self.active.rows(build, source)[0]]
        while known and not walk.done:
            await build.fetch(walk.frontier, 0)
            walk.step(build.table)
        few = NOTHING if own is None or len(own) > NEARBY else own
        return shortlist(np.concatenate([few, walk.found() if known else NOTHING]), popular, barred, k)

    async def _new_to_a_hub(self, source: int, candidates: Array, barred: Array, k: int) -> Array:
        """Where it has met nearly all that is near or popular, other destinations fill the list."""
        keys = await self.seen.unmet(source, candidates, len(candidates))
        if len(keys) >= 2 * k:
            return keys
        others = await self.seen.likely_unmet(source, len(barred) - 1)
        others = others[~np.isin(others, np.append(barred, candidates))]
        return np.append(keys, await self.seen.unmet(source, others, max(TRENDING, 2 * k)))

    async def recommend(
        self, src: str, k: int, *, exclude_seen: bool, allow: Sequence[str] | None, deny: Sequence[str], at: int | None
    ) -> Recommended:
        active, bipartite = self.active, self.active.head.bipartite
        require_links(active.require().predictor)
        source = node_keys([full_id(src, USER, bipartite)])
        allowed, denied = (node_keys(full_id(name, ITEM, bipartite) for name in names) for names in (allow or (), deny))
        own = await self.seen.destinations(int(source[0])) if allow is None or exclude_seen else NOTHING
        barred = np.concatenate([denied, source, active.erased, own if exclude_seen and own is not None else NOTHING])
        popular = await self._trending() if allow is None else NOTHING

        keys = np.setdiff1d(allowed, barred)
        if allow is None:
            async with active.holding(source) as build:
                keys = await self._candidates(build, source, own, popular, barred, k)
        if exclude_seen and own is None and allow is None:
            keys = await self._new_to_a_hub(int(source[0]), keys, barred, k)
        elif exclude_seen and own is None:
            keys = await self.seen.unmet(int(source[0]), keys, len(keys))

        async with active.holding(source) as build:
            predictor, moment = build.predictor, query_time(build, at)
            (side,) = sides_of(build.table.traces, active.rows(build, source))
            check_meetings(predictor, bipartite, [src], [side], 1)
            await build.fetch(np.append(source, keys), predictor.memory.neighbours)
            rows = active.rows(build, keys)
            offered = build.table.traces["count_as"][rows, 0] > 0
            withheld, keys, rows = keys[~offered], keys[offered], np.append(active.rows(build, source), rows[offered])
            scores = (
                answer(link_scores, predictor, build.table, rows[None], np.array([moment]))[0]
                if len(keys)
                else np.zeros(0)
            )

        best = np.argsort(-scores, kind="stable")[:k]
        filtered = dict(zip([*(allow or ()), *deny], np.append(allowed, denied).tolist(), strict=True))
        names = await active.read(
            lambda connection: nodes.names(connection, {*keys[best].tolist(), *filtered.values()})
        )
        items = [
            (names[key], score)
            for key, score in zip(keys[best].tolist(), scores[best].tolist(), strict=True)
            if key in names
        ]
        cold = [src] * (not side) + [name for name, key in filtered.items() if key not in names]
        not_offered = names.keys() & set(withheld.tolist())
        never_destinations = [name for name, key in filtered.items() if key in not_offered]
        return Recommended(
            items, iso(moment), build.name.version, not side, list(dict.fromkeys(cold)), never_destinations
        )
