"""Recommendations, similar nodes and audiences."""

from typing import Annotated, Any, NotRequired, Self, TypedDict, cast

from fastapi import APIRouter, Depends, Query
from pydantic import Field, model_validator

from app import limits
from app.api import examples
from app.api.bodies import Body
from app.api.parameters import (
    Answered,
    QueryDestination,
    QueryIds,
    QueryKind,
    QueryNode,
    QueryTime,
    QueryWindow,
    TheService,
    TimedBody,
    Window,
    read_time,
)
from app.catalogue.conditions import Where, read_max_per, read_where
from app.events.schema import Id, SessionEvent
from app.events.values import Role
from app.service import Service
from app.serving.audience import Audience, audience
from app.serving.ids import read_ids, split_lists
from app.serving.lists import Listed, ListQuery, Page
from app.serving.recommend import Recommendation
from model.attributes import Attributes

router = APIRouter(tags=["lists"])

Count = Annotated[int, Field(ge=1, le=limits.RECOMMENDATIONS)]
Offset = Annotated[int, Field(ge=0, lt=limits.RECOMMENDATIONS)]
Ids = Annotated[list[Id], Field(max_length=limits.ROWS_A_QUERY)]
Rule = Annotated[str, Field(max_length=2 * limits.ID_LENGTH)]


class ListRequest(TimedBody):
    k: Count = 10
    offset: Offset = 0
    allow: Ids | None = None
    deny: Ids = Field(default_factory=list)
    where: Where | None = None
    max_per: Rule | Annotated[list[Rule], Field(max_length=limits.MAX_PER_RULES)] | None = None
    attributes: bool = False


class RecommendRequest(ListRequest):
    src: Id | None = None
    events: list[SessionEvent] | None = Field(None, max_length=limits.EVENTS_A_SESSION, fail_fast=True)
    kind: Id | None = None
    exclude_seen: bool = False
    explain: bool = False

    @model_validator(mode="after")
    def _has_a_subject(self) -> Self:
        if self.src is None and self.events is None:
            raise ValueError("give src, events or both")
        if self.explain and self.k > limits.EXPLAINED_A_LIST:
            raise ValueError(f"with explain, k may be at most {limits.EXPLAINED_A_LIST}")
        return self


class SimilarRequest(ListRequest):
    node: Id


class AudienceRequest(ListRequest):
    dst: Id
    within: Window | None = None
    kind: Id | None = None
    exclude_seen: bool = False


class Reason(TypedDict):
    dst: str  # an earlier item of the source's
    share: float


class Item(TypedDict):
    dst: str
    score: float
    attributes: NotRequired[Attributes]
    reasons: NotRequired[list[Reason]]


class Recommendations(Answered):
    items: list[Item]
    trending: bool
    never_destinations: NotRequired[list[str]]
    unknown_kinds: NotRequired[list[str]]


class SimilarNode(TypedDict):
    node: str
    score: float
    attributes: NotRequired[Attributes]


class SimilarNodes(Answered):
    items: list[SimilarNode]


class Member(TypedDict):
    src: str
    score: float
    attributes: NotRequired[Attributes]


class Members(Answered):
    items: list[Member]
    within: float  # the seconds that each score is the probability of a meeting for


RECOMMEND: Body[RecommendRequest] = Body(RecommendRequest, examples.RECOMMEND)
SIMILAR: Body[SimilarRequest] = Body(SimilarRequest, examples.SIMILAR)
AUDIENCE: Body[AudienceRequest] = Body(AudienceRequest, examples.AUDIENCE)


async def list_parameters(
    service: TheService,
    k: Annotated[Count, Query()] = 10,
    offset: Annotated[Offset, Query()] = 0,
    allow: QueryIds = None,
    deny: QueryIds = None,
    where: Annotated[str | None, Query(description='JSON, such as {"in_stock": true, "price": {"lte": 20}}')] = None,
    max_per: Annotated[list[str] | None, Query(description="Such as brand:2")] = None,
    attributes: Annotated[bool, Query(description="Give each node's attributes too")] = False,
    time: QueryTime = None,
) -> ListRequest:
    """What every list takes in a URL."""
    named = {"allow": await split_lists(service.state, allow), "deny": await split_lists(service.state, deny) or []}
    request = ListRequest(k=k, offset=offset, max_per=max_per, attributes=attributes, **named)
    return request.model_copy(update={"where": read_where(where), "time": read_time(time)})


ListParameters = Annotated[ListRequest, Depends(list_parameters)]


def _with[Request: ListRequest](model: type[Request], given: ListRequest, /, **own: Any) -> Request:
    """A request of this kind, from what every list takes and its own parameters."""
    return model(k=given.k, **own).model_copy(update=dict(given))


async def _list_query(service: Service, role: Role, wanted: ListRequest) -> ListQuery:
    allow = None if wanted.allow is None else await read_ids(service.state, role, wanted.allow)
    deny, max_per = await read_ids(service.state, role, wanted.deny), read_max_per(wanted.max_per)
    return ListQuery(wanted.k, wanted.offset, allow, deny, wanted.where or {}, max_per, wanted.time, wanted.attributes)


def _items(page: Page, id_key: str) -> list[Any]:
    def item(each: Listed) -> dict[str, Any]:
        return {id_key: each.id, "score": each.score} | (
            {} if each.attributes is None else {"attributes": each.attributes}
        )

    return list(map(item, page.items))


def _about(page: Page) -> Answered:
    return {"time": page.time, "model": page.model, "cold": page.cold}


@router.get("/recommend")
async def recommend(
    service: TheService,
    src: QueryNode,
    given: ListParameters,
    kind: QueryKind = None,
    exclude_seen: bool = False,
    explain: Annotated[bool, Query(description="Give the earlier items behind each suggestion")] = False,
) -> Recommendations:
    """The `k` best destinations. A source that was never seen gets trending ones, and `trending` says so."""
    wanted = _with(RecommendRequest, given, src=src, kind=kind, exclude_seen=exclude_seen, explain=explain)
    return await recommend_among(service, wanted)


@router.post("/recommend", openapi_extra=RECOMMEND.openapi())
async def recommend_among(
    service: TheService, body: Annotated[RecommendRequest, Depends(RECOMMEND)]
) -> Recommendations:
    """The same in a body. With `events` it answers as if those had just happened, for a basket or a session."""
    (src,) = [None] if body.src is None else await read_ids(service.state, "src", [body.src])
    wanted = Recommendation(src, body.events or (), body.kind, body.exclude_seen, body.explain)
    found = await service.recommender.recommend(wanted, await _list_query(service, "dst", body))
    items = _items(found.page, "dst")
    for item, reasons in zip(items, found.reasons, strict=False):
        item["reasons"] = [Reason(dst=dst, share=share) for dst, share in reasons.items()]
    answer = cast(
        Recommendations, {"items": items, "trending": found.trending, **_about(found.page), "cold": found.cold}
    )
    if found.page.of_other_side:
        answer["never_destinations"] = found.page.of_other_side
    if found.unknown_kinds:
        answer["unknown_kinds"] = found.unknown_kinds
    return answer


@router.get("/similar")
async def similar_nodes(service: TheService, node: QueryDestination, given: ListParameters) -> SimilarNodes:
    """The nodes of the same side that go with this one. A node in no event goes by its attributes."""
    return await similar_among(service, _with(SimilarRequest, given, node=node))


@router.post("/similar", openapi_extra=SIMILAR.openapi())
async def similar_among(service: TheService, body: Annotated[SimilarRequest, Depends(SIMILAR)]) -> SimilarNodes:
    """The same in a body."""
    (node,) = await read_ids(service.state, "dst", [body.node])
    page = await service.similar.page(node, await _list_query(service, "dst", body))
    return SimilarNodes(items=_items(page, "node"), **_about(page))


@router.get("/audience")
async def audience_of(
    service: TheService,
    dst: QueryDestination,
    given: ListParameters,
    within: QueryWindow = None,
    kind: QueryKind = None,
    exclude_seen: bool = False,
) -> Members:
    """The sources that are likeliest to meet `dst` within a time. Each score is the probability of that."""
    wanted = _with(AudienceRequest, given, dst=dst, within=within, kind=kind, exclude_seen=exclude_seen)
    return await audience_among(service, wanted)


@router.post("/audience", openapi_extra=AUDIENCE.openapi())
async def audience_among(service: TheService, body: Annotated[AudienceRequest, Depends(AUDIENCE)]) -> Members:
    """The same in a body."""
    (dst,), query = await read_ids(service.state, "dst", [body.dst]), await _list_query(service, "src", body)
    page, seconds = await audience(
        service.state, service.busy, Audience(dst, body.within, body.kind, body.exclude_seen), query
    )
    return Members(items=_items(page, "src"), within=seconds, **_about(page))
