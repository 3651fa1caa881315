"""A build: one version's node memory, made from a snapshot and the log. It lies in this process, or in Redis."""

import asyncio
import contextlib
import time
from typing import NamedTuple, Self

import numpy as np
from sqlalchemy import Connection

from app.errors import PassingError, UnavailableError
from app.memory.store import Position, RedisStore, UnsoundError, drop_records
from app.sql.database import Database
from app.sql.log import Stretch, read_stretch, read_unstated
from model.events import Array, Labels
from model.labels.known import apply_log, assumed_delay, in_effect
from model.predictor import Predictor
from model.state.needs import missing_keys
from model.state.table import Table

WINDOW = 2000
MOST_STALE = 20_000  # entries; a cache that is further behind starts afresh
KEPT_SHARE = 0.8  # of a full cache
TRUSTED_SECONDS = 0.1
PATIENCE = 200  # reads that may each meet a write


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


def read_falling_due(connection: Connection, predictor: Predictor, end: int, since: int, until: int) -> Labels:
    """The labels up to an offset whose assumed delay runs out between these two times."""
    delay, question = assumed_delay(predictor), predictor.question
    assert delay is not None and question
    return read_unstated(connection, end, since - delay, until - delay, question.reported)


def read_step(
    connection: Connection, predictor: Predictor, start: int, end: int, newest: int, *, features: bool = True
) -> tuple[Stretch, int]:
    """What moves memory from one offset to another, and the time of the newest event by then.

    Its labels are those that take effect: not the ones that must still wait, but also earlier ones that are now due.
    """
    stretch = read_stretch(connection, start, end, predictor.features.names if features else ())
    later = int(stretch.events.time.max(initial=newest))
    if assumed_delay(predictor) is None:
        return stretch, later
    due = read_falling_due(connection, predictor, start, newest, later)
    return stretch._replace(labels=Labels.join([due, in_effect(predictor, stretch.labels, later)])), later


class Build:
    """In this process. Hold `lock` from `fetch` until the table has been used, so that it stays at one position."""

    def __init__(self, name: BuildName, predictor: Predictor, table: Table, position: Position) -> None:
        self.name, self.predictor, self.table, self.position = name, predictor, table, position
        self.lock, self.retired = asyncio.Lock(), False
        self.ordered = 0  # Events up to this offset were applied in time order, and the rest as they came.
        self.sole_writer_until = 0.0  # on the monotonic clock, while this process is sure to hold the lease

    async def fetch(self, keys: Array, neighbours: int) -> None:
        """Bring the table up to date for these nodes, and for the partners of their newest events."""

    async def take_over(self, epoch: int) -> None:
        """Become the one that writes, and check that the records are sound."""

    async def discard(self) -> None:
        """Free its records."""

    async def drop_erased(self, keys: list[int]) -> None:
        """Remove these nodes' records from any store, ahead of the rebuild."""

    async def move_on(self, stretch: Stretch, start: int, position: Position, epoch: int) -> None:
        apply_log(self.predictor, self.table, stretch.events, stretch.labels)
        self.position = position


class RedisBuild(Build):
    """In Redis, with the table as a bounded cache. The log tells which cached records a new offset has outdated."""

    def __init__(
        self,
        name: BuildName,
        predictor: Predictor,
        position: Position,
        store: RedisStore,
        database: Database,
        capacity: int,
    ) -> None:
        super().__init__(name, predictor, predictor.table(WINDOW), position)
        self.store, self.database, self.capacity = store, database, capacity
        self.uses = np.zeros(1, np.uint8)  # by row, and 0 where the record is outdated
        self.heard = 0.0  # when Redis last gave its position

    def _forget(self) -> None:
        self.table, self.uses, self.heard = self.predictor.table(WINDOW), np.zeros(1, np.uint8), 0.0

    def _evict(self) -> None:
        """Keep the most used records. Counts are halved, so that what was popular long ago can leave."""
        uses = self.uses[: self.table.index.size]
        kept = uses > 0
        kept[np.argsort(~uses, kind="stable")[int(KEPT_SHARE * self.capacity) :]] = False
        uses = uses[self.table.retain(kept)]
        self.uses[:] = 0
        self.uses[: len(uses)] = uses - uses // 2

    async def fetch(self, keys: Array, neighbours: int) -> None:
        self.store.redis.refuse_if_down()
        if len(self.table) > self.capacity:
            self._evict()
        # The one writer has no need to ask where the records stand, but it must still notice that Redis is gone.
        confirmed = time.monotonic() < min(self.sole_writer_until, self.heard + TRUSTED_SECONDS)
        for _ in range(PATIENCE):
            missing = missing_keys(self.table.traces, self.table.index.cells, self.uses, keys, neighbours)
            if not len(missing):
                if confirmed:
                    return
                before = self.position
                await self._follow(await self.store.position())
                if self.position == before:
                    return
            elif found := await self.store.read(missing := np.unique(missing)):
                await self._follow(found[0])
                self._keep(missing, found[1])
            else:
                await asyncio.sleep(0.002)
                continue
            confirmed = True
        raise UnavailableError("node memory is changing too fast to be read; try again")

    def _keep(self, keys: Array, records: Array) -> None:
        rows = self.table.admit(keys)
        self.table.load(records)
        if len(self.uses) < len(self.table.traces):
            self.uses = np.pad(self.uses, (0, len(self.table.traces) - len(self.uses)))
        self.uses[rows] = 1

    async def _follow(self, position: Position) -> None:
        start, end = self.position.offset, position.offset
        if end < start:
            raise UnsoundError
        if end - start > MOST_STALE:
            self._forget()
        elif end > start and len(self.table):
            try:
                stretch = await asyncio.to_thread(self._read, start, end)
                self.uses[self.table.index.find(touched(stretch))] = 0
                if stretch.entries < end - start:  # some were erased meanwhile, so their nodes are not known
                    self._forget()
            except UnavailableError:
                self._forget()
        self.position, self.heard = position, time.monotonic()

    def _read(self, start: int, end: int) -> Stretch:
        with self.database.read() as connection:
            return read_step(connection, self.predictor, start, end, self.position.newest, features=False)[0]

    async def take_over(self, epoch: int) -> None:
        self.store.redis.refuse_if_down()
        await self.store.take_over(epoch)
        await self._follow(await self.store.position())

    async def discard(self) -> None:
        with contextlib.suppress(UnavailableError):
            await self.store.drop()

    async def drop_erased(self, keys: list[int]) -> None:
        self._forget()
        await drop_records(self.store.redis, self.store.hashes, keys)

    async def move_on(self, stretch: Stretch, start: int, position: Position, epoch: int) -> None:
        await self.fetch(keys := touched(stretch), self.predictor.memory.reach)
        if (before := self.position).offset != start:
            raise PassingError("node memory moved while a batch was being read")
        try:
            apply_log(self.predictor, self.table, stretch.events, stretch.labels)
            await self.store.write(epoch, before, position, self.table.records(self.table.index.find(keys)))
        except BaseException:
            self._forget()  # the cache is ahead of a write that may not have happened
            raise
        self.position = position


def touched(stretch: Stretch) -> Array:
    return np.unique(
        np.concatenate([stretch.events.src, stretch.events.dst, stretch.labels.node, stretch.labels.partner])
    )
