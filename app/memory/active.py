"""Which build this process answers from. Every API process follows the database's word on that."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable, Sequence
from functools import partial
from typing import TypeVar

import numpy as np
from sqlalchemy import Connection

from app import limits
from app.errors import UnavailableError
from app.events.values import Role, is_odd, readings, required
from app.memory import snapshots
from app.memory.builds import Build, BuildName, RedisBuild
from app.memory.redis_client import RedisClient, RedisFullError, no_room
from app.memory.store import RECORDS_A_COMMAND, Position, RedisStore, UnsoundError, drop_builds, hash_names
from app.memory.warm_up import warm_up
from app.settings import Settings
from app.sql import erasure
from app.sql.database import USUAL, Database
from app.sql.head import Head, next_number, read_head
from app.sql.spelling import stored_as_written
from app.storage import Storage
from model.errors import DamagedError
from model.events import NOTHING, Array
from model.predictor import Predictor
from model.state.table import Table, record_type

T = TypeVar("T")

REDIS_OVERHEAD = 100  # bytes for each record
NO_MODEL = "no model has been trained yet: run `cpdg train`, or POST /admin/retrain with the admin key"


class Active:
    def __init__(self, settings: Settings, database: Database) -> None:
        self.settings, self.database, self.storage = settings, database, Storage.of(settings)
        self.redis = RedisClient.of(settings)
        self.build: Build | None = None
        self.erased = NOTHING  # nodes that the build still has but must not show
        self.problem: Callable[[], str | None] = lambda: None  # why there is no build, if the updater knows
        with database.read() as connection:
            self.head, self.head_read = read_head(connection), time.monotonic()
        self._loaded: dict[str, Predictor] = {}
        self._loading, self._following = asyncio.Lock(), asyncio.Lock()

    async def read(self, query: Callable[[Connection], T], patience: float = USUAL) -> T:
        def run() -> T:
            with self.database.read(patience) as connection:
                return query(connection)

        return await asyncio.to_thread(run)

    async def write(self, change: Callable[[Connection], T], patience: float = USUAL, *, commit: bool = True) -> T:
        def run() -> T:
            with self.database.write(patience, commit=commit) as connection:
                return change(connection)

        return await asyncio.to_thread(run)

    async def read_ids(self, role: Role, texts: Sequence[str]) -> list[str]:
        """Ids as they are read. The log is asked only about one that is oddly written, such as " a1 "."""
        if not any(map(is_odd, texts)):
            return list(texts)
        bipartite = self.head.bipartite
        found = await self.read(
            lambda connection: readings(role, texts, partial(stored_as_written, connection, bipartite))
        )
        return [required(role, text, found.get(text, text)) for text in texts]

    def require(self) -> Build:
        if self.build:
            return self.build
        if not self.head.version:
            raise UnavailableError(NO_MODEL)
        raise UnavailableError(f"node memory is not ready yet: {self.problem() or 'try again shortly'}")

    @contextlib.asynccontextmanager
    async def holding(self, keys: Array, neighbours: bool = True) -> AsyncIterator[Build]:
        """The build that serves, standing still, with these nodes' records in its table."""
        while True:
            build = self.require()
            async with build.lock:
                if build is not self.build:
                    continue
                try:
                    await build.fetch(keys, build.predictor.memory.neighbours if neighbours else 0)
                except UnsoundError:
                    await self.refresh()  # another process may have switched builds and dropped this one
                    if build is self.build:
                        raise
                    continue
                yield build
                return

    def rows(self, build: Build, keys: Array) -> Array:
        """An erased node is a stranger from the moment of its erasure."""
        rows = build.table.index.find(keys)
        return np.where(np.isin(keys, self.erased), 0, rows) if len(self.erased) else rows

    async def serves(self, version: str) -> bool:
        """Wait a bounded time for this version to be the one that answers."""
        deadline = time.monotonic() + 2 * limits.SECONDS_TO_APPLY
        while not (serving := bool(self.build and self.build.name.version == version)) and time.monotonic() < deadline:
            with contextlib.suppress(DamagedError):  # The version that is being left may be the damaged one.
                await self.refresh()
            await asyncio.sleep(0.05)
        return serving

    async def applied_offset(self) -> int:
        async with self.holding(NOTHING) as build:
            return build.position.offset

    async def predictor(self, version: str) -> Predictor:
        async with self._loading:
            if version not in self._loaded:
                predictor, _ = await asyncio.to_thread(self.storage.load_model, version)
                await asyncio.to_thread(warm_up, predictor.requires_grad_(False))
                serving = {self.build.name.version: self.build.predictor} if self.build else {}
                self._loaded = {**serving, version: predictor}
            return self._loaded[version]

    async def refresh(self) -> Head:
        """Read the head, and open the build that it names."""
        async with self._following:
            head, erased = await self.read(
                lambda connection: (read_head(connection), erasure.still_in_memory(connection))
            )
            self.head, self.head_read = head, time.monotonic()
            if self.redis and head.build and (not self.build or str(self.build.name) != head.build):
                name = BuildName.of(head.build)
                self.build = self._in_redis(name, await self.predictor(name.version), Position(-1, 0, False))
                self.build.ordered = head.ordered
            if erased or not self.build or self.build.name.erasures == head.erasures:
                self.erased = np.array(erased, np.int64)
            return head

    async def switch(self, build: Build, commit: Callable[[Connection], None]) -> None:
        async with self._following:
            await self.write(commit)
            if self.build:
                self.build.retired = True
                await self.build.discard()  # first, so that no replica answers from it after this one has moved on
            self.build = build
        await self.refresh()

    def _in_redis(self, name: BuildName, predictor: Predictor, position: Position) -> RedisBuild:
        assert self.redis
        hashes = hash_names(self.head.deployment, str(name), cluster=self.settings.redis_cluster)
        store = RedisStore(self.redis, hashes, record_type(predictor.memory.size))
        return RedisBuild(name, predictor, position, store, self.database, self.settings.cached_nodes)

    async def make_build(self, version: str, epoch: int, *, in_order: bool = False) -> Build:
        """Activating, rolling back, recovering, reordering and erasing all come down to this."""
        predictor = await self.predictor(version)
        table, offset, erasures, ordered, live = await asyncio.to_thread(
            snapshots.restore, self.database, self.storage, version, predictor, in_order=in_order
        )
        position = Position(offset, snapshots.newest_time(table), live)
        name = BuildName(version, erasures, await self.write(lambda connection: next_number(connection, "last_build")))
        build = self._in_redis(name, predictor, position) if self.redis else Build(name, predictor, table, position)
        build.ordered = ordered
        if isinstance(build, RedisBuild):
            await self._fill(build, table, epoch)
        return build

    async def _fill(self, build: RedisBuild, table: Table, epoch: int) -> None:
        store, position = build.store, build.position
        serving = BuildName.of(self.head.build).number if self.head.build else None
        await drop_builds(store.redis, self.head.deployment, build.name.number, keep=serving)
        needed = len(table) * (store.record.itemsize + REDIS_OVERHEAD)
        await store.redis.check_room(needed)
        try:
            await store.write(epoch, None, position, table.records(NOTHING))
            for start in range(1, len(table) + 1, RECORDS_A_COMMAND):
                records = table.records(np.arange(start, min(start + RECORDS_A_COMMAND, len(table) + 1)))
                await store.write(epoch, position, position, records)
        except BaseException as error:
            await build.discard()  # If Redis is full, the build that serves needs the room.
            if isinstance(error, RedisFullError):
                raise no_room(needed) from error
            raise
