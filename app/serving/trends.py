"""The nodes in the newest events, from which lists take the trending destinations and the busy sources."""

import asyncio
import time
from typing import Literal, NamedTuple

import numpy as np
from sqlalchemy import Connection

from app import limits
from app.memory.state import ServingState
from app.sql import nodes
from model.events import NOTHING, Array
from model.inference import TREND_EVENTS, Trending

TREND_SECONDS = 2.0
FEWEST = 2 * limits.ROWS_A_QUERY  # With fewer in the newest events, others are added.


class _Read(NamedTuple):
    newest_first: Array
    others: Array
    trending: Trending


class Trend:
    """Of one end of the events."""

    def __init__(self, state: ServingState, end: Literal["src", "dst"]) -> None:
        self.state, self.end, self._reading = state, end, asyncio.Lock()
        self._last = _Read(NOTHING, NOTHING, Trending.of(NOTHING))
        self._erasures, self._offset, self._read_at = -1, -1, 0.0  # as of when it was read

    def _read(self, connection: Connection) -> _Read:
        newest, others = nodes.in_newest_events(connection, self.end, TREND_EVENTS), NOTHING
        if len(np.unique(newest)) < FEWEST:
            others = nodes.destinations(connection, FEWEST) if self.end == "dst" else nodes.sources(connection, FEWEST)
        return _Read(newest, others, Trending.of(newest, others))

    async def now(self, supposed: Array = NOTHING) -> Trending:
        """As if the `supposed` had just come. A large log is read only now and then, as a few events hardly move it."""
        async with self._reading:
            head = self.state.head
            offset = max(head.offset, self.state.require().position.offset)
            is_recent = head.events > TREND_EVENTS and time.monotonic() < self._read_at + TREND_SECONDS
            if head.erasures != self._erasures or (offset != self._offset and not is_recent):
                self._last = await self.state.database.read(self._read)
                self._erasures, self._offset, self._read_at = head.erasures, offset, time.monotonic()
        newest_first, others, trending = self._last
        return (
            Trending.of(np.append(supposed[::-1], newest_first), others)
            if len(supposed) and head.events <= TREND_EVENTS
            else trending
        )
