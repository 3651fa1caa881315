"""Events and labels in."""

from typing import Any

from fastapi import APIRouter, Request, Response

from app.api import examples
from app.api.bodies import NDJSON, OneOrMany, media_type, service_of
from app.api.parameters import DryRun
from app.events.schema import EVENT, LABEL, Event, Label
from app.serving.ingest import Manner, Stored
from app.sql.database import LONG
from app.sql.standing import count_by_class

router = APIRouter(tags=["events"])

PARTLY: dict[int | str, dict[str, Any]] = {
    207: {"model": Stored, "description": "Some were rejected, and the rest stored"}
}

EVENTS, LABELS = OneOrMany(EVENT, Event, examples.EVENTS), OneOrMany(LABEL, Label, examples.LABELS)


@router.post("/events", responses=PARTLY, openapi_extra=EVENTS.openapi(examples.STREAM))
async def post_events(request: Request, response: Response, dry_run: DryRun = False, allow_gap: bool = False) -> Stored:
    """Store events durably and apply them. JSON is all or nothing. NDJSON may be of any length, and skips bad lines."""
    ingest, manner = service_of(request).ingest, Manner(allow_gap, dry_run)
    if media_type(request) == NDJSON:
        stored = await ingest.stream(request.stream(), manner)
    else:
        stored = await ingest.events(await EVENTS.read(request), manner)
    response.status_code = 207 if stored["rejected"] and not dry_run else 200
    return stored


@router.post("/labels", responses=PARTLY, openapi_extra=LABELS.openapi())
async def post_labels(request: Request, response: Response, dry_run: DryRun = False, allow_gap: bool = False) -> Stored:
    """Store labels that became known later. One for the same event, or node and time, corrects the earlier one."""
    stored = await service_of(request).ingest.labels(await LABELS.read(request), Manner(allow_gap, dry_run))
    response.status_code = 207 if stored["rejected"] and not dry_run else 200
    return stored


@router.get("/labels")
async def count_labels(request: Request) -> dict[str, dict[str, int]]:
    """How many labels stand in each class, once corrections are taken into account."""
    return {"classes": await service_of(request).active.read(count_by_class, LONG)}
