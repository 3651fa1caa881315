"""Which destinations a source has met. A query never reads more than a bounded part of its history."""

import time
from collections import OrderedDict

from sqlalchemy import Connection

from app import limits
from app.sql import seen
from app.sql.async_database import AsyncDatabase
from model.events import NOTHING, Array
from model.inference import HUB_EVENTS

HUBS_KEPT, KEPT_SECONDS = 64, 30.0
SPARE = 4 * limits.RECOMMENDATIONS


class Seen:
    def __init__(self, database: AsyncDatabase) -> None:
        self.database = database
        self._unmet: OrderedDict[int, tuple[float, int, Array]] = OrderedDict()

    async def history(self, source: int, targets: list[str]) -> tuple[Array | None, Array]:
        """The destination of each of its events, or None for a hub; and those that it has turned down."""

        def read(connection: Connection) -> tuple[Array | None, Array]:
            met = seen.destinations_of(connection, source, HUB_EVENTS)
            return met if len(met) < HUB_EVENTS else None, seen.turned_down_by(connection, source, targets, HUB_EVENTS)

        return await self.database.read(read)

    async def met_among(self, source: int, candidates: Array) -> Array:
        return await self.database.read(lambda connection: seen.met_among(connection, source, candidates))

    async def likely_unmet(self, source: int, denied: int) -> Array:
        """Destinations that a hub had not met a moment ago. Finding them can take a pass over the whole catalogue."""
        read, limit, found = self._unmet.get(source, (0.0, 0, NOTHING))
        if time.monotonic() > read + KEPT_SECONDS or len(found) == limit < SPARE + denied:
            found = await self.database.read(
                lambda connection: seen.unmet_destinations(connection, source, SPARE + denied)
            )
            self._unmet[source] = time.monotonic(), SPARE + denied, found
            if len(self._unmet) > HUBS_KEPT:
                self._unmet.popitem(last=False)
        return found
