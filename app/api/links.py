"""Link scores, recommendations and embeddings."""

from typing import Annotated, Any, NotRequired

from fastapi import APIRouter, Query, Request
from pydantic import Field
from typing_extensions import TypedDict

from app import limits
from app.api.bodies import Body, service_of
from app.api.parameters import Answered, QueryId, QueryTime, TimedBody, about, moment
from app.events.schema import Id
from app.serving.answers import embeddings, link_scores
from app.serving.evidence import explained_score, neighbourhood
from app.telemetry import note_scores

router = APIRouter(tags=["links"])

Count = Annotated[int, Field(ge=1, le=limits.RECOMMENDATIONS)]
Ids = Annotated[list[Id], Field(max_length=limits.ROWS_A_QUERY)]


class Score(Answered):
    score: float
    explanation: NotRequired[dict[str, Any]]


class Scores(Answered):
    scores: list[float]


class Pairs(TimedBody):
    pairs: list[tuple[Id, Id]] = Field(min_length=1, max_length=limits.ROWS_A_QUERY)


class Wanted(TimedBody):
    src: Id
    k: Count = 10
    exclude_seen: bool = False
    allow: Ids | None = None
    deny: Ids = Field(default_factory=list)


class Item(TypedDict):
    dst: str
    score: float


class Items(Answered):
    items: list[Item]
    trending: bool


class Embedding(Answered):
    embedding: list[float]


PAIRS, WANTED = Body(Pairs), Body(Wanted)


@router.get("/score")
async def score(request: Request, src: QueryId, dst: QueryId, time: QueryTime = None, explain: bool = False) -> Score:
    """If `src` acts now, the probability that `dst`, and not one random destination, is its partner."""
    service = service_of(request)
    if explain:
        answer, evidence = await explained_score(service.active, src, dst, moment(time))
        return {"score": answer.values[0][0], **about(answer), "explanation": evidence}
    answer = await service.queries.ask(link_scores, [src, dst], 2, moment(time))
    note_scores(answer.values[0])
    return Score(score=answer.values[0][0], time=answer.time, model=answer.build.name.version, cold=answer.cold)


@router.post("/score", openapi_extra=PAIRS.openapi())
async def score_many(request: Request) -> Scores:
    """The same for many pairs. One source with many candidates is the fastest."""
    body = await PAIRS.read(request)
    sources, candidates = zip(*body.pairs, strict=True)
    one_source = len(set(sources)) == 1
    ids = [sources[0], *candidates] if one_source else [name for pair in body.pairs for name in pair]
    answer = await service_of(request).queries.ask(link_scores, ids, len(ids) if one_source else 2, body.time)
    scores = [value for row in answer.values for value in row]
    note_scores(scores)
    return {"scores": scores, **about(answer)}


async def _recommend(request: Request, wanted: Wanted) -> Items:
    found = await service_of(request).recommender.recommend(
        wanted.src, wanted.k, exclude_seen=wanted.exclude_seen, allow=wanted.allow, deny=wanted.deny, at=wanted.time
    )
    items = [Item(dst=dst, score=score) for dst, score in found.items]
    return Items(items=items, trending=found.cold, time=found.time, model=found.model, cold=[wanted.src] * found.cold)


@router.get("/recommend")
async def recommend(
    request: Request,
    src: QueryId,
    k: Annotated[Count, Query()] = 10,
    exclude_seen: bool = False,
    time: QueryTime = None,
) -> Items:
    """The `k` best destinations. A source that was never seen gets trending ones, and `trending` says so."""
    return await _recommend(request, Wanted.model_construct(src=src, k=k, exclude_seen=exclude_seen, time=moment(time)))


@router.post("/recommend", openapi_extra=WANTED.openapi())
async def recommend_among(request: Request) -> Items:
    """The same, among `allow` and outside `deny`."""
    return await _recommend(request, await WANTED.read(request))


@router.get("/embedding")
async def embedding(request: Request, node: QueryId, time: QueryTime = None) -> Embedding:
    """The link task's EIE-enhanced embedding. It is comparable only with those of the same version."""
    answer = await service_of(request).queries.ask(embeddings, [node], 1, moment(time))
    return {"embedding": answer.values[0], **about(answer)}


@router.get("/neighbourhood")
async def node_neighbourhood(request: Request, node: QueryId) -> dict[str, Any]:
    """A node's activity and its newest partners, each with a few of its own."""
    return await neighbourhood(service_of(request).active, node, partners=12, beyond=3)
