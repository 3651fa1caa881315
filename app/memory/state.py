"""Which build this process answers from. Every API process follows the database's word on that."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable

import numpy as np
from sqlalchemy import Connection

from app import limits
from app.errors import UnavailableError
from app.loops import Problems
from app.memory.builds import Build
from app.memory.making import BuildMaker
from app.memory.store import UnsoundError
from app.settings import Settings
from app.sql import erasure
from app.sql.async_database import AsyncDatabase
from app.sql.database import Database
from app.sql.head import Head, read_head
from model.errors import DamagedError
from model.events import NOTHING, Array

NO_MODEL = "no version is activated: run `cpdg train` or POST /admin/retrain, or activate one that `cpdg models` lists"
STRANGER = 0  # a key that no node has


class ServingState:
    """The log's head as this process last read it, and the build that answers its queries."""

    def __init__(self, settings: Settings, database: Database) -> None:
        self.settings, self.database, self.problems = settings, AsyncDatabase(database), Problems()
        self.maker = BuildMaker(settings, self.database)
        self.redis = self.maker.redis
        self.build: Build | None = None
        self.erased = NOTHING  # the nodes that the build still has, but must not show
        with database.read() as connection:
            self.head, self.head_read = read_head(connection), time.monotonic()
        self._following = asyncio.Lock()

    def require(self) -> Build:
        """The build that serves. Raises UnavailableError, with the reason, if there is none."""
        if self.build:
            return self.build
        if not self.head.version and not self.head.wants_base:
            raise UnavailableError(NO_MODEL)
        raise UnavailableError(f"node memory is not ready yet: {self.problems.first or 'try again shortly'}")

    def unless_erased(self, keys: Array) -> Array:
        """These keys, with a stranger's in place of any erased node's. An erasure counts before memory is rebuilt."""
        return np.where(np.isin(keys, self.erased), STRANGER, keys) if len(self.erased) else keys

    @contextlib.asynccontextmanager
    async def holding(self, keys: Array, neighbours: bool = True) -> AsyncIterator[Build]:
        """The build that serves, standing still, with the records of these nodes and their neighbours at hand."""
        while True:
            build = self.require()
            async with build.lock:
                if build is not self.build:
                    continue
                try:
                    await build.fetch(keys, neighbours)
                except UnsoundError:
                    await self.refresh()  # Another process may have switched builds, and dropped this one.
                    if build is self.build:
                        raise
                    continue
                yield build
                return

    async def applied_offset(self) -> int:
        """How much of the log a query would see now."""
        async with self.holding(NOTHING) as build:
            return build.position.offset

    async def wait_for_version(self, version: str) -> bool:
        """Wait a bounded time for this version to be the one that answers. Returns whether it is."""
        deadline = time.monotonic() + 2 * limits.SECONDS_TO_APPLY
        while not (self.build and self.build.name.version == version):
            if time.monotonic() > deadline:
                return False
            with contextlib.suppress(DamagedError):  # The version that is being left may be the damaged one.
                await self.refresh()
            await asyncio.sleep(0.05)
        return True

    async def refresh(self) -> Head:
        """Read the head, and open the build that it names."""

        def read(connection: Connection) -> tuple[Head, list[int]]:
            return read_head(connection), erasure.still_in_memory(connection)

        async with self._following:
            before = self.head
            head, erased = await self.database.read(read)
            self.head, self.head_read = head, time.monotonic()
            if head.deployment != before.deployment:  # A backup was restored, and its versions may have known names.
                self.build = None
                self.maker.models.forget()
            if head.offset < before.offset or head.deployment != before.deployment:
                self.maker.catalogues.forget()
            if self.redis and head.build and (not self.build or str(self.build.name) != head.build):
                self.build = await self.maker.open(head)
            if erased or not self.build or self.build.name.erasures == head.erasures:
                self.erased = np.array(erased, np.int64)
            return head

    async def switch(self, build: Build, commit: Callable[[Connection], None]) -> None:
        """Answer from another build, once `commit` has recorded that in the database."""
        async with self._following:
            await self.database.write(commit)
            if self.build:
                self.build.retired = True
                await self.build.discard()  # This comes first, so that no replica answers from it any longer.
            self.build = build
        await self.refresh()
