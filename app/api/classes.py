"""Class probabilities."""

from typing import Self

from fastapi import APIRouter, Request
from pydantic import Field, model_validator
from typing_extensions import TypedDict

from app import limits
from app.api import examples
from app.api.bodies import Body, service_of
from app.api.parameters import Answered, QueryNode, QueryTime, TimedBody, about, moment
from app.events.schema import Event, Id
from app.serving.answers import class_probabilities, question_of
from app.serving.queries import Answer
from app.serving.what_if import FeatureNotes, classify_event

router = APIRouter(tags=["classes"])


class Verdict(TypedDict):
    label: str
    probabilities: dict[str, float]


class Classified(Verdict, Answered):
    question: str


class Supposed(Classified, FeatureNotes):
    pass


class NodeVerdict(Verdict):
    node: str


class ManyClassified(Answered):
    results: list[NodeVerdict]
    question: str


class Subjects(TimedBody):
    nodes: list[Id] | None = Field(None, min_length=1, max_length=limits.ROWS_A_QUERY)
    event: Event | None = None

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if (self.nodes is None) == (self.event is None):
            raise ValueError("give either nodes or event")
        if self.event and self.time is not None:
            raise ValueError("an event carries its own time")
        return self


SUBJECTS = Body(Subjects, examples.SUBJECTS)


def _verdict(classes: list[str], probabilities: list[float]) -> Verdict:
    return {
        "label": classes[probabilities.index(max(probabilities))],
        "probabilities": dict(zip(classes, probabilities, strict=True)),
    }


def _one(answer: Answer) -> Classified:
    question = question_of(answer.build.predictor)
    return {**_verdict(question.classes, answer.values[0]), "question": question.text, **about(answer)}


@router.get("/classify")
async def classify(request: Request, node: QueryNode, time: QueryTime = None) -> Classified:
    """Calibrated probabilities, and the question that they answer."""
    service = service_of(request)
    nodes = await service.active.read_ids("node", [node])
    return _one(await service.queries.ask(class_probabilities, nodes, 1, moment(time)))


@router.post("/classify", openapi_extra=SUBJECTS.openapi())
async def classify_many(request: Request) -> ManyClassified | Supposed:
    """Many nodes; or an event's source as if the event had happened, storing nothing."""
    body, service = await SUBJECTS.read(request), service_of(request)
    if body.event:
        answer, notes = await classify_event(service.queries, body.event)
        return {**_one(answer), **notes}
    assert body.nodes
    answer = await service.queries.ask(
        class_probabilities, await service.active.read_ids("node", body.nodes), 1, body.time
    )
    question = question_of(answer.build.predictor)
    results = [
        NodeVerdict(node=node, **_verdict(question.classes, row))
        for node, row in zip(body.nodes, answer.values, strict=True)
    ]
    return ManyClassified(results=results, question=question.text, **about(answer))
