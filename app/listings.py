"""Jobs, versions, imports, events and labels, as the admin API and the commands list them."""

from collections import Counter
from typing import Any, Literal, TypedDict, cast

from pydantic_core import from_json
from sqlalchemy import Connection, Row

from app.events.times import iso
from app.sql import imports, jobs, listing, standing, versions
from app.sql.head import read_head
from app.sql.spelling import read_value
from model.events import DEFAULT_TASK
from model.ids import node_key
from model.reports import Report

Value = bool | int | float | str | list[str]
TrainingSettings = dict[str, Value | dict[str, dict[str, Value]]]  # by name, and then each named task's under `tasks`


class JobProgress(TypedDict):
    stage: str
    epoch: int
    epochs: int
    done: float
    loss: float | None
    seconds_left: float | None


class LossPoint(TypedDict):
    stage: str
    done: float
    loss: float


class ListedJob(TypedDict):
    id: int
    state: jobs.State
    mode: Literal["full", "finetune"]
    task: str | None  # the one classifier that it retrains, if it keeps all else
    config: TrainingSettings
    created: str
    started: str | None
    finished: str | None
    attempts: int
    retries: int
    offset: int | None
    progress: JobProgress | None
    losses: list[LossPoint] | None
    version: str | None
    activated: bool | None
    note: str | None
    metrics: Report | None
    error: str | None


class ListedVersion(TypedDict):
    version: str
    created: str
    activated: str | None
    trained_through: str
    offset: int
    config: TrainingSettings
    metrics: Report
    pretrained: bool
    active: bool  # It is the chosen one.
    serving: bool  # It is the one that answers.


class ListedImport(TypedDict):
    id: int
    file: str
    started: str
    rows_read: int
    stored: int
    finished: bool


class ListedEvent(TypedDict):
    offset: int
    src: str
    dst: str | None
    time: str
    id: str | None
    features: dict[str, float | str | None] | None
    label: str | None
    task: str | None
    field: str | None
    kind: str | None


class LabelCounts(TypedDict):
    """The labels that stand, by class and commonest first."""

    classes: dict[str, int]  # of all tasks together, or of the one asked for
    tasks: dict[str, dict[str, int]]


def _listed(row: Row[Any], shape: type, times: tuple[str, ...], **more: object) -> Any:
    """The row's values for the keys of a TypedDict, with its times in ISO 8601."""
    values = row._asdict() | more
    values |= {name: iso(values[name]) for name in times if values[name] is not None}
    return {name: values[name] for name in shape.__annotations__}


def show_job(job: jobs.Job) -> ListedJob:
    asked = {"mode": "finetune" if job.request["encoder"] else "full", "task": job.request.get("task")}
    return cast(
        ListedJob, _listed(job, ListedJob, ("created", "started", "finished"), config=job.request["config"], **asked)
    )


def show_versions(connection: Connection, answering: str | None) -> list[ListedVersion]:
    active, times = read_head(connection).version, ("created", "activated", "trained_through")
    return [
        _listed(row, ListedVersion, times, active=row.version == active, serving=row.version == answering)
        for row in versions.newest_first(connection)
    ]


def show_imports(connection: Connection) -> list[ListedImport]:
    return [_listed(row, ListedImport, ("started",)) for row in imports.listed(connection)]


def show_events(connection: Connection, node: str | None, oldest: bool, count: int) -> list[ListedEvent]:
    """The newest or the oldest events, of the whole log or of one node, with the offsets by which to delete them."""
    ids = read_head(connection).ids
    key = None if node is None else node_key(ids.source(read_value(connection, ids, "node", node)))
    rows = listing.newest_or_oldest_events(connection, key, oldest, count)
    return [_listed(row, ListedEvent, ("time",), features=from_json(row.features or "null")) for row in rows]


def count_labels(connection: Connection, task: str | None) -> LabelCounts:
    by_task = standing.count_by_task(connection)
    if task is not None:
        source = versions.expected(connection, read_head(connection).trained_version).label_task(task) or DEFAULT_TASK
        by_task = {task: by_task.get(source, Counter())}
    together = sum(by_task.values(), Counter[str]())
    tasks = {name: dict(counts.most_common()) for name, counts in by_task.items()}
    return {"classes": dict(together.most_common()), "tasks": tasks}
