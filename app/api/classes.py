"""Class probabilities."""

from typing import Annotated, Self

from fastapi import APIRouter, Depends
from pydantic import Field, model_validator
from typing_extensions import TypedDict

from app import limits
from app.api import examples
from app.api.bodies import Body
from app.api.parameters import Answered, QueryNode, QueryTask, QueryTime, TheService, TimedBody, about, read_time
from app.errors import InvalidError
from app.events.schema import Event, Id, TaskName
from app.serving.ids import read_ids
from app.serving.queries import Answer, Query
from app.serving.what_if import FeatureNotes, classify_event

router = APIRouter(tags=["classes"])


class Verdict(TypedDict):
    label: str  # the likeliest class
    probabilities: dict[str, float]


class TaskAnswered(Answered):
    task: str
    question: str


class Classification(Verdict, TaskAnswered):
    pass


class WhatIf(Classification, FeatureNotes):
    pass


class NodeVerdict(Verdict):
    node: str


class Classifications(TaskAnswered):
    results: list[NodeVerdict]


class ClassifyRequest(TimedBody):
    nodes: list[Id] | None = Field(None, min_length=1, max_length=limits.ROWS_A_QUERY)
    event: Event | None = None
    task: TaskName | None = None

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if (self.nodes is None) == (self.event is None):
            raise ValueError("give either nodes or event")
        if self.event and self.time is not None:
            raise ValueError("an event carries its own time")
        return self


CLASSIFY: Body[ClassifyRequest] = Body(ClassifyRequest, examples.CLASSIFY)


def _verdicts(answer: Answer, task: str | None) -> tuple[list[Verdict], TaskAnswered]:
    spec = answer.build.model.task(task)
    verdicts: list[Verdict] = [
        {"label": spec.classes[row.index(max(row))], "probabilities": dict(zip(spec.classes, row, strict=True))}
        for row in answer.values
    ]
    return verdicts, {"task": spec.name, "question": spec.question, **about(answer)}


@router.get("/classify")
async def classify(
    service: TheService, node: QueryNode, task: QueryTask = None, time: QueryTime = None
) -> Classification:
    """Calibrated probabilities, and the question that they answer."""
    nodes = await read_ids(service.state, "node", [node])
    (verdict,), answered = _verdicts(
        await service.queries.ask(Query("classify", nodes, 1, read_time(time), task)), task
    )
    return {**verdict, **answered}


@router.post("/classify", openapi_extra=CLASSIFY.openapi())
async def classify_many(
    service: TheService, body: Annotated[ClassifyRequest, Depends(CLASSIFY)], task: QueryTask = None
) -> Classifications | WhatIf:
    """Classify many nodes, or an event's source as if the event had happened. Nothing is stored."""
    named = {task, body.task, body.event.get("task") if body.event else None} - {None}
    if len(named) > 1:
        raise InvalidError("task: it is given twice, with different values")
    task = next(iter(named), None)
    if body.event:
        answer, notes = await classify_event(service.queries, body.event, task)
        (verdict,), answered = _verdicts(answer, task)
        return {**verdict, **answered, **notes}
    assert body.nodes
    nodes = await read_ids(service.state, "node", body.nodes)
    verdicts, answered = _verdicts(await service.queries.ask(Query("classify", nodes, 1, body.time, task)), task)
    results = [NodeVerdict(node=node, **verdict) for node, verdict in zip(body.nodes, verdicts, strict=True)]
    return Classifications(results=results, **answered)
