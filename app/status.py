"""The shape of GET /status."""

from typing import Literal

from typing_extensions import TypedDict


class LoopStatus(TypedDict):
    error: str | None
    retries: int


class Accuracy(TypedDict):
    live_auc: float | None
    live_events: int
    test_auc: float | None


class Status(TypedDict):
    events: int
    labels: int
    offset: int
    applied_offset: int | None
    lag: int | None
    stale_seconds: float | None
    in_order: bool | None
    ordered_offset: int | None
    newest_event: str | None
    bipartite: bool | None
    no_dst: bool
    model: str | None
    tasks: list[str]  # the classifiers that it has
    activated: str | None
    ready: bool
    problem: str | None
    loops: dict[str, LoopStatus]
    trainer: bool
    store: Literal["redis", "process"]
    accuracy: Accuracy
    jobs: dict[str, int]
    job_retries: int
