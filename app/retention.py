"""Keeps the log to CPDG_KEEP_EVENTS_FOR."""

import asyncio
import time

import structlog

from app.housekeeping import clear_leftovers
from app.memory.lease import UpdaterLease
from app.memory.state import ServingState
from app.sql import trimming

# Each trim costs a replay. So where old events keep arriving, trims are a second apart for so many events in the log.
EVENTS_A_SECOND_OF_REST = 1000

log = structlog.get_logger()


class Retention:
    """Every API process has one, and that of the lease's holder does the work."""

    def __init__(self, state: ServingState, lease: UpdaterLease) -> None:
        self.state, self.lease, self._trimmed_at = state, lease, float("-inf")

    async def trim_if_due(self) -> None:
        state, keep, database = self.state, self.state.settings.keep_events, self.state.database.blocking
        has_rested = time.monotonic() > self._trimmed_at + state.head.events / EVENTS_A_SECOND_OF_REST
        if not self.lease.held or not has_rested or not (keep or state.head.trimming):
            return
        head = await state.refresh()
        if keep and await state.database.read(lambda connection: trimming.is_due(connection, keep)):
            before = await state.database.read(lambda connection: trimming.horizon(connection, keep))
            log.info("trimmed", events=await asyncio.to_thread(trimming.trim, database, before))
        elif head.trimming:
            await asyncio.to_thread(trimming.finish, database)
        else:
            return
        self._trimmed_at = time.monotonic()
        await asyncio.to_thread(clear_leftovers, state.settings, database)
