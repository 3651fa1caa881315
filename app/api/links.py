"""Link scores, embeddings and neighbourhoods."""

from typing import Annotated, NotRequired, cast

from fastapi import APIRouter, Depends
from pydantic import Field

from app import limits
from app.api import examples
from app.api.bodies import Body
from app.api.parameters import (
    Answered,
    QueryDestination,
    QueryKind,
    QueryNode,
    QueryTime,
    QueryWindow,
    TheService,
    TimedBody,
    Window,
    about,
    read_time,
)
from app.events.schema import Id
from app.serving.evidence import Explanation, Neighbourhood, explained_score, neighbourhood
from app.serving.ids import read_ids
from app.serving.queries import Query
from app.telemetry import note_scores

router = APIRouter(tags=["links"])


class ScoreRequest(TimedBody):
    pairs: list[tuple[Id, Id]] = Field(min_length=1, max_length=limits.ROWS_A_QUERY)
    kind: Id | None = None
    within: Window | None = None


class Score(Answered):
    score: float
    probability: NotRequired[float]
    explanation: NotRequired[Explanation]


class Scores(Answered):
    scores: list[float]
    probabilities: NotRequired[list[float]]


class Embedding(Answered):
    embedding: list[float]


SCORE: Body[ScoreRequest] = Body(ScoreRequest, examples.SCORE)


@router.get("/score")
async def score(
    service: TheService,
    src: QueryNode,
    dst: QueryDestination,
    time: QueryTime = None,
    explain: bool = False,
    kind: QueryKind = None,
    within: QueryWindow = None,
) -> Score:
    """If `src` acts now, the probability that `dst`, and not one random destination, is its partner.

    `within` adds `probability`: that the two meet within that time.
    """
    (src,), (dst,) = await read_ids(service.state, "src", [src]), await read_ids(service.state, "dst", [dst])
    query = Query("score", [src, dst], 2, read_time(time), kind=kind, within=within)
    if explain:
        answer, explanation = await explained_score(service.state, query)
    else:
        answer = await service.queries.ask(query)
        note_scores(answer.values[0][:1])
    ((score, *probability),) = answer.values
    found = cast(Score, {"score": score, **about(answer)})
    if probability:
        (found["probability"],) = probability
    if explain:
        found["explanation"] = explanation
    return found


@router.post("/score", openapi_extra=SCORE.openapi())
async def score_many(service: TheService, body: Annotated[ScoreRequest, Depends(SCORE)]) -> Scores:
    """Score many pairs. One source with many candidates is the fastest."""
    sources = await read_ids(service.state, "src", [src for src, _ in body.pairs])
    candidates = await read_ids(service.state, "dst", [dst for _, dst in body.pairs])
    if len(set(sources)) == 1:
        query = Query("score", [sources[0], *candidates], 1 + len(candidates), body.time)
    else:
        query = Query("score", [name for pair in zip(sources, candidates, strict=True) for name in pair], 2, body.time)
    answer, count = await service.queries.ask(query._replace(kind=body.kind, within=body.within)), query.width - 1
    found = cast(Scores, {"scores": [value for row in answer.values for value in row[:count]], **about(answer)})
    note_scores(found["scores"])
    if body.within is not None:
        found["probabilities"] = [value for row in answer.values for value in row[count:]]
    return found


@router.get("/embedding")
async def embedding(service: TheService, node: QueryNode, time: QueryTime = None) -> Embedding:
    """The link task's EIE-enhanced embedding. It is comparable only with those of the same version."""
    answer = await service.queries.ask(
        Query("embed", await read_ids(service.state, "node", [node]), 1, read_time(time))
    )
    return {"embedding": answer.values[0], **about(answer)}


@router.get("/neighbourhood")
async def node_neighbourhood(service: TheService, node: QueryNode, attributes: bool = False) -> Neighbourhood:
    """A node's activity and its newest partners, each with a few of its own. `attributes` adds those of them all."""
    (node,) = await read_ids(service.state, "node", [node])
    return await neighbourhood(service.state, node, partners=12, beyond=3, with_attributes=attributes)
