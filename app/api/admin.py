"""Jobs, versions and erasure. The guard lets only the admin key through to these."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import Annotated, Any

from fastapi import APIRouter, Path, Query, Request
from sqlalchemy import Connection

from app import admin
from app.api import examples
from app.api.bodies import Body, service_of
from app.api.parameters import DryRun, QueryNode
from app.errors import ConflictError, NotFoundError
from app.events.schema import Id
from app.sql import erasure, imports, jobs, versions
from app.sql.database import LONG
from model.errors import DamagedError

router = APIRouter(prefix="/admin", tags=["admin"])

JOBS_LISTED = 100
RETRAIN = Body(admin.Retrain, examples.RETRAIN, required=False)

Number = Annotated[int, Path(ge=0, lt=2**62, openapi_examples=examples.one(1))]
VersionName = Annotated[str, Path(pattern=r"^[\w.-]{1,64}$", openapi_examples=examples.one("v1"))]


async def _outcome(rehearsal: Awaitable[Any]) -> dict[str, Any]:
    try:
        return {"dry_run": True, "would": await rehearsal}
    except (NotFoundError, ConflictError) as error:
        return {"dry_run": True, "refused": str(error)}


async def _rehearse(request: Request, change: Callable[[Connection], Any]) -> dict[str, Any]:
    """Make the change in a transaction that is rolled back, and tell what came of it."""
    return await _outcome(service_of(request).active.write(change, LONG, commit=False))


@router.post("/retrain", status_code=202, openapi_extra=RETRAIN.openapi())
async def retrain(request: Request, dry_run: DryRun = False) -> dict[str, Any]:
    """Queue a training job, or join an equal one."""
    wanted = await RETRAIN.read(request)

    def queue(connection: Connection) -> dict[str, Any]:
        return admin.show_job(admin.request_training(connection, wanted))

    return await (_rehearse(request, queue) if dry_run else service_of(request).active.write(queue))


@router.get("/jobs")
async def list_jobs(request: Request) -> list[dict[str, Any]]:
    """Newest first."""
    newest = await service_of(request).active.read(lambda connection: jobs.newest(connection, JOBS_LISTED))
    return [admin.show_job(job) for job in newest]


@router.get("/jobs/{number}")
async def get_job(request: Request, number: Number) -> dict[str, Any]:
    """A job's state, progress and results."""
    return admin.show_job(await service_of(request).active.read(lambda connection: jobs.get(connection, number)))


@router.post("/jobs/{number}/cancel")
async def cancel_job(request: Request, number: Number, dry_run: DryRun = False) -> dict[str, Any]:
    """Stop a job that waits or runs."""

    def cancel(connection: Connection) -> dict[str, Any]:
        return admin.show_job(jobs.cancel(connection, number))

    return await (_rehearse(request, cancel) if dry_run else service_of(request).active.write(cancel))


@router.get("/models")
async def list_models(request: Request) -> list[dict[str, Any]]:
    """Newest first, with settings and metrics. `active` marks the chosen one, and `serving` the one that answers."""
    service = service_of(request)
    answering = await service.health.answering()
    return await service.active.read(lambda connection: admin.show_versions(connection, answering))


async def _activate(request: Request, choose: Callable[[Connection], str], dry_run: bool) -> dict[str, Any]:
    active = service_of(request).active

    async def switch() -> dict[str, Any]:
        name = await asyncio.to_thread(admin.activate, active.database, active.storage, choose, commit=not dry_run)
        return {"version": name} if dry_run else {"version": name, "serving": await active.serves(name)}

    return await (_outcome(switch()) if dry_run else switch())


@router.post("/models/{version}/activate")
async def activate(request: Request, version: VersionName, dry_run: DryRun = False) -> dict[str, Any]:
    """Switch to a version. `serving` is false while its memory is still being built."""
    return await _activate(request, lambda _: version, dry_run)


@router.post("/models/rollback")
async def roll_back(request: Request, dry_run: DryRun = False) -> dict[str, Any]:
    """Switch to the version that served before this one."""
    return await _activate(request, versions.previous, dry_run)


async def _erase(request: Request, remove: Callable[[Connection], erasure.Removed], dry_run: bool) -> dict[str, Any]:
    if dry_run:
        return await _rehearse(request, remove)
    active = service_of(request).active
    removed = await asyncio.to_thread(admin.erase, active.settings, active.database, remove)
    with contextlib.suppress(DamagedError):  # The erasure stands even if this replica cannot load its model.
        await active.refresh()
    return removed


@router.delete("/nodes")
async def erase_node(request: Request, node: QueryNode, dry_run: DryRun = False) -> dict[str, Any]:
    """Erase a node's events and labels for good. Answers how many went."""
    return await _erase(request, lambda connection: erasure.erase_node(connection, node), dry_run)


@router.get("/events")
async def list_events(
    request: Request,
    node: Annotated[Id | None, Query()] = None,
    oldest: bool = False,
    limit: Annotated[int, Query(ge=1, le=1000)] = 20,
) -> list[dict[str, Any]]:
    """The newest or the oldest events by their own times, of the whole log or of one node."""
    active = service_of(request).active
    return await active.read(lambda connection: admin.show_events(connection, node, oldest, limit), LONG)


@router.delete("/events")
async def delete_event(
    request: Request,
    id: Annotated[Id | None, Query(openapi_examples=examples.one(examples.EVENT_ID))] = None,
    offset: Annotated[int | None, Query(ge=0, lt=2**62)] = None,
    dry_run: DryRun = False,
) -> dict[str, Any]:
    """Delete one event, by its id or its offset."""
    return await _erase(request, lambda connection: erasure.delete_event(connection, name=id, offset=offset), dry_run)


@router.get("/imports")
async def list_imports(request: Request) -> list[dict[str, Any]]:
    """Oldest first."""
    return [admin.show_import(row) for row in await service_of(request).active.read(imports.listed)]


@router.delete("/imports/{number}")
async def undo_import(request: Request, number: Number, dry_run: DryRun = False) -> dict[str, Any]:
    """Erase what only this import had."""
    return await _erase(request, lambda connection: erasure.undo_import(connection, number), dry_run)
