"""Link scores, recommendations and embeddings."""

from typing import Annotated, NotRequired, TypedDict, cast

import fastapi
from fastapi import APIRouter, Depends
from pydantic import Field

from app import limits
from app.api import examples
from app.api.bodies import Body
from app.api.parameters import (
    Answered,
    QueryDestination,
    QueryIds,
    QueryNode,
    QueryTime,
    TheService,
    TimedBody,
    about,
    read_time,
)
from app.events.schema import Id
from app.service import Service
from app.serving.evidence import Explanation, Neighbourhood, explained_score, neighbourhood
from app.serving.ids import read_ids, split_lists
from app.serving.queries import Query
from app.telemetry import note_scores

router = APIRouter(tags=["links"])

Count = Annotated[int, Field(ge=1, le=limits.RECOMMENDATIONS)]
Ids = Annotated[list[Id], Field(max_length=limits.ROWS_A_QUERY)]


class ScoreRequest(TimedBody):
    pairs: list[tuple[Id, Id]] = Field(min_length=1, max_length=limits.ROWS_A_QUERY)


class Score(Answered):
    score: float
    explanation: NotRequired[Explanation]


class Scores(Answered):
    scores: list[float]


class RecommendRequest(TimedBody):
    src: Id
    k: Count = 10
    exclude_seen: bool = False
    allow: Ids | None = None
    deny: Ids = Field(default_factory=list)


class Item(TypedDict):
    dst: str
    score: float


class Recommendations(Answered):
    items: list[Item]
    trending: bool
    never_destinations: NotRequired[list[str]]


class Embedding(Answered):
    embedding: list[float]


SCORE: Body[ScoreRequest] = Body(ScoreRequest, examples.SCORE)
RECOMMEND: Body[RecommendRequest] = Body(RecommendRequest, examples.RECOMMEND)


@router.get("/score")
async def score(
    service: TheService, src: QueryNode, dst: QueryDestination, time: QueryTime = None, explain: bool = False
) -> Score:
    """If `src` acts now, the probability that `dst`, and not one random destination, is its partner."""
    (src,), (dst,) = await read_ids(service.state, "src", [src]), await read_ids(service.state, "dst", [dst])
    if explain:
        answer, explanation = await explained_score(service.state, src, dst, read_time(time))
        return {"score": answer.values[0][0], **about(answer), "explanation": explanation}
    answer = await service.queries.ask(Query("score", [src, dst], 2, read_time(time)))
    note_scores(answer.values[0])
    return cast(Score, {"score": answer.values[0][0], **about(answer)})


@router.post("/score", openapi_extra=SCORE.openapi())
async def score_many(service: TheService, body: Annotated[ScoreRequest, Depends(SCORE)]) -> Scores:
    """Score many pairs. One source with many candidates is the fastest."""
    sources = await read_ids(service.state, "src", [src for src, _ in body.pairs])
    candidates = await read_ids(service.state, "dst", [dst for _, dst in body.pairs])
    if len(set(sources)) == 1:
        query = Query("score", [sources[0], *candidates], 1 + len(candidates), body.time)
    else:
        query = Query("score", [name for pair in zip(sources, candidates, strict=True) for name in pair], 2, body.time)
    answer = await service.queries.ask(query)
    scores = [value for row in answer.values for value in row]
    note_scores(scores)
    return {"scores": scores, **about(answer)}


async def _recommend(service: Service, wanted: RecommendRequest) -> Recommendations:
    (src,), deny = await read_ids(service.state, "src", [wanted.src]), await read_ids(service.state, "dst", wanted.deny)
    allow = None if wanted.allow is None else await read_ids(service.state, "dst", wanted.allow)
    found = await service.recommender.recommend(
        src, wanted.k, exclude_seen=wanted.exclude_seen, allow=allow, deny=deny, at=wanted.time
    )
    items = [Item(dst=dst, score=score) for dst, score in found.items]
    answer = Recommendations(items=items, trending=found.trending, time=found.time, model=found.model, cold=found.cold)
    if found.never_destinations:
        answer["never_destinations"] = found.never_destinations
    return answer


@router.get("/recommend")
async def recommend(
    service: TheService,
    src: QueryNode,
    k: Annotated[Count, fastapi.Query()] = 10,
    exclude_seen: bool = False,
    allow: QueryIds = None,
    deny: QueryIds = None,
    time: QueryTime = None,
) -> Recommendations:
    """The `k` best destinations. A source that was never seen gets trending ones, and `trending` says so."""
    allow, deny = await split_lists(service.state, allow), await split_lists(service.state, deny)
    wanted = RecommendRequest(src=src, k=k, exclude_seen=exclude_seen, allow=allow, deny=deny or [])
    return await _recommend(service, wanted.model_copy(update={"time": read_time(time)}))


@router.post("/recommend", openapi_extra=RECOMMEND.openapi())
async def recommend_among(
    service: TheService, body: Annotated[RecommendRequest, Depends(RECOMMEND)]
) -> Recommendations:
    """Recommend with lists that are too long for a URL."""
    return await _recommend(service, body)


@router.get("/embedding")
async def embedding(service: TheService, node: QueryNode, time: QueryTime = None) -> Embedding:
    """The link task's EIE-enhanced embedding. It is comparable only with those of the same version."""
    answer = await service.queries.ask(
        Query("embed", await read_ids(service.state, "node", [node]), 1, read_time(time))
    )
    return {"embedding": answer.values[0], **about(answer)}


@router.get("/neighbourhood")
async def node_neighbourhood(service: TheService, node: QueryNode) -> Neighbourhood:
    """A node's activity and its newest partners, each with a few of its own."""
    (node,) = await read_ids(service.state, "node", [node])
    return await neighbourhood(service.state, node, partners=12, beyond=3)
