"""Keeps one process's copy of the catalogue up to date with the database."""

import asyncio

from app.catalogue.index import AttributeIndex
from app.sql import catalogue
from app.sql.async_database import AsyncDatabase
from app.sql.catalogue import Entry
from app.sql.database import BULK
from model.attributes import Described
from model.inference import Contents, GraphState

LIVE_CHUNK, FIRST_CHUNK = 500, 20_000  # Queries wait for a live chunk to be applied.


class Catalogue:
    """The index for filters, and the content as one version reads it. Both have every change up to `through`."""

    def __init__(self, database: AsyncDatabase, contents: Contents) -> None:
        self.database, self.index, self.contents, self.through = database, AttributeIndex(), contents, 0
        self._reading = asyncio.Lock()

    def _apply(self, entries: list[Entry]) -> None:
        self.index.update(entries)
        self.contents.update([Described(entry.node, entry.attributes or {}, entry.side) for entry in entries])
        self.through = entries[-1].offset

    def load(self) -> None:
        """Read it all. This may run on any thread, as long as no query uses it yet."""
        while True:
            with self.database.blocking.read(BULK) as connection:
                entries = catalogue.changed_since(connection, self.through, FIRST_CHUNK)
            if entries:
                self._apply(entries)
            if len(entries) < FIRST_CHUNK:
                self.contents.prepare_search()
                return

    async def catch_up(self, offset: int) -> None:
        """Take in at least the changes up to this offset."""
        while self.through < offset:
            async with self._reading:
                if self.through >= offset:
                    return
                entries = await self.database.read(
                    lambda connection: catalogue.changed_since(connection, self.through, LIVE_CHUNK)
                )
                if entries:
                    self._apply(entries)
                if len(entries) < LIVE_CHUNK:  # The newest change may have been erased.
                    self.through = max(self.through, offset)


class Catalogues:
    """It keeps the last two. An erasure or another version needs a new one, as changes can only be added."""

    def __init__(self, database: AsyncDatabase) -> None:
        self.database, self._loading = database, asyncio.Lock()
        self._loaded: dict[tuple[str, int], Catalogue] = {}

    async def get(self, version: str, erasures: int, model: GraphState) -> Catalogue:
        async with self._loading:
            if not (found := self._loaded.pop((version, erasures), None)):
                await asyncio.to_thread((found := Catalogue(self.database, model.new_contents())).load)
            kept = [(key, each) for key, each in self._loaded.items() if key[1] >= erasures][-1:]
            self._loaded = dict(kept) | {(version, erasures): found}
            return found

    def forget(self) -> None:
        """The database was wound back, so they may hold changes that it does not."""
        self._loaded = {}
