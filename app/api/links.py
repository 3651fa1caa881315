"""Link scores, recommendations and embeddings."""

from typing import Annotated, Any, NotRequired

from fastapi import APIRouter, Query, Request
from pydantic import Field
from typing_extensions import TypedDict

from app import limits
from app.api import examples
from app.api.bodies import Body, service_of
from app.api.parameters import (
    Answered,
    QueryDestination,
    QueryIds,
    QueryNode,
    QueryTime,
    TimedBody,
    about,
    moment,
    split_lists,
)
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
    never_destinations: NotRequired[list[str]]


class Embedding(Answered):
    embedding: list[float]


PAIRS, WANTED = Body(Pairs, examples.PAIRS), Body(Wanted, examples.WANTED)


@router.get("/score")
async def score(
    request: Request, src: QueryNode, dst: QueryDestination, time: QueryTime = None, explain: bool = False
) -> Score:
    """If `src` acts now, the probability that `dst`, and not one random destination, is its partner."""
    service = service_of(request)
    (src,), (dst,) = await service.active.read_ids("src", [src]), await service.active.read_ids("dst", [dst])
    if explain:
        answer, evidence = await explained_score(service.active, src, dst, moment(time))
        return {"score": answer.values[0][0], **about(answer), "explanation": evidence}
    answer = await service.queries.ask(link_scores, [src, dst], 2, moment(time))
    note_scores(answer.values[0])
    return Score(score=answer.values[0][0], time=answer.time, model=answer.build.name.version, cold=answer.cold)


@router.post("/score", openapi_extra=PAIRS.openapi())
async def score_many(request: Request) -> Scores:
    """The same for many pairs. One source with many candidates is the fastest."""
    body, active = await PAIRS.read(request), service_of(request).active
    sources = await active.read_ids("src", [src for src, _ in body.pairs])
    candidates = await active.read_ids("dst", [dst for _, dst in body.pairs])
    one_source = len(set(sources)) == 1
    ids = (
        [sources[0], *candidates]
        if one_source
        else [name for pair in zip(sources, candidates, strict=True) for name in pair]
    )
    answer = await service_of(request).queries.ask(link_scores, ids, len(ids) if one_source else 2, body.time)
    scores = [value for row in answer.values for value in row]
    note_scores(scores)
    return {"scores": scores, **about(answer)}


async def _recommend(request: Request, wanted: Wanted) -> Items:
    service = service_of(request)
    (src,), deny = await service.active.read_ids("src", [wanted.src]), await service.active.read_ids("dst", wanted.deny)
    allow = None if wanted.allow is None else await service.active.read_ids("dst", wanted.allow)
    found = await service.recommender.recommend(
        src, wanted.k, exclude_seen=wanted.exclude_seen, allow=allow, deny=deny, at=wanted.time
    )
    items = [Item(dst=dst, score=score) for dst, score in found.items]
    answer = Items(items=items, trending=found.trending, time=found.time, model=found.model, cold=found.cold)
    if found.never_destinations:
        answer["never_destinations"] = found.never_destinations
    return answer


@router.get("/recommend")
async def recommend(
    request: Request,
    src: QueryNode,
    k: Annotated[Count, Query()] = 10,
    exclude_seen: bool = False,
    allow: QueryIds = None,
    deny: QueryIds = None,
    time: QueryTime = None,
) -> Items:
    """The `k` best destinations. A source that was never seen gets trending ones, and `trending` says so."""
    active = service_of(request).active
    allow, deny = await split_lists(active, allow), await split_lists(active, deny)
    wanted = Wanted(src=src, k=k, exclude_seen=exclude_seen, allow=allow, deny=deny or [])
    return await _recommend(request, wanted.model_copy(update={"time": moment(time)}))


@router.post("/recommend", openapi_extra=WANTED.openapi())
async def recommend_among(request: Request) -> Items:
    """The same, for lists that are too long for a URL."""
    return await _recommend(request, await WANTED.read(request))


@router.get("/embedding")
async def embedding(request: Request, node: QueryNode, time: QueryTime = None) -> Embedding:
    """The link task's EIE-enhanced embedding. It is comparable only with those of the same version."""
    service = service_of(request)
    answer = await service.queries.ask(embeddings, await service.active.read_ids("node", [node]), 1, moment(time))
    return {"embedding": answer.values[0], **about(answer)}


@router.get("/neighbourhood")
async def node_neighbourhood(request: Request, node: QueryNode) -> dict[str, Any]:
    """A node's activity and its newest partners, each with a few of its own."""
    active = service_of(request).active
    (node,) = await active.read_ids("node", [node])
    return await neighbourhood(active, node, partners=12, beyond=3)
