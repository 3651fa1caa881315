"""What the model is shown about a node or a pair, in words that a person can check against the log."""

from typing import NotRequired, TypedDict, cast

import numpy as np

from app.events.times import iso
from app.memory.state import ServingState
from app.serving.queries import Answer, Query, link_values
from app.serving.query_time import query_time
from app.serving.roles import check_meetings, cold_among
from app.sql import catalogue, nodes
from model.attributes import Attributes
from model.events import Array
from model.ids import node_keys
from model.inference import GraphState


class Counts(TypedDict):
    at_least: NotRequired[bool]  # If it is set, the counts beside it are lower bounds.


class NodeActivity(Counts):
    events: int
    as_source: int
    as_destination: int
    first: str | None
    last: str | None


class Meetings(Counts):
    sent: int
    received: int
    last: str


class Attended(TypedDict):
    node: str
    weight: float


class EndOfPair(NodeActivity):
    attended: list[Attended]


class Explanation(TypedDict):
    meetings: Meetings | None
    shared_partners: list[str]
    src: EndOfPair
    dst: EndOfPair


class Partner(Meetings):
    node: str
    partners: list[str]


class Neighbourhood(NodeActivity):
    node: str
    namesake: NotRequired[str]  # the item that has the same bare id as this user
    attributes: NotRequired[dict[str, Attributes]]  # by id, of the nodes here that have any
    partners: list[Partner]


def _counts(exact: bool) -> Counts:
    return {} if exact else {"at_least": True}


def _activity(graph: GraphState, keys: Array) -> list[NodeActivity]:
    return [
        {
            "events": each.events,
            "as_source": each.as_source,
            "as_destination": each.as_destination,
            "first": iso(each.first) if each.events else None,
            "last": iso(each.last) if each.events else None,
            **_counts(each.exact),
        }
        for each in graph.activity(keys)
    ]


def _partners(graph: GraphState, keys: Array) -> list[dict[int, Meetings]]:
    """For each node, its meetings with each of its partners, by key and newest first."""
    found = []
    for listed, *columns in zip(*graph.partners(keys), strict=True):
        rows = zip(*(column[listed].tolist() for column in columns), strict=True)
        meetings: dict[int, Meetings] = {}
        for key, last, sent, received, exact in sorted(rows, key=lambda row: -row[1]):
            meetings[key] = {"sent": sent, "received": received, "last": iso(last), **_counts(exact)}
        found.append(meetings)
    return found


def _better_account(ours: Meetings | None, theirs: Meetings | None) -> Meetings | None:
    """Either node may have forgotten some of their meetings, so take the fuller account, from the source's side."""
    accounts = [ours] if ours else []
    if theirs:
        accounts.append({**theirs, "sent": theirs["received"], "received": theirs["sent"]})
    return max(accounts, key=lambda each: (each["sent"] + each["received"], "at_least" not in each), default=None)


async def explained_score(state: ServingState, query: Query) -> tuple[Answer, Explanation]:
    ids, (src, dst) = state.head.ids, query.names
    keys = node_keys([ids.source(src), ids.destination(dst)])
    async with state.holding(keys) as build:
        graph, keys, time = build.graph, state.unless_erased(keys), query_time(build, query.time)
        roles = graph.roles(keys).tolist()
        check_meetings(build.model, ids, [src, dst], roles, 2)
        score = link_values(graph, keys[None], np.array([time]), query.kind, query.within).tolist()
        (ours, theirs), activity, attention = (
            _partners(graph, keys),
            _activity(graph, keys),
            graph.attention(keys, time),
        )
    names = await state.database.read(lambda connection: nodes.names(connection, {*ours, *theirs}))

    def end(activity: NodeActivity, weights: dict[int, float]) -> EndOfPair:
        heaviest_first = sorted(weights.keys() & names.keys(), key=lambda key: -weights[key])
        return {**activity, "attended": [{"node": names[key], "weight": weights[key]} for key in heaviest_first]}

    (src_key, dst_key), (src_end, dst_end) = keys.tolist(), map(end, activity, attention, strict=True)
    explanation = Explanation(
        meetings=_better_account(ours.get(dst_key), theirs.get(src_key)),
        shared_partners=[names[key] for key in ours if key in theirs and key in names],
        src=src_end,
        dst=dst_end,
    )
    return Answer(score, build, iso(time), cold_among([src, dst], roles)), explanation


async def neighbourhood(
    state: ServingState, name: str, partners: int, beyond: int, *, with_attributes: bool
) -> Neighbourhood:
    """A node's activity and its newest `partners`, each with up to `beyond` of its own."""
    as_user, as_item = state.head.ids.source(name), state.head.ids.destination(name)
    keys = node_keys([as_user, as_item])
    async with state.holding(keys, neighbours=False) as build:
        keys = state.unless_erased(keys)
        is_user, is_item = (build.graph.roles(keys) > 0) | (build.catalogue.index.rows.find(keys) > 0)
        node, key = (as_item, keys[1:]) if is_item and not is_user else (as_user, keys[:1])
        (activity,), (all_near,) = _activity(build.graph, key), _partners(build.graph, key)
        near = np.array(list(all_near)[:partners], np.int64)
        await build.fetch(near, neighbours=False)
        around = _partners(build.graph, state.unless_erased(near))
    further = [[other for other in theirs if other != key[0]][:beyond] for theirs in around]
    wanted = set(near.tolist()).union(*further)
    names = await state.database.read(lambda connection: nodes.names(connection, wanted))
    shown: list[Partner] = [
        {"node": names[partner], **all_near[partner], "partners": [names[other] for other in theirs if other in names]}
        for partner, theirs in zip(near.tolist(), further, strict=True)
        if partner in names
    ]
    found = cast(Neighbourhood, {"node": node, **activity, "partners": shown})
    if is_user and is_item and as_user != as_item:
        found["namesake"] = as_item
    if with_attributes:
        names[int(key[0])] = node
        entries = await state.database.read(lambda connection: catalogue.entries(connection, names))
        found["attributes"] = {names[each]: entry.attributes for each, entry in entries.items() if entry.attributes}
    return found
