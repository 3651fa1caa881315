"""Status, probes and metrics."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal, TypedDict, get_args

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST

from app.api.parameters import TheService
from app.sql.jobs import State
from app.status import Status
from app.telemetry import Gauge, exposition

router = APIRouter(tags=["health"])

TASK_FIGURES = {
    "threshold": "The risk from which a case raises an alert",
    "scored": "Recent what-ifs and stored cases",
    "alert_rate": "Share of those that raised an alert",
    "matured": "Recent stored cases whose outcome is known",
    "precision": "Share of their alerts that were right",
    "recall": "Share of their positives that raised an alert",
    "predicted_rate": "Their mean risk",
    "observed_rate": "Share of them that were positive",
}


class Probe(TypedDict):
    status: Literal["live", "ready"]


@router.get("/status")
async def status(service: TheService) -> Status:
    """The log's size, how stale memory is, the version that answers, and any problem with its remedy."""
    return await service.health.status()


@router.get("/health/live")
async def live() -> Probe:
    """The process answers. Events are taken from this moment on."""
    return {"status": "live"}


@router.get("/health/ready")
async def ready(service: TheService) -> Probe:
    """Queries can be answered from memory that is not stuck; or 503, with the reason."""
    await service.health.require_ready()
    return {"status": "ready"}


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics(service: TheService) -> Response:
    """For Prometheus."""
    now = await service.health.status()
    failing = {name: loop["error"] is not None for name, loop in now["loops"].items()}
    gauges = [
        Gauge("cpdg_events", "Events in the log", now["events"]),
        Gauge("cpdg_updater_lag", "Log entries not yet applied to node memory", now["lag"]),
        Gauge("cpdg_stale_seconds", "Age of the oldest entry that node memory may lack", now["stale_seconds"]),
        Gauge("cpdg_in_order", "Whether node memory has taken all events in time order", now["in_order"]),
        Gauge("cpdg_ready", "Whether the readiness probe passes", now["ready"]),
        Gauge("cpdg_problem", "Whether /status names a problem", now["problem"] is not None),
        Gauge("cpdg_loop_failing", "Whether a background loop's last step failed", failing, "loop"),
        Gauge("cpdg_serving", "The version that answers", {now["model"]: 1} if now["model"] else {}, "version"),
        Gauge("cpdg_live_auc", "Link AUC on a sample of the newest events", now["accuracy"]["live_auc"]),
        Gauge("cpdg_test_auc", "The serving version's link AUC in its test", now["accuracy"]["test_auc"]),
        Gauge("cpdg_trainer", "Whether a trainer is running", now["trainer"]),
        Gauge("cpdg_jobs", "Training jobs by state", dict.fromkeys(get_args(State), 0) | now["jobs"], "state"),
        Gauge("cpdg_job_retries", "Times that a job was begun again after a passing fault", now["job_retries"]),
        *_task_gauges(now["watch"]),
    ]
    return Response(exposition(gauges), media_type=CONTENT_TYPE_LATEST)


def _task_gauges(watch: Mapping[str, Any]) -> Iterator[Gauge]:
    for name, meaning in TASK_FIGURES.items():
        yield Gauge(f"cpdg_task_{name}", meaning, {task: each[name] for task, each in watch.items()}, "task")
    bands = {(task, edge): share for task, each in watch.items() for edge, share in each["scores"].items()}
    yield Gauge("cpdg_task_scores", "Share of recent risks in each band", bands, ("task", "from"))
