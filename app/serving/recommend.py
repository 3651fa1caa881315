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
from app.serving.query_time import query_time
from app.serving.roles import check_meetings, cold_among
from app.serving.seen import Seen
from app.sql import nodes
from model.events import NOTHING, Array
from model.ids import node_keys
from model.inference import DESTINATION, TREND_EVENTS, Trending, Walk

TREND_SECONDS = 2.0


class Recommended(NamedTuple):
    items: list[tuple[str, float]]
    time: str
    model: str
    trending: bool  # The source is in no event.
    cold: list[str]
    never_destinations: list[str]  # among those allowed


def read_trending(connection: Connection) -> Trending:
    newest = nodes.newest_destinations(connection, TREND_EVENTS)
    has_enough = len(np.unique(newest)) >= 2 * limits.ROWS_A_QUERY
    return Trending(newest, NOTHING if has_enough else nodes.destinations(connection, 2 * limits.ROWS_A_QUERY))


class Recommender:
    def __init__(self, state: ServingState) -> None:
        self.state, self.seen = state, Seen(state.database)
        self._popular = Trending(NOTHING)
        self._erasures, self._offset, self._read_at = -1, -1, 0.0  # as of when it was read
        self._reading = asyncio.Lock()

    async def _trending(self) -> Trending:
        """A small log is read again after each change. A large one hardly changes from one second to the next."""
        async with self._reading:
            erasures, offset = (
                self.state.head.erasures,
                max(self.state.head.offset, self.state.require().position.offset),
            )
            is_recent = offset > TREND_EVENTS and time.monotonic() < self._read_at + TREND_SECONDS
            if erasures != self._erasures or (offset != self._offset and not is_recent):
                self._popular = await self.state.database.read(read_trending)
                self._erasures, self._offset, self._read_at = erasures, offset, time.monotonic()
            return self._popular

    async def _shortlist(self, source: Array, past: Array, barred: Array, k: int, exclude_seen: bool) -> Array:
        trending = await self._trending()
        async with self.state.holding(source, neighbours=False) as build:
            walk = Walk(int(self.state.unless_erased(source)[0]))
            while not walk.is_done:
                await build.fetch(walk.needed, neighbours=False)
                build.graph.hop(walk)
            shortlist = build.graph.shortlist(walk, past, trending, barred, 2 * k)
        return shortlist.unmet if exclude_seen else shortlist.keys

    async def _new_to_a_hub(self, source: int, candidates: Array, barred: Array, k: int) -> Array:
        """Where it has met nearly all that is near or popular, other destinations fill the list."""
        keys = await self.seen.unmet(source, candidates, len(candidates))
        if len(keys) >= 2 * k:
            return keys
        others = await self.seen.likely_unmet(source, len(barred) - 1)
        others = others[~np.isin(others, np.append(barred, candidates))]
        return np.append(keys, await self.seen.unmet(source, others, max(len(candidates), 2 * k)))

    async def _candidates(
        self, source: Array, allowed: Array | None, denied: Array, k: int, exclude_seen: bool
    ) -> Array:
        key = int(source[0])
        found = await self.seen.destinations(key) if allowed is None or exclude_seen else NOTHING
        past, barred = NOTHING if found is None else found, np.concatenate([denied, source, self.state.erased])
        needs_the_log = exclude_seen and found is None  # A hub has met too many to bar them beforehand.
        if allowed is not None:
            keys = np.setdiff1d(allowed, np.append(barred, past))
            return await self.seen.unmet(key, keys, len(keys)) if needs_the_log else keys
        keys = await self._shortlist(source, past, barred, k, exclude_seen)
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
