"""Background work that no query waits for."""

import asyncio

from app.memory import snapshots
from app.memory.lease import UpdaterLease
from app.memory.state import ServingState
from app.sql import versions
from app.storage import Snapshot


async def renew_snapshot(state: ServingState, lease: UpdaterLease) -> None:
    """Take a new snapshot of the serving version, if the log has grown enough since its last."""
    if not lease.held or not (build := state.build):
        return
    version = await state.database.read(lambda connection: versions.get(connection, build.name.version))
    since = build.position.offset - Snapshot.named(version.snapshot).offset if version.snapshot else 0
    if since >= state.settings.snapshot_after_events:
        await asyncio.to_thread(
            snapshots.renew, state.database.blocking, state.maker.storage, version.version, build.graph
        )


async def finish_erasures(state: ServingState) -> None:
    """Finish an erasure that a long reader or a crash held up."""
    await asyncio.to_thread(state.database.blocking.scrub)
