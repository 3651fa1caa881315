"""A build is one version's node memory, made from a snapshot and the log. It lies in this process, or in Redis."""

import asyncio
import contextlib
import time
from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np

from app.catalogue.following import Catalogue
from app.errors import PassingError, UnavailableError
from app.memory.changes import Change, read_change
from app.memory.store import Position, RedisStore, UnsoundError, drop_records
from app.sql.async_database import AsyncDatabase
from model.events import NOTHING, Array
from model.inference import CachedGraphState, Cases, GraphState
from model.lookup import distinct

WINDOW = 2000  # the entries that are applied in one step
MOST_STALE = 20_000  # A cache that is more entries behind than this starts afresh.
TRUSTED_SECONDS = 0.1
MOST_READS = 200  # Each may meet a write, and must then be repeated.


class BuildName(NamedTuple):
    version: str
    erasures: int
    number: int  # higher for each new build

    def __str__(self) -> str:
        return ".".join(map(str, self))

    @classmethod
    def of(cls, name: str) -> Self:
        version, erasures, number = name.split(".")
        return cls(version, int(erasures), int(number))


class Build:
    """A build in this process. Hold `lock` from `fetch` until `graph` has been used, so that it stands still."""

    def __init__(
        self, name: BuildName, graph: GraphState, catalogue: Catalogue, position: Position, ordered: int
    ) -> None:
        self.name, self.graph, self.position, self.model = name, graph, position, graph.description
        self.catalogue = catalogue
        graph.use_contents(catalogue.contents)
        self.ordered = ordered  # Events up to this offset were applied in time order, and the rest as they came.
        self.lock, self.retired = asyncio.Lock(), False
        self.sole_writer_until = 0.0  # on the monotonic clock, while this process is sure to hold the lease

    async def fetch(self, keys: Array, neighbours: bool) -> None:
        """Bring `graph` up to date for these nodes, and perhaps for the partners of their newest events."""
        await self.catalogue.catch_up(self.position.described)

    async def take_over(self, epoch: int) -> None:
        """Become the one that writes, and check that the records are sound."""

    async def discard(self) -> None:
        """Free its records."""

    async def drop_erased(self, keys: list[int]) -> None:
        """Remove these nodes' records from any store, ahead of the rebuild."""

    async def apply(
        self, change: Change, start: int, position: Position, epoch: int, cases: Mapping[str, Cases]
    ) -> dict[str, Array]:
        """Move from the offset `start` to a new position. Returns each task's probabilities for its cases."""
        probabilities = change.apply_to(self.graph, cases)
        self.position = position
        return probabilities


class RedisBuild(Build):
    """A build in Redis, with `graph` as a bounded cache. The log tells which cached records a new offset outdates."""

    graph: CachedGraphState

    def __init__(
        self,
        name: BuildName,
        model: GraphState,
        catalogue: Catalogue,
        position: Position,
        ordered: int,
        store: RedisStore,
        database: AsyncDatabase,
        capacity: int,
    ) -> None:
        super().__init__(name, model.emptied(1), catalogue, position, ordered)
        self.store, self.database, self.capacity = store, database, capacity
        self._empty_cache()

    def _empty_cache(self) -> None:
        self.graph = self.graph.as_cache(WINDOW)
        self.graph.newest = self.position.newest
        self.heard = 0.0  # when Redis last gave its position

    async def fetch(self, keys: Array, neighbours: bool) -> None:
        await self._fetch(keys, keys if neighbours else NOTHING)

    async def _fetch(self, keys: Array, with_neighbours: Array) -> None:
        """The second keys are among the first."""
        await self._fetch_records(keys, with_neighbours)
        await self.catalogue.catch_up(self.position.described)

    async def _fetch_records(self, keys: Array, with_neighbours: Array) -> None:
        self.store.redis.refuse_if_down()
        self.graph.cache.shrink_to(self.capacity)
        # The one writer has no need to ask where the records stand, but it must still notice that Redis is gone.
        position_is_current = time.monotonic() < min(self.sole_writer_until, self.heard + TRUSTED_SECONDS)
        for _ in range(MOST_READS):
            missing = self.graph.cache.missing(keys, neighbours=with_neighbours is keys)
            if with_neighbours is not keys and len(with_neighbours) and not len(missing):
                missing = self.graph.cache.missing(with_neighbours, neighbours=True)
            if len(missing):
                position_is_current |= await self._read_records(distinct(missing))
            elif position_is_current:
                return
            else:
                before, position_is_current = self.position, True
                await self._follow(await self.store.position())
                if self.position == before:
                    return
        raise UnavailableError("node memory is changing too fast to be read; try again")

    async def _read_records(self, keys: Array) -> bool:
        """Read records into the cache, along with the position that they stand at. False if it met a write."""
        if not (found := await self.store.read(keys)):
            await asyncio.sleep(0.002)
            return False
        position, records = found
        await self._follow(position)
        self.graph.cache.keep(keys, records)
        return True

    async def _follow(self, position: Position) -> None:
        """Outdate the cached records that have changed up to Redis's position."""
        start, end, newest = self.position.offset, position.offset, self.position.newest
        if end < start:
            raise UnsoundError
        if end - start > MOST_STALE:
            self._empty_cache()
        elif end > start and len(self.graph.cache):
            try:
                change = await self.database.read(
                    lambda connection: read_change(connection, self.model, start, end, newest, features=False)
                )
                self.graph.cache.outdate(change.nodes())
                if change.entries.size < end - start:  # Some were erased meanwhile, so their nodes are not known.
                    self._empty_cache()
            except UnavailableError:
                self._empty_cache()
        self.position, self.graph.newest, self.heard = position, position.newest, time.monotonic()

    async def take_over(self, epoch: int) -> None:
        self.store.redis.refuse_if_down()
        await self.store.take_over(epoch)
        await self._follow(await self.store.position())

    async def discard(self) -> None:
        with contextlib.suppress(UnavailableError):
            await self.store.drop()

    async def drop_erased(self, keys: list[int]) -> None:
        self._empty_cache()
        await drop_records(self.store.redis, self.store.hashes, keys)

    async def apply(
        self, change: Change, start: int, position: Position, epoch: int, cases: Mapping[str, Cases]
    ) -> dict[str, Array]:
        keys, asked_about = change.nodes(), np.concatenate([NOTHING, *(each.node for each in cases.values())])
        await self._fetch(keys, keys if self.graph.updates_read_neighbours else asked_about)
        if self.position.offset != start:
            raise PassingError("node memory moved while a batch was being read")
        try:
            probabilities = change.apply_to(self.graph, cases)
            await self.store.write(epoch, self.position, position, self.graph.records(keys))
        except BaseException:
            self._empty_cache()  # It is ahead of a write that may not have happened.
            raise
        self.position = position
        return probabilities
