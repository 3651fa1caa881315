"""Keeps the log to CPDG_KEEP_EVENTS_FOR."""

import asyncio
import time

import structlog

from app.housekeeping import clear_leftovers
from app.memory.lease import UpdaterLease
from app.memory.order import EVENTS_A_SECOND_OF_REST
from app.memory.state import ServingState
from app.sql import trimming

log = structlog.get_logger()


class Retention:
    """Every API process has one, and that of the lease's holder does the work."""

    def __init__(self, state: ServingState, lease: UpdaterLease) -> None:
        self.state, self.lease, self._trimmed_at = state, lease, float("-inf")

    async def trim_if_due(self) -> None:
        """Each trim costs a rebuild, so it rests after one, even where old events keep arriving."""
        state, keep, database = self.state, self.state.settings.keep_events, self.state.database.blocking
        has_rested = time.monotonic() > self._trimmed_at + state.head.events / EVENTS_A_SECOND_OF_REST
        if not self.lease.held or not has_rested or not (keep or state.head.trimming):
            return
        head = await state.refresh()
        before = await state.database.read(lambda connection: trimming.due_before(connection, keep)) if keep else None
        if before is not None:
            log.info("trimmed", events=await asyncio.to_thread(trimming.trim, database, before))
        elif head.trimming:
            await asyncio.to_thread(trimming.finish, database)
        else:
            return
        self._trimmed_at = time.monotonic()
        await asyncio.to_thread(clear_leftovers, state.settings, database)
