"""Tails the log into node memory."""

import asyncio
import contextlib
import time

from sqlalchemy import Connection

from app import limits
from app.errors import UnavailableError
from app.memory.accuracy import LiveAccuracy
from app.memory.builds import WINDOW, Build
from app.memory.changes import Change, read_change
from app.memory.lease import UpdaterLease
from app.memory.state import ServingState
from app.memory.store import Position, UnsoundError
from app.sql.head import Head, read_head
from app.telemetry import APPLIED_EVENTS, UNKNOWN_FEATURES
from app.watching.watcher import Watcher

POLL_SECONDS = 0.02  # how soon another process's events are noticed
AUDIT_SECONDS = 0.5  # how often the records are checked to be sound


class Updater:
    """Every API process has one, and the one that may write memory does the work."""

    def __init__(self, state: ServingState, lease: UpdaterLease) -> None:
        self.state, self.lease, self.accuracy = state, lease, LiveAccuracy()
        self.watcher = Watcher(state, lease)
        self.unsound: Build | None = None  # a build that has lost records, and must be made again
        self._failing: Build | None = None
        self._woken, self._moved = asyncio.Event(), asyncio.Condition()
        self._audited_at, self._audited_epoch, self._dropped = 0.0, -1, set[int]()

    def wake(self) -> None:
        """Say that the log has grown, so that the next step need not wait for a poll."""
        self._woken.set()

    async def run_once(self) -> None:
        """One turn of its loop: apply the next slice of the log, or else wait a moment for one."""
        self._woken.clear()
        build, epoch, is_behind = self.state.build, self.lease.epoch, False
        if build and epoch is not None and build is not self.unsound:
            with self.lease.until_lost():
                is_behind = await self._check_and_apply(build, epoch)
        if not is_behind:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(POLL_SECONDS):
                    await self._woken.wait()

    async def _check_and_apply(self, build: Build, epoch: int) -> bool:
        try:
            await self._drop_erased(build)
            await self._audit(build, epoch)
            build.sole_writer_until = self.lease.sure_until
            is_behind = await self.apply_next_slice(build, epoch)
            self._failing = self.unsound = None
            return is_behind
        except BaseException as error:
            self._audited_at, self._failing, build.sole_writer_until = 0, build, 0
            self.unsound = build if isinstance(error, UnsoundError) else None
            raise
        finally:
            async with self._moved:
                self._moved.notify_all()

    async def _drop_erased(self, build: Build) -> None:
        """Remove erased records at once, since the rebuild may have to wait for room."""
        erased = set(self.state.erased.tolist())
        if erased - self._dropped:
            async with build.lock:
                await build.drop_erased(list(erased))
        self._dropped = erased

    async def _audit(self, build: Build, epoch: int) -> None:
        if epoch != self._audited_epoch or time.monotonic() > self._audited_at + AUDIT_SECONDS:
            async with build.lock:
                if not build.retired:
                    await build.take_over(epoch)
            self._audited_at, self._audited_epoch = time.monotonic(), epoch

    async def apply_next_slice(self, build: Build, epoch: int) -> bool:
        """Apply the next slice of the log to a build. Returns whether there is more."""
        start, newest, *_ = build.position

        def read(connection: Connection) -> tuple[Head, Change | None]:
            head = read_head(connection)
            end = min(head.offset, start + WINDOW)
            return head, read_change(connection, build.model, start, end, newest) if end > start else None

        head, change = await self.state.database.read(read)
        if head.offset < start:  # The database was wound back, and memory holds events that the log does not.
            raise UnsoundError
        if change is None:
            return False
        async with build.lock:
            if build.retired:
                return False
            if build.position.offset != start:  # It has moved meanwhile, so the slice must be read again.
                return True
            await self.accuracy.sample(build, change.entries.events)
            drawn = self.watcher.draw(build, change.entries) if build is self.state.build else {}
            cases = {task: each.cases for task, each in drawn.items() if len(each.offsets)}
            position = Position(min(head.offset, start + WINDOW), change.newest, head.live, head.described)
            self.watcher.note_events(build, drawn, await build.apply(change, start, position, epoch, cases))
        if build is self.state.build:
            APPLIED_EVENTS.inc(len(change.entries.events))
            UNKNOWN_FEATURES.inc(change.entries.unknown_features)
        return build.position.offset < head.offset

    async def wait_until_applied(self, offset: int) -> bool:
        """Wait a bounded time until queries see the log up to this offset. Returns whether they do."""
        self.wake()
        with contextlib.suppress(TimeoutError, UnavailableError):
            async with asyncio.timeout(limits.SECONDS_TO_APPLY):
                while (build := self.state.build) and build is not self.unsound:
                    if self.lease.epoch is None:  # Another process does the work, so ask Redis how far it is.
                        if await self.state.applied_offset() >= offset:
                            return True
                        await asyncio.sleep(POLL_SECONDS / 4)
                    elif build.position.offset >= offset:
                        return True
                    elif build is self._failing:
                        break
                    else:
                        async with self._moved:
                            await self._moved.wait()
        return False
