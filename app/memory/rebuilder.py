"""Replaces the serving build when it is of the wrong version, holds erased data, is unsound, or is out of order."""

import contextlib

import structlog
from sqlalchemy import Connection

from app.memory.builds import Build, BuildName
from app.memory.order import ReorderTimer
from app.memory.store import drop_builds
from app.memory.updater import Updater
from app.sql import erasure, leases
from app.sql.head import change_head
from app.sql.leases import LeaseLostError

log = structlog.get_logger()


class Rebuilder:
    def __init__(self, updater: Updater) -> None:
        self.updater, self.state, self.lease, self.reorder = updater, updater.state, updater.lease, ReorderTimer()

    async def load_coming_version(self) -> None:
        """Load a newly activated model and its catalogue early, so that the switch to it takes no time."""
        if version := self.state.head.version:
            await self.state.maker.catalogue(version, self.state.head.erasures)

    async def follow_catalogue(self) -> None:
        """Take in changed attributes as they come, so that no query finds many waiting."""
        if build := self.state.build:
            await build.catalogue.catch_up(self.state.head.described)

    async def rebuild_if_needed(self) -> None:
        state, head, old, epoch = self.state, self.state.head, self.state.build, self.lease.epoch
        is_being_opened = state.redis and not old and head.build and BuildName.of(head.build).version == head.version
        if epoch is None or not head.version or is_being_opened:
            return
        is_unsound = old is not None and old is self.updater.unsound
        is_current = bool(
            old and not is_unsound and (old.name.version, old.name.erasures) == (head.version, head.erasures)
        )
        if old and is_current and not self.reorder.is_due(head, old.ordered):
            return
        with self.lease.until_lost():
            if old and is_unsound:
                await old.discard()  # What is left of it may take the room that the new build needs.
            await self._switch_to(await state.maker.make(head, epoch, in_order=is_current), epoch)
            if is_current:
                self.reorder.note_rebuilt()

    async def _catch_up(self, build: Build, epoch: int) -> None:
        while await self.updater.apply_next_slice(build, epoch):
            pass

    async def _switch_to(self, build: Build, epoch: int) -> None:
        state, old, held = self.state, self.state.build, self.lease.held

        def commit(connection: Connection) -> None:
            if state.redis:
                if not held or held.epoch != epoch:
                    raise LeaseLostError(leases.UPDATER)
                held.renew(connection)
            change_head(connection, build=str(build.name), ordered=build.ordered)
            erasure.note_rebuilt(connection, build.name.erasures)

        async with contextlib.AsyncExitStack() as locks:
            try:
                await self._catch_up(build, epoch)
                if old:  # It stands still for the last slice, so that no later answer is behind an earlier one.
                    await locks.enter_async_context(old.lock)
                    await self._catch_up(build, epoch)
            except BaseException:
                await build.discard()
                raise
            await state.switch(build, commit)
            if state.redis:
                await drop_builds(state.redis, state.head.deployment, build.name.number)
        log.info("serving", version=build.name.version, offset=build.position.offset, build=str(build.name))
