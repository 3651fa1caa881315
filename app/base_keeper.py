"""Keeps the base model fitted to the log, for as long as no trained version serves."""

import asyncio
import time

from sqlalchemy import Connection

from app.base_fits import LEAST_GROWTH, growth_since, refit
from app.memory.lease import UpdaterLease
from app.memory.state import ServingState
from app.sql import jobs, versions
from app.sql.head import Head, is_base, read_head
from app.sql.versions import Version
from app.status import BaseStatus
from model.errors import DamagedError

# A new fit is due when the log has grown by such a share, and so many times the last fit's length has passed since.
# The first keeps all fits together to five times the cost of the last. The second lets a quiet log catch up.
GROWTH_AND_WAIT = ((0.25, 2), (LEAST_GROWTH, 100))
SHORTEST_FIT_SECONDS = 0.5


def base_status(connection: Connection, name: str | None) -> BaseStatus | None:
    """Why this version serves, if it is the base model."""
    if not name or not is_base(name):
        return None
    if not (trained := versions.newest_trained(connection)):
        reason = "no version has been trained yet: run `cpdg train`, or POST /admin/retrain with the admin key"
    elif (chosen := read_head(connection).trained_version) is not None:
        reason = f"{chosen} is activated, and is not serving yet"
    elif versions.get(connection, trained).activated:
        reason = f"it was activated in place of {versions.last_trained_to_serve(connection)}"
    else:
        reason = jobs.note_on(connection, trained) or f"{trained} is not activated"
    return {"reason": reason, "events": versions.metrics(connection, name).get("base", {}).get("events")}


class BaseKeeper:
    """Every API process has one, and that of the lease's holder does the work."""

    def __init__(self, state: ServingState, lease: UpdaterLease) -> None:
        self.state, self.lease, self.storage = state, lease, state.maker.storage
        self._fitted_at, self._took = float("-inf"), SHORTEST_FIT_SECONDS

    async def refit_if_due(self) -> None:
        if not self.lease.held or not (head := self.state.head).wants_base:
            return
        name = head.version
        serving = await self.state.database.read(lambda connection: versions.get(connection, name)) if name else None
        if not serving or self._is_outdated(serving, head) or await asyncio.to_thread(self._is_damaged, serving):
            began = time.monotonic()
            await asyncio.to_thread(refit, self.state.settings, self.state.database.blocking, serving)
            self._fitted_at = time.monotonic()
            self._took = max(self._fitted_at - began, SHORTEST_FIT_SECONDS)
            await self.state.refresh()

    def _is_outdated(self, serving: Version, head: Head) -> bool:
        waited = (time.monotonic() - self._fitted_at) / self._took
        return any(growth_since(serving, head) >= growth and waited >= wait for growth, wait in GROWTH_AND_WAIT)

    def _is_damaged(self, serving: Version) -> bool:
        try:
            if not self.state.build:
                self.storage.read_checked(self.storage.model_file(serving.version))
        except DamagedError:
            return True
        return False
