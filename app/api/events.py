"""Events and labels in."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request, Response

from app import listings
from app.api import examples
from app.api.bodies import NDJSON, OneOrMany, media_type
from app.api.parameters import AllowGap, DryRun, QueryTask, TheService
from app.events.schema import Event, Label, PostedLabel
from app.serving.ingest import IngestOptions, IngestResult
from app.sql.database import LONG

router = APIRouter(tags=["events"])

PARTLY_STORED: dict[int | str, dict[str, Any]] = {
    207: {"model": IngestResult, "description": "Some were rejected, and the rest stored"}
}
EVENTS: OneOrMany[Event] = OneOrMany(Event, examples.EVENTS, stream=examples.STREAM)
LABELS: OneOrMany[PostedLabel] = OneOrMany(Label, examples.LABELS)

Bipartite = Annotated[
    bool | None,
    Query(description="Whether sources and destinations are two kinds of node. For a new log"),
]


def status_of(stored: IngestResult, dry_run: bool) -> int:
    return 207 if stored["rejected"] and not dry_run else 200


@router.post("/events", responses=PARTLY_STORED, openapi_extra=EVENTS.openapi())
async def post_events(
    service: TheService,
    request: Request,
    response: Response,
    dry_run: DryRun = False,
    allow_gap: AllowGap = False,
    bipartite: Bipartite = None,
) -> IngestResult:
    """Store events durably and apply them. JSON is all or nothing. NDJSON may be of any length, and skips bad lines."""
    options = IngestOptions(allow_gap, dry_run)
    events = None if media_type(request) == NDJSON else await EVENTS.read(request)
    if bipartite is not None:
        await service.ingest.set_shape(bipartite, events or (), options)
    if events is None:
        stored = await service.ingest.stream(request.stream(), options)
    else:
        stored = await service.ingest.events(events, options)
    response.status_code = status_of(stored, dry_run)
    return stored


@router.post("/labels", responses=PARTLY_STORED, openapi_extra=LABELS.openapi())
async def post_labels(
    service: TheService,
    labels: Annotated[list[PostedLabel], Depends(LABELS)],
    response: Response,
    dry_run: DryRun = False,
    allow_gap: AllowGap = False,
) -> IngestResult:
    """Store labels that became known later. One for the same task and event, or node and time, is a correction."""
    stored = await service.ingest.labels(labels, IngestOptions(allow_gap, dry_run))
    response.status_code = status_of(stored, dry_run)
    return stored


@router.get("/labels")
async def count_labels(service: TheService, task: QueryTask = None) -> listings.LabelCounts:
    """How many labels stand in each class, once corrections are taken into account."""
    return await service.database.read(lambda connection: listings.count_labels(connection, task), LONG)
