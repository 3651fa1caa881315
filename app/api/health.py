"""Status, probes and metrics."""

from typing import Any, get_args

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST

from app.api.bodies import service_of
from app.sql.jobs import State
from app.telemetry import Readings, exposition

router = APIRouter(tags=["health"])


@router.get("/status")
async def status(request: Request) -> dict[str, Any]:
    """The log's size, how much of it is applied, the serving version and its live accuracy."""
    return await service_of(request).status()


@router.get("/health/live")
async def live() -> dict[str, str]:
    """The process answers. Events are taken from this moment on."""
    return {"status": "live"}


@router.get("/health/ready")
async def ready(request: Request) -> dict[str, str]:
    """Queries can be answered; or 503, with the reason."""
    await service_of(request).active.applied_offset()
    return {"status": "ready"}


@router.get("/metrics", response_class=Response)
async def metrics(request: Request) -> Response:
    """For Prometheus."""
    now = await service_of(request).status()
    gauges = {
        ("cpdg_events", "Events in the log"): now["events"],
        ("cpdg_updater_lag", "Log entries not yet applied to node memory"): now["lag"],
        ("cpdg_in_order", "Whether node memory has taken all events in time order"): now["in_order"],
        ("cpdg_ready", "Whether queries can be answered"): now["ready"],
        ("cpdg_live_auc", "Link AUC on a sample of the newest events"): now["accuracy"]["live_auc"],
        ("cpdg_test_auc", "The serving version's link AUC in its test"): now["accuracy"]["test_auc"],
    }
    readings = Readings(gauges, dict.fromkeys(get_args(State), 0) | now["jobs"])
    return Response(exposition(readings), media_type=CONTENT_TYPE_LATEST)
