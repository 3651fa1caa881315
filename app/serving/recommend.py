"""Ranks a source's candidates with the model."""

import asyncio
import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from sqlalchemy import Connection

from app import limits
from app.events.times import iso
from app.memory.state import ServingState
from app.serving.candidates import Walk, first_distinct, trending
from app.serving.query_time import query_time
from app.serving.roles import check_meetings, cold_among
from app.serving.seen import Seen
from app.sql import nodes
from model.events import NOTHING, Array
from model.ids import node_keys
from model.inference import DESTINATION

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
    def __init__(self, state: ServingState) -> None:
        self.state, self.seen = state, Seen(state.database)
        self._popular = NOTHING
        self._erasures, self._offset, self._read_at = -1, -1, 0.0  # as of when it was read
        self._reading = asyncio.Lock()

    async def _trending(self) -> Array:
        """A small log is read again after each change. A large one hardly changes from one second to the next."""
        async with self._reading:
            erasures, offset = (
                self.state.head.erasures,
                max(self.state.head.offset, self.state.require().position.offset),
            )
            is_recent = offset > TREND_EVENTS and time.monotonic() < self._read_at + TREND_SECONDS
            if erasures != self._erasures or (offset != self._offset and not is_recent):
                self._popular = await self.state.database.read(popular_destinations)
                self._erasures, self._offset, self._read_at = erasures, offset, time.monotonic()
            return self._popular

    async def _shortlist(self, source: Array, own: Array | None, barred: Array, k: int) -> Array:
        """The destinations near the source, and then popular ones. `own` are all that it has met, or None for a hub."""
        popular, walk = await self._trending(), Walk(int(source[0]))
        async with self.state.holding(source) as build:
            is_known = build.graph.roles(self.state.unless_erased(source)).any()
            while is_known and not walk.done:
                await build.fetch(walk.frontier, neighbours=False)
                walk.step(build.graph)
        few = NOTHING if own is None or len(own) > NEARBY else own
        return shortlist(np.concatenate([few, walk.found() if is_known else NOTHING]), popular, barred, k)

    async def _new_to_a_hub(self, source: int, candidates: Array, barred: Array, k: int) -> Array:
        """Where it has met nearly all that is near or popular, other destinations fill the list."""
        keys = await self.seen.unmet(source, candidates, len(candidates))
        if len(keys) >= 2 * k:
            return keys
        others = await self.seen.likely_unmet(source, len(barred) - 1)
        others = others[~np.isin(others, np.append(barred, candidates))]
        return np.append(keys, await self.seen.unmet(source, others, max(TRENDING, 2 * k)))

    async def _candidates(
        self, source: Array, allowed: Array | None, denied: Array, k: int, exclude_seen: bool
    ) -> Array:
        key = int(source[0])
        own = await self.seen.destinations(key) if allowed is None or exclude_seen else NOTHING
        barred = np.concatenate(
            [denied, source, self.state.erased, own if exclude_seen and own is not None else NOTHING]
        )
        needs_the_log = exclude_seen and own is None  # A hub has met too many to bar them beforehand.
        if allowed is not None:
            keys = np.setdiff1d(allowed, barred)
            return await self.seen.unmet(key, keys, len(keys)) if needs_the_log else keys
        keys = await self._shortlist(source, own, barred, k)
        return await self._new_to_a_hub(key, keys, barred, k) if needs_the_log else keys

    async def recommend(
        self, src: str, k: int, *, exclude_seen: bool, allow: Sequence[str] | None, deny: Sequence[str], at: int | None
    ) -> Recommended:
        state, ids = self.state, self.state.head.ids
        state.require().graph.require_links()
        source, filtered = node_keys([ids.source(src)]), [*(allow or ()), *deny]
        filtered_keys = node_keys(map(ids.destination, filtered))
        allowed, denied = np.split(filtered_keys, [len(allow or ())])
        keys = await self._candidates(source, None if allow is None else allowed, denied, k, exclude_seen)

        async with state.holding(source) as build:
            moment, shown = query_time(build, at), state.unless_erased(source)
            roles = build.graph.roles(shown).tolist()
            check_meetings(build.model, ids, [src], roles, 1)
            await build.fetch(np.append(source, keys), neighbours=True)
            offered = (build.graph.roles(state.unless_erased(keys)) & DESTINATION) > 0
            withheld, keys = set(keys[~offered].tolist()), keys[offered]
            scores = (
                build.graph.score(np.append(shown, keys)[None], np.array([moment]))[0] if len(keys) else np.zeros(0)
            )

        best = np.argsort(-scores, kind="stable")[:k]
        ranked = dict(zip(keys[best].tolist(), scores[best].tolist(), strict=True))
        key_of = dict(zip(filtered, filtered_keys.tolist(), strict=True))
        names = await state.database.read(lambda connection: nodes.names(connection, {*ranked, *key_of.values()}))
        cold_source = cold_among([src], roles)
        return Recommended(
            items=[(names[key], score) for key, score in ranked.items() if key in names],
            time=iso(moment),
            model=build.name.version,
            trending=bool(cold_source),
            cold=list(dict.fromkeys(cold_source + [name for name, key in key_of.items() if key not in names])),
            never_destinations=[name for name, key in key_of.items() if key in names and key in withheld],
        )
