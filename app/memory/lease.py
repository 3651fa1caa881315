"""The updater's lease. Every API process tries to hold it, and the one that does writes to Redis."""

import contextlib
import time
from collections.abc import Iterator
from typing import Any

from app.errors import ConflictError, UnavailableError
from app.memory.sharing import objection, store_name
from app.memory.state import ServingState
from app.memory.store import FencedError
from app.sql import leases
from app.sql.leases import Lease, LeaseLostError


class UpdaterLease:
    def __init__(self, state: ServingState) -> None:
        self.state = state
        self.held: Lease | None = None
        self.sure_until = 0.0  # on the monotonic clock

    @property
    def epoch(self) -> int | None:
        """The epoch to write memory with, or None if another process writes it. Memory in this process is its own."""
        if not self.state.redis:
            return 0
        return self.held.epoch if self.held else None

    async def hold(self, health: dict[str, Any]) -> None:
        """Renew the lease, or take it if it is free. Other processes learn the holder's `health` from it."""
        settings, database, began = self.state.settings, self.state.database, time.monotonic()
        report = health | {"store": store_name(settings)}
        with self.until_lost():
            if held := self.held:
                await database.write(lambda connection: held.renew(connection, report=report))
            elif not await database.read(lambda connection: leases.is_held(connection, leases.UPDATER)):
                self.held = await database.write(
                    lambda connection: leases.take(connection, leases.UPDATER, settings.lease_seconds, report)
                )
            elif self.state.redis and (reason := await objection(settings, database.blocking, self.state.redis)):
                raise ConflictError(reason)
            self.sure_until = began + self.held.seconds / 2 if self.held else 0

    @contextlib.contextmanager
    def until_lost(self) -> Iterator[None]:
        """End the block quietly if another process turns out to have taken over."""
        try:
            yield
        except LeaseLostError, FencedError:
            self.held, self.sure_until = None, 0

    async def release(self) -> None:
        if self.held:
            if self.state.build:
                self.state.build.sole_writer_until = 0
            with contextlib.suppress(UnavailableError):
                await self.state.database.write(self.held.release)
