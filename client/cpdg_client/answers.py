"""The server's answers. docs/api.md gives the meaning of each field, and a test holds them to the OpenAPI schema."""

from datetime import datetime
from typing import Any, Literal

from msgspec import Struct

type Attributes = dict[str, Any]


class Rejection(Struct):
    line: int  # counted from 1, among all the rows of a call
    error: str


class Stored(Struct):
    accepted: int
    duplicates: int
    rejected: list[Rejection]
    rejected_total: int
    offset: int
    applied: bool
    dry_run: bool = False
    erased: int = 0
    unknown_features: list[str] = []
    unknown_tasks: list[str] = []
    unknown_kinds: list[str] = []


class Answer(Struct):
    time: datetime
    model: str
    cold: list[str]  # the ids that are in no event


class Score(Answer):
    score: float
    probability: float | None = None
    explanation: dict[str, Any] | None = None


class Scores(Answer):
    scores: list[float]
    probabilities: list[float] | None = None


class EarlierItem(Struct):
    dst: str
    share: float


class Suggestion(Struct):
    dst: str
    score: float
    attributes: Attributes | None = None
    reasons: list[EarlierItem] | None = None


class Recommendations(Answer):
    items: list[Suggestion]
    trending: bool
    never_destinations: list[str] = []
    unknown_kinds: list[str] = []


class SimilarNode(Struct):
    node: str
    score: float
    attributes: Attributes | None = None


class SimilarNodes(Answer):
    items: list[SimilarNode]


class Member(Struct):
    src: str
    score: float
    attributes: Attributes | None = None


class Audience(Answer):
    items: list[Member]
    within: float


class Reason(Struct):
    input: str
    text: str
    value: float | str | None
    effect: float


class Verdict(Struct, kw_only=True):
    label: str
    probabilities: dict[str, float]
    alert: bool | None
    threshold: float | None
    explains: str | None = None
    logit: float | None = None
    baseline: float | None = None
    reasons: list[Reason] | None = None
    rest: float | None = None


class Classification(Verdict):
    time: datetime
    model: str
    cold: list[str]
    task: str
    question: str


class WhatIf(Classification):
    unknown_features: list[str]
    missing_features: list[str]
    unknown_values: list[str] = []


class NodeVerdict(Verdict):
    node: str


class EventVerdict(NodeVerdict):
    id: str | None
    time: datetime
    unknown_features: list[str]
    missing_features: list[str]
    unknown_values: list[str] = []


class Verdicts[T](Answer):
    task: str
    question: str
    results: list[T]


class Embedding(Answer):
    embedding: list[float]


class Partner(Struct):
    node: str
    sent: int
    received: int
    last: datetime
    partners: list[str]
    at_least: bool = False


class Neighbourhood(Struct):
    node: str
    events: int
    as_source: int
    as_destination: int
    first: datetime | None
    last: datetime | None
    partners: list[Partner]
    at_least: bool = False
    namesake: str | None = None
    attributes: dict[str, Attributes] | None = None


class Node(Struct):
    node: str
    attributes: Attributes
    hidden: bool
    known: bool


class LabelCounts(Struct):
    classes: dict[str, int]
    tasks: dict[str, dict[str, int]]


class BaseStatus(Struct):
    reason: str
    events: int | None


class Status(Struct):
    events: int
    labels: int
    offset: int
    applied_offset: int | None
    lag: int | None
    stale_seconds: float | None
    in_order: bool | None
    ordered_offset: int | None
    newest_event: datetime | None
    bipartite: bool | None
    no_dst: bool
    model: str | None
    base: BaseStatus | None
    tasks: list[str]
    activated: str | None
    ready: bool
    problem: str | None
    loops: dict[str, Any]
    trainer: bool
    store: str
    accuracy: dict[str, Any]
    watch: dict[str, Any]
    jobs: dict[str, int]
    job_retries: int


class Progress(Struct):
    stage: str
    epoch: int
    epochs: int
    done: float
    loss: float | None
    seconds_left: float | None


class JobRecord(Struct):
    id: int
    state: Literal["queued", "running", "succeeded", "failed", "cancelled"]
    mode: str
    task: str | None
    config: dict[str, Any]
    created: datetime
    started: datetime | None
    finished: datetime | None
    attempts: int
    retries: int
    offset: int | None
    progress: Progress | None
    losses: list[dict[str, Any]] | None
    version: str | None
    activated: bool | None
    note: str | None
    metrics: dict[str, Any] | None
    error: str | None


class Version(Struct):
    version: str
    created: datetime
    activated: datetime | None
    trained_through: datetime
    offset: int
    config: dict[str, Any]
    metrics: dict[str, Any]
    pretrained: bool
    active: bool
    serving: bool


class Activation(Struct):
    version: str
    serving: bool | None = None


class Removed(Struct):
    events: int
    labels: int
    attribute_changes: int = 0
    labels_held: int = 0


class Event(Struct):
    offset: int
    src: str
    dst: str | None
    time: datetime
    id: str | None
    features: dict[str, float | str | None] | None
    label: str | None
    task: str | None
    field: str | None
    kind: str | None


class Import(Struct):
    id: int
    file: str
    started: datetime
    rows_read: int
    stored: int
    finished: bool


class DryRun[T](Struct):
    dry_run: bool
    would: T | None = None
    refused: str | None = None
