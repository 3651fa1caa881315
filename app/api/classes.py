"""Class probabilities."""

from typing import Annotated, Self, TypedDict

from fastapi import APIRouter, Depends
from fastapi import Query as Parameter
from pydantic import Field, model_validator

from app import limits
from app.api import examples
from app.api.bodies import Body
from app.api.parameters import Answered, QueryNode, QueryTask, QueryTime, TheService, TimedBody, about, read_time
from app.errors import InvalidError
from app.events.schema import Event, Id, TaskName
from app.service import Service
from app.serving.ids import read_ids
from app.serving.queries import Answer, Query
from app.serving.what_if import FeatureNotes, classify_events
from model.inference import Reason

router = APIRouter(tags=["classes"])

Explain = Annotated[bool, Parameter(description="Add the inputs that moved the answer")]


class Reasons(TypedDict, total=False):
    """These come with `explain`. `baseline`, the reasons' effects and `rest` add up to `logit`."""

    explains: str  # the likeliest class to alert on
    logit: float  # the log of its odds against the first class
    baseline: float
    reasons: list[Reason]
    rest: float


class Verdict(Reasons):
    label: str  # the likeliest class
    probabilities: dict[str, float]
    alert: bool | None  # whether the classes after the first together reach the threshold
    threshold: float | None  # A version from before there were thresholds has none.


class TaskAnswered(Answered):
    task: str
    question: str


class Classification(Verdict, TaskAnswered):
    pass


class WhatIf(Classification, FeatureNotes):
    pass


class NodeVerdict(Verdict):
    node: str


class EventVerdict(NodeVerdict, FeatureNotes):
    id: str | None
    time: str


class Classifications(TaskAnswered):
    results: list[NodeVerdict]


class WhatIfs(TaskAnswered):
    results: list[EventVerdict]


class ClassifyRequest(TimedBody):
    nodes: list[Id] | None = Field(None, min_length=1, max_length=limits.ROWS_A_QUERY)
    event: Event | None = None
    events: list[Event] | None = Field(None, min_length=1, max_length=limits.WHAT_IFS_A_QUERY)
    task: TaskName | None = None
    explain: bool = False

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if sum(each is not None for each in (self.nodes, self.event, self.events)) != 1:
            raise ValueError("give either nodes, event or events")
        if not self.nodes and self.time is not None:
            raise ValueError("an event carries its own time")
        return self


CLASSIFY: Body[ClassifyRequest] = Body(ClassifyRequest, examples.CLASSIFY)


def _verdicts(answer: Answer, task: str | None) -> tuple[list[Verdict], TaskAnswered]:
    spec = answer.build.model.task(task)
    verdicts: list[Verdict] = [
        {
            "label": spec.classes[row.index(max(row))],
            "probabilities": dict(zip(spec.classes, row, strict=True)),
            "alert": spec.raises_alert(row),
            "threshold": spec.threshold,
        }
        for row in answer.values
    ]
    for verdict, explanation in zip(verdicts, answer.explanations, strict=False):
        verdict.update(explanation)  # type: ignore[typeddict-item]
    return verdicts, {"task": spec.name, "question": spec.question, **about(answer)}


@router.get("/classify")
async def classify(
    service: TheService, node: QueryNode, task: QueryTask = None, time: QueryTime = None, explain: Explain = False
) -> Classification:
    """Calibrated probabilities, the question that they answer, and whether they call for an alert."""
    query = Query("classify", await read_ids(service.state, "node", [node]), 1, read_time(time), task, explain)
    (verdict,), answered = _verdicts(await service.queries.ask(query), task)
    return {**verdict, **answered}


@router.post("/classify", openapi_extra=CLASSIFY.openapi())
async def classify_many(
    service: TheService,
    body: Annotated[ClassifyRequest, Depends(CLASSIFY)],
    task: QueryTask = None,
    explain: Explain = False,
) -> Classifications | WhatIf | WhatIfs:
    """Classify many nodes, or an event's source as if the event had happened, or so for each of many events.

    Those events do not see each other, and nothing is stored.
    """
    events, explain = [body.event] if body.event else body.events or [], explain or body.explain
    named = {task, body.task, *(event.get("task") for event in events)} - {None}
    if len(named) > 1:
        raise InvalidError("task: it is given twice, with different values")
    task = next(iter(named), None)
    if not body.nodes:
        return await _what_ifs(service, events, task, explain=explain, is_list=not body.event)
    if explain and len(body.nodes) > limits.EXPLAINED_A_QUERY:
        raise InvalidError(f"nodes: with explain, the most is {limits.EXPLAINED_A_QUERY:,}")
    query = Query("classify", await read_ids(service.state, "node", body.nodes), 1, body.time, task, explain)
    verdicts, answered = _verdicts(await service.queries.ask(query), task)
    results = [NodeVerdict(node=node, **verdict) for node, verdict in zip(body.nodes, verdicts, strict=True)]
    return Classifications(results=results, **answered)


async def _what_ifs(
    service: Service, events: list[Event], task: str | None, *, explain: bool, is_list: bool
) -> WhatIf | WhatIfs:
    what_ifs, results = await classify_events(service.queries, events, task, explain=explain, is_list=is_list), []
    for event, (answer, notes) in zip(events, what_ifs, strict=True):
        (verdict,), answered = _verdicts(answer, task)
        service.updater.watcher.note_what_ifs(answer.build, answered["task"], answer.values)
        if not is_list:
            return {**verdict, **answered, **notes}
        results.append(EventVerdict(id=event.get("id"), node=event["src"], time=answer.time, **verdict, **notes))
    answered["time"] = max(result["time"] for result in results)
    answered["cold"] = list(dict.fromkeys(name for answer, _ in what_ifs for name in answer.cold))
    return WhatIfs(results=results, **answered)
