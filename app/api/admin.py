"""Jobs, versions and erasure. The guard lets only the admin key through to these."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import Annotated, Literal, NotRequired, TypedDict

from fastapi import APIRouter, Depends, Path, Query
from sqlalchemy import Connection

from app import admin, listings
from app.api import examples
from app.api.bodies import Body
from app.api.parameters import DryRun, QueryNode, TheService
from app.errors import ConflictError, NotFoundError
from app.events.schema import Id
from app.listings import ListedEvent, ListedImport, ListedJob, ListedVersion, show_job
from app.service import Service
from app.sql import erasure, jobs, versions
from app.sql.database import LONG
from app.sql.erasure import Removed
from app.training_requests import Retrain, request_training
from model.errors import DamagedError

router = APIRouter(prefix="/admin", tags=["admin"])

JOBS_LISTED = 100
RETRAIN: Body[Retrain] = Body(Retrain, examples.RETRAIN, required=False)

Number = Annotated[int, Path(ge=0, lt=2**62, openapi_examples=examples.one(1))]
VersionName = Annotated[str, Path(pattern=r"^[\w.-]{1,64}$", openapi_examples=examples.one("v1"))]


class DryRunResult[T](TypedDict):
    """What the call would have answered, or why it would have been refused."""

    dry_run: Literal[True]
    would: NotRequired[T]
    refused: NotRequired[str]


class Activation(TypedDict):
    version: str
    serving: NotRequired[bool]  # It is false while the version's memory is still being built.


async def _as_dry_run[T](attempt: Awaitable[T]) -> DryRunResult[T]:
    try:
        return {"dry_run": True, "would": await attempt}
    except (NotFoundError, ConflictError) as error:
        return {"dry_run": True, "refused": str(error)}


async def _write[T](service: Service, change: Callable[[Connection], T], dry_run: bool) -> T | DryRunResult[T]:
    """Make a change. A dry run makes it in a transaction that is rolled back."""
    if dry_run:
        return await _as_dry_run(service.database.write(change, LONG, commit=False))
    return await service.database.write(change)


@router.post("/retrain", status_code=202, openapi_extra=RETRAIN.openapi())
async def retrain(
    service: TheService, body: Annotated[Retrain, Depends(RETRAIN)], dry_run: DryRun = False
) -> ListedJob | DryRunResult[ListedJob]:
    """Queue a training job, or join an equal one."""
    return await _write(service, lambda connection: show_job(request_training(connection, body)), dry_run)


@router.get("/jobs")
async def list_jobs(service: TheService) -> list[ListedJob]:
    """The training jobs, newest first."""
    return list(map(show_job, await service.database.read(lambda connection: jobs.newest(connection, JOBS_LISTED))))


@router.get("/jobs/{number}")
async def get_job(service: TheService, number: Number) -> ListedJob:
    """A job's state, progress and results."""
    return show_job(await service.database.read(lambda connection: jobs.get(connection, number)))


@router.post("/jobs/{number}/cancel")
async def cancel_job(
    service: TheService, number: Number, dry_run: DryRun = False
) -> ListedJob | DryRunResult[ListedJob]:
    """Stop a job that waits or runs."""
    return await _write(service, lambda connection: show_job(jobs.cancel(connection, number)), dry_run)


@router.get("/models")
async def list_models(service: TheService) -> list[ListedVersion]:
    """The versions, newest first. `active` marks the chosen one, and `serving` the one that answers."""
    answering = await service.health.answering()
    return await service.database.read(lambda connection: listings.show_versions(connection, answering))


async def _activate(
    service: Service, choose: Callable[[Connection], str], dry_run: bool
) -> Activation | DryRunResult[Activation]:
    database, storage = service.database.blocking, service.state.maker.storage

    async def switch() -> Activation:
        name = await asyncio.to_thread(admin.activate, database, storage, choose, commit=not dry_run)
        if dry_run:
            return {"version": name}
        return {"version": name, "serving": await service.state.wait_for_version(name)}

    return await _as_dry_run(switch()) if dry_run else await switch()


@router.post("/models/{version}/activate")
async def activate(
    service: TheService, version: VersionName, dry_run: DryRun = False
) -> Activation | DryRunResult[Activation]:
    """Switch to a version. `serving` is false while its memory is still being built."""
    return await _activate(service, lambda _: version, dry_run)


@router.post("/models/rollback")
async def roll_back(service: TheService, dry_run: DryRun = False) -> Activation | DryRunResult[Activation]:
    """Switch to the version that served before this one."""
    return await _activate(service, versions.previous, dry_run)


async def _erase(
    service: Service, remove: Callable[[Connection], Removed], dry_run: bool
) -> Removed | DryRunResult[Removed]:
    if dry_run:
        return await _write(service, remove, dry_run)
    removed = await asyncio.to_thread(admin.erase, service.state.settings, service.database.blocking, remove)
    with contextlib.suppress(DamagedError):  # The erasure stands even if this replica cannot load its model.
        await service.state.refresh()
    return removed


@router.delete("/nodes")
async def erase_node(service: TheService, node: QueryNode, dry_run: DryRun = False) -> Removed | DryRunResult[Removed]:
    """Erase a node's events and labels for good. Answers how many went."""
    return await _erase(service, lambda connection: erasure.erase_node(connection, node), dry_run)


@router.get("/events")
async def list_events(
    service: TheService,
    node: Annotated[Id | None, Query()] = None,
    oldest: bool = False,
    limit: Annotated[int, Query(ge=1, le=1000)] = 20,
) -> list[ListedEvent]:
    """The newest or the oldest events by their own times, of the whole log or of one node."""
    return await service.database.read(lambda connection: listings.show_events(connection, node, oldest, limit), LONG)


@router.delete("/events")
async def delete_event(
    service: TheService,
    id: Annotated[Id | None, Query(openapi_examples=examples.one(examples.EVENT_ID))] = None,
    offset: Annotated[int | None, Query(ge=0, lt=2**62)] = None,
    dry_run: DryRun = False,
) -> Removed | DryRunResult[Removed]:
    """Delete one event, by its id or its offset."""
    return await _erase(service, lambda connection: erasure.delete_event(connection, name=id, offset=offset), dry_run)


@router.get("/imports")
async def list_imports(service: TheService) -> list[ListedImport]:
    """The imports, oldest first."""
    return await service.database.read(listings.show_imports)


@router.delete("/imports/{number}")
async def undo_import(service: TheService, number: Number, dry_run: DryRun = False) -> Removed | DryRunResult[Removed]:
    """Erase what only this import had."""
    return await _erase(service, lambda connection: erasure.undo_import(connection, number), dry_run)
