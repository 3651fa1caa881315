"""Jobs, versions and erasure. The guard lets only the admin key through to these."""

import asyncio
from collections.abc import Callable
from typing import Annotated, Any

from fastapi import APIRouter, Path, Query, Request
from sqlalchemy import Connection

from app import admin
from app.api.bodies import Body, service_of
from app.api.parameters import QueryId
from app.events.schema import Id
from app.sql import erasure, imports, jobs, versions

router = APIRouter(prefix="/admin", tags=["admin"])

JOBS_LISTED = 100
RETRAIN = Body(admin.Retrain, required=False)

Number = Annotated[int, Path(ge=0, lt=2**62)]
OptionalId = Annotated[Id | None, Query()]
VersionName = Annotated[str, Path(pattern=r"^[\w.-]{1,64}$")]


@router.post("/retrain", status_code=202, openapi_extra=RETRAIN.openapi())
async def retrain(request: Request) -> dict[str, Any]:
    """Queue a training job, or join an equal one."""
    wanted = await RETRAIN.read(request)
    return admin.show_job(
        await service_of(request).active.write(lambda connection: admin.request_training(connection, wanted))
    )


@router.get("/jobs")
async def list_jobs(request: Request) -> list[dict[str, Any]]:
    """Newest first."""
    return [
        admin.show_job(job)
        for job in await service_of(request).active.read(lambda connection: jobs.newest(connection, JOBS_LISTED))
    ]


@router.get("/jobs/{number}")
async def get_job(request: Request, number: Number) -> dict[str, Any]:
    return admin.show_job(await service_of(request).active.read(lambda connection: jobs.get(connection, number)))


@router.post("/jobs/{number}/cancel")
async def cancel_job(request: Request, number: Number) -> dict[str, Any]:
    return admin.show_job(await service_of(request).active.write(lambda connection: jobs.cancel(connection, number)))


@router.get("/models")
async def list_models(request: Request) -> list[dict[str, Any]]:
    """Newest first, with their settings and metrics."""
    return await service_of(request).active.read(admin.show_versions)


async def _activate(request: Request, choose: Callable[[Connection], str]) -> dict[str, Any]:
    def change(connection: Connection) -> str:
        versions.activate(connection, name := choose(connection))
        return name

    active = service_of(request).active
    name = await active.write(change)
    return {"version": name, "serving": await active.serves(name)}


@router.post("/models/{version}/activate")
async def activate(request: Request, version: VersionName) -> dict[str, Any]:
    """Switch to a version. `serving` is false while its memory is still being built."""
    return await _activate(request, lambda _: version)


@router.post("/models/rollback")
async def roll_back(request: Request) -> dict[str, Any]:
    """Switch to the version that served before this one."""
    return await _activate(request, versions.previous)


async def _erase(request: Request, remove: Callable[[Connection], dict[str, int]]) -> dict[str, int]:
    active = service_of(request).active
    removed = await asyncio.to_thread(admin.erase, active.settings, active.database, remove)
    await active.refresh()
    return removed


@router.delete("/nodes")
async def erase_node(request: Request, node: QueryId) -> dict[str, int]:
    """Erase a node's events and labels for good. Answers how many went."""
    return await _erase(request, lambda connection: erasure.erase_node(connection, node))


@router.get("/events")
async def list_events(
    request: Request, node: OptionalId = None, oldest: bool = False, limit: Annotated[int, Query(ge=1, le=1000)] = 20
) -> list[dict[str, Any]]:
    """The newest or the oldest events by their own times, of the whole log or of one node."""
    return await service_of(request).active.read(lambda connection: admin.show_events(connection, node, oldest, limit))


@router.delete("/events")
async def delete_event(
    request: Request,
    id: OptionalId = None,
    offset: Annotated[int | None, Query(ge=0, lt=2**62)] = None,
) -> dict[str, int]:
    """Delete one event, by its id or its offset."""
    return await _erase(request, lambda connection: erasure.delete_event(connection, name=id, offset=offset))


@router.get("/imports")
async def list_imports(request: Request) -> list[dict[str, Any]]:
    return [admin.show_import(row) for row in await service_of(request).active.read(imports.listed)]


@router.delete("/imports/{number}")
async def undo_import(request: Request, number: Number) -> dict[str, int]:
    """Erase what an import added."""
    return await _erase(request, lambda connection: erasure.undo_import(connection, number))
