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
from app.serving.answers import answer, link_scores
from app.serving.candidates import Walk, first_distinct, trending
from app.serving.moments import query_time
from app.serving.roles import check_meetings, require_links, sides_of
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
    if len(ranked) >= limits.ROWS_A_QUERY:
        return ranked
    return first_distinct(np.append(ranked, nodes.destinations(connection, 2 * limits.ROWS_A_QUERY)))


def shortlist(nearby: Array, popular: Array, barred: Array, k: int) -> Array:
    nearby = first_distinct(nearby[~np.isin(nearby, barred)])[:NEARBY]
    taken = np.append(barred, nearby)
    popular = popular[: len(taken) + 2 * k + NEARBY + TRENDING]
    return np.append(nearby, popular[~np.isin(popular, taken)][: max(NEARBY + TRENDING - len(nearby), 2 * k)])


class Recommender:
    def __init__(self, active: Active) -> None:
        self.active = active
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

    async def _popular_beyond(self, barred: Array, source: int, k: int, exclude_seen: bool) -> Array:
        """Popular destinations. Where the source has met nearly all of those, others that it has not met follow."""
        popular = await self._trending()
        wanted = 2 * k + limits.ROWS_A_QUERY
        if len(barred) < limits.ROWS_A_QUERY - 2 * k or np.isin(popular, barred, invert=True).sum() >= 2 * k:
            return popular
        more = await self.active.read(
            lambda connection: (
                nodes.unmet_destinations(connection, source, wanted)
                if exclude_seen
                else nodes.destinations(connection, wanted)
            )
        )
        return first_distinct(np.append(popular, more))

    async def recommend(
        self, src: str, k: int, *, exclude_seen: bool, allow: Sequence[str] | None, deny: Sequence[str], at: int | None
    ) -> Recommended:
        active, bipartite = self.active, self.active.head.bipartite
        require_links(active.require().predictor)
        source = node_keys([full_id(src, USER, bipartite)])
        allowed, denied = (node_keys(full_id(name, ITEM, bipartite) for name in names) for names in (allow or (), deny))
        own = NOTHING
        if allow is None or exclude_seen:
            own = await active.read(lambda connection: nodes.destinations_of(connection, int(source[0])))
        barred = np.concatenate([denied, source, active.erased, own if exclude_seen else NOTHING])
        popular = NOTHING if allow is not None else await self._popular_beyond(barred, int(source[0]), k, exclude_seen)

        async with active.holding(source) as build:
            predictor, moment = build.predictor, query_time(build, at)
            (side,) = sides_of(build.table.traces, active.rows(build, source))
            check_meetings(predictor, bipartite, [src], [side], 1)
            if allow is not None:
                keys = np.setdiff1d(allowed, barred)
            else:
                walk = Walk(int(source[0]))
                while side and not walk.done:
                    await build.fetch(walk.frontier, 0)
                    walk.step(build.table)
                nearby = np.concatenate([own[:0] if len(own) > NEARBY else own, walk.found() if side else NOTHING])
                keys = shortlist(nearby, popular, barred, k)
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
