"""Which destinations a source has met. A query never reads more than a bounded part of its history."""

import time
from collections import OrderedDict

import numpy as np
from sqlalchemy import Connection

from app import limits
from app.sql import nodes
from app.sql.async_database import AsyncDatabase
from model.events import NOTHING, Array
from model.inference import HUB_EVENTS

HUBS_KEPT, KEPT_SECONDS = 64, 30.0
SPARE = 4 * limits.RECOMMENDATIONS


class Seen:
    def __init__(self, database: AsyncDatabase) -> None:
        self.database = database
        self._unmet: OrderedDict[int, tuple[float, int, Array]] = OrderedDict()

    async def destinations(self, source: int) -> Array | None:
        """That of each of its events; or None for a hub, which has too many events to read."""
        met = await self.database.read(lambda connection: nodes.destinations_of(connection, source, HUB_EVENTS))
        return met if len(met) < HUB_EVENTS else None

    async def unmet(self, source: int, candidates: Array, wanted: int) -> Array:
        """The first `wanted` of the candidates that a hub has not met. They are checked in growing batches."""

        def check(connection: Connection) -> Array:
            found, start, size = NOTHING, 0, wanted
            while len(found) < wanted and start < len(candidates):
                some = candidates[start : start + size]
                found = np.append(found, some[~np.isin(some, nodes.met_among(connection, source, some))])
                start, size = start + size, 2 * size
            return found

        return await self.database.read(check)

    async def likely_unmet(self, source: int, denied: int) -> Array:
        """Destinations that a hub had not met a moment ago. Finding them can take a pass over the whole catalogue."""
        read, limit, found = self._unmet.get(source, (0.0, 0, NOTHING))
        if time.monotonic() > read + KEPT_SECONDS or len(found) == limit < SPARE + denied:
            found = await self.database.read(
                lambda connection: nodes.unmet_destinations(connection, source, SPARE + denied)
            )
            self._unmet[source] = time.monotonic(), SPARE + denied, found
            if len(self._unmet) > HUBS_KEPT:
                self._unmet.popitem(last=False)
        return found
