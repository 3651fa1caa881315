"""Tails the log into node memory. Every API process runs one, and the one that holds the lease does the work."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable
from typing import Any

import structlog
from sqlalchemy import Connection

from app import limits
from app.errors import ConflictError, UnavailableError
from app.loops import Failures, Loop
from app.memory import snapshots
from app.memory.accuracy import LiveAccuracy
from app.memory.active import Active
from app.memory.builds import WINDOW, Build, BuildName, read_step
from app.memory.order import ReorderTimer
from app.memory.sharing import objection, store_name
from app.memory.store import FencedError, Position, UnsoundError, drop_builds
from app.sql import erasure, leases, versions
from app.sql.head import Head, change_head, read_head
from app.sql.leases import Lease, LeaseLostError
from app.sql.log import Stretch
from app.storage import Snapshot
from app.telemetry import APPLIED_EVENTS, UNKNOWN_FEATURES

POLL_SECONDS = 0.02  # how soon another process's events are noticed
FOLLOW_SECONDS = 0.2
AUDIT_SECONDS = 0.5
SLOWEST_REPLAY = 2000  # events a second, from which a rebuild's time limit follows

log = structlog.get_logger()


class Updater:
    def __init__(self, active: Active) -> None:
        self.active, self.accuracy = active, LiveAccuracy()
        self.lease: Lease | None = None
        self.health: dict[str, Any] = {}  # the version that answers, and how stale its memory is
        self.wake, self.moved = asyncio.Event(), asyncio.Condition()
        self._audited = self._held_until = 0.0
        self._failing: Build | None = None
        self._unsound: Build | None = None
        self._reorder, self._dropped = ReorderTimer(), set[int]()

        def replay_limit() -> float:
            return 600 + active.head.events / SLOWEST_REPLAY

        self.loops = [  # In the order in which their errors explain most.
            Loop(Failures("follow", 1), self._follow, FOLLOW_SECONDS, lambda: 300),
            Loop(Failures("lease", 1), self._fenced(self._hold_lease), active.settings.lease_seconds / 6, lambda: 30),
            Loop(Failures("apply", 1), self._fenced(self._tail), 0, lambda: 60),
            Loop(Failures("load"), self._load, FOLLOW_SECONDS, lambda: 300),
            Loop(Failures("rebuild"), self._fenced(self._rebuild), FOLLOW_SECONDS / 4, replay_limit),
            Loop(Failures("snapshot"), self._snapshot, 2, replay_limit),
            Loop(Failures("scrub"), self._scrub, 1, replay_limit),
        ]
        self.failures = [loop.failures for loop in self.loops]
        active.problem = lambda: self.problem

    @property
    def problem(self) -> str | None:
        return next((each.error for each in self.failures if each.error), None)

    async def resign(self) -> None:
        if self.lease:
            if self.active.build:
                self.active.build.sole_writer_until = 0
            with contextlib.suppress(UnavailableError):
                await self.active.write(self.lease.release)

    def _fenced(self, step: Callable[[], Awaitable[None]]) -> Callable[[], Awaitable[None]]:
        async def until_taken_over() -> None:
            try:
                await step()
            except (LeaseLostError, FencedError):
                self.lease, self._held_until = None, 0

        return until_taken_over

    def _report(self) -> dict[str, Any]:
        """What other processes learn of the holder's health."""
        store = store_name(self.active.settings)
        return self.health | {"problem": self.problem, "accuracy": self.accuracy.report(), "store": store}

    async def _hold_lease(self) -> None:
        active, began, report = self.active, time.monotonic(), self._report()
        if lease := self.lease:
            await active.write(lambda connection: lease.renew(connection, report=report))
        elif not await active.read(lambda connection: leases.is_held(connection, leases.UPDATER)):
            seconds = active.settings.lease_seconds
            self.lease = await active.write(lambda connection: leases.take(connection, leases.UPDATER, seconds, report))
            self._audited = 0
        elif active.redis and (reason := await objection(active.settings, active.database, active.redis)):
            raise ConflictError(reason)
        self._held_until = began + self.lease.seconds / 2 if self.lease else 0

    async def _follow(self) -> None:
        await self.active.refresh()

    async def _load(self) -> None:
        """Load a coming version early, so that the switch to it takes no time."""
        if version := self.active.head.version:
            await self.active.predictor(version)

    @property
    def _epoch(self) -> int | None:
        """Memory in this process is its own to write. Only Redis is shared."""
        return 0 if not self.active.redis else self.lease.epoch if self.lease else None

    async def _tail(self) -> None:
        self.wake.clear()
        build, epoch, behind = self.active.build, self._epoch, False
        if build and epoch is not None and build is not self._unsound:
            try:
                await self._drop_erased(build)
                if time.monotonic() > self._audited + AUDIT_SECONDS:
                    async with build.lock:
                        if not build.retired:
                            await build.take_over(epoch)
                    self._audited = time.monotonic()
                build.sole_writer_until = self._held_until
                behind = await self._step(build, epoch)
                self._failing = None
            except BaseException as error:
                self._audited, self._failing, build.sole_writer_until = 0, build, 0
                self._unsound = build if isinstance(error, UnsoundError) else None
                raise
            finally:
                async with self.moved:
                    self.moved.notify_all()
        if not behind:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(POLL_SECONDS):
                    await self.wake.wait()

    async def _drop_erased(self, build: Build) -> None:
        """The rebuild may have to wait for room, and an erased record must not."""
        if (erased := set(self.active.erased.tolist())) - self._dropped:
            async with build.lock:
                await build.drop_erased(list(erased))
        self._dropped = erased

    async def _step(self, build: Build, epoch: int) -> bool:
        """Apply the next stretch of the log. Returns whether there is more."""
        start, newest, _ = build.position

        def read(connection: Connection) -> tuple[Head, tuple[Stretch, int] | None]:
            head = read_head(connection)
            end = min(head.offset, start + WINDOW)
            return head, read_step(connection, build.predictor, start, end, newest) if end > start else None

        head, step = await self.active.read(read)
        if head.offset < start:  # the database was wound back, and memory holds events that the log does not
            raise UnsoundError
        if step is None:
            return False
        stretch, later = step
        async with build.lock:
            if build.position.offset != start or build.retired:
                return not build.retired
            await self.accuracy.sample(build, stretch.events)
            await build.move_on(stretch, start, Position(min(head.offset, start + WINDOW), later, head.live), epoch)
        if build is self.active.build:
            APPLIED_EVENTS.inc(len(stretch.events))
            UNKNOWN_FEATURES.inc(stretch.unknown_features)
        return build.position.offset < head.offset

    async def _catch_up(self, build: Build, epoch: int) -> None:
        while await self._step(build, epoch):
            pass

    async def _rebuild(self) -> None:
        active, head, old, epoch = self.active, self.active.head, self.active.build, self._epoch
        opening = active.redis and not old and head.build and BuildName.of(head.build).version == head.version
        if epoch is None or not head.version or opening:
            return
        sound = bool(old and old is not self._unsound and old.name[:2] == (head.version, head.erasures))
        if old and sound and not self._reorder.is_due(head, old.ordered):
            return
        if old and old is self._unsound:
            await old.discard()  # What is left of it may take the room that the new build needs.
        await self._switch_to(await active.make_build(head.version, epoch, in_order=sound), epoch)
        if sound:
            self._reorder.note_rebuilt()

    async def _switch_to(self, build: Build, epoch: int) -> None:
        active, old, lease = self.active, self.active.build, self.lease

        def commit(connection: Connection) -> None:
            if active.redis:
                if not lease or lease.epoch != epoch:
                    raise LeaseLostError(leases.UPDATER)
                lease.renew(connection)
            change_head(connection, build=str(build.name), ordered=build.ordered)
            erasure.note_rebuilt(connection, build.name.erasures)

        async with contextlib.AsyncExitStack() as held:
            try:
                await self._catch_up(build, epoch)
                if old:  # it stands still for the last stretch, so that no later answer is behind an earlier one
                    await held.enter_async_context(old.lock)
                    await self._catch_up(build, epoch)
            except BaseException:
                await build.discard()
                raise
            await active.switch(build, commit)
            self._unsound = self._failing = None
            if active.redis:
                await drop_builds(active.redis, active.head.deployment, build.name.number)
        log.info("serving", version=build.name.version, offset=build.position.offset, build=str(build.name))

    async def _snapshot(self) -> None:
        active, build = self.active, self.active.build
        if self.lease and build:
            version = await active.read(lambda connection: versions.get(connection, build.name.version))
            since = build.position.offset - Snapshot.named(version.snapshot).offset if version.snapshot else 0
            if since >= active.settings.snapshot_after_events:
                await asyncio.to_thread(
                    snapshots.renew, active.database, active.storage, version.version, build.predictor
                )

    async def _scrub(self) -> None:
        """Finish an erasure that a long reader or a crash held up."""
        await asyncio.to_thread(self.active.database.scrub)

    async def applied(self, offset: int) -> bool:
        """Wait, within a bound, until queries see the log up to this offset."""
        self.wake.set()
        with contextlib.suppress(TimeoutError, UnavailableError):
            async with asyncio.timeout(limits.SECONDS_TO_APPLY):
                while (build := self.active.build) and build is not self._unsound:
                    if self._epoch is None:
                        if await self.active.applied_offset() >= offset:
                            return True
                        await asyncio.sleep(POLL_SECONDS / 4)
                    elif build.position.offset >= offset:
                        return True
                    elif build is self._failing:
                        break
                    else:
                        async with self.moved:
                            await self.moved.wait()
        return False
