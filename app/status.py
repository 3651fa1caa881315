"""The shape of GET /status."""

from typing import Literal, TypedDict


class LoopStatus(TypedDict):
    error: str | None
    retries: int


class Accuracy(TypedDict):
    live_auc: float | None
    live_events: int
    test_auc: float | None


class Rates(TypedDict):
    """The first two count what-ifs too. The rest are of the stored cases whose outcome is known."""

    scored: int
    alert_rate: float | None
    matured: int
    precision: float | None
    recall: float | None
    predicted_rate: float | None
    observed_rate: float | None


class PeriodFigures(Rates):
    start: str


class TaskWatch(Rates):
    """Over the newest seven periods that have such cases."""

    threshold: float | None
    alert_budget: float
    scores: dict[str, float]  # the share of the risks in each band, by its lower edge
    history: list[PeriodFigures]


class BaseStatus(TypedDict):
    reason: str  # why no trained version serves
    events: int | None  # that its clock and taste were fitted to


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
    base: BaseStatus | None  # It is there while the base model serves.
    tasks: list[str]  # the classifiers that it has
    activated: str | None
    ready: bool
    problem: str | None
    loops: dict[str, LoopStatus]
    trainer: bool
    store: Literal["redis", "process"]
    accuracy: Accuracy
    watch: dict[str, TaskWatch]  # by task
    jobs: dict[str, int]
    job_retries: int
