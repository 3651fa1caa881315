"""What the model is shown about a node or a pair, in words that a person can check against the log."""

from typing import Any

import numpy as np
import torch

from app.events.schema import ITEM, USER, full_id
from app.events.times import iso
from app.memory.active import Active
from app.serving.answers import answer, link_scores
from app.serving.moments import query_time
from app.serving.queries import Answer
from app.serving.roles import check_meetings, sides_of
from app.sql import nodes
from model.backbone.embeddings import AttentionEmbedding
from model.events import Array, node_keys
from model.predictor import Predictor
from model.state.replay import look
from model.state.table import Table
from model.traces.record import MOST_BY_ROLE, MOST_MEETINGS, PARTNERS


def _activity(node: Any) -> dict[str, Any]:
    """A count by role stops growing at 2**24, but the total is exact and so makes up for one that has."""
    total, (received, sent) = int(node["count"]), map(int, node["count_as"])
    both_stopped = min(received, sent) >= MOST_BY_ROLE
    if not both_stopped:
        received, sent = (total - sent, sent) if received > sent else (received, total - received)
    return {
        "events": total,
        "as_source": sent,
        "as_destination": received,
        **({"at_least": True} if both_stopped else {}),
        "first": iso(int(node["first"])) if total else None,
        "last": iso(int(node["last"])) if total else None,
    }


def _partners(node: Any) -> dict[int, dict[str, Any]]:
    """By key, newest first. A count is a lower bound if it is full, or if the partner may have left the list before."""
    slots = np.argsort(-node["partner_last"][: min(node["distinct"], PARTNERS)], kind="stable")
    partners = {}
    for slot in slots:
        received, sent = node["partner_count"][slot].tolist()
        meetings = {"sent": sent, "received": received, "last": iso(int(node["partner_last"][slot]))}
        inexact = max(sent, received) == MOST_MEETINGS or node["distinct"] > PARTNERS
        partners[int(node["partner_key"][slot])] = meetings | ({"at_least": True} if inexact else {})
    return partners


@torch.inference_mode()
def _attended(predictor: Predictor, table: Table, rows: Array, time: int) -> list[dict[int, float]]:
    """For each node, the weight that attention gave each recent partner, over heads and repeated events."""
    encoder = predictor.links.encoder
    if not isinstance(encoder.embedding, AttentionEmbedding):
        return [{} for _ in rows]
    view, attention = look(predictor, table, rows[None], np.array([time])), encoder.embedding.attention
    weights = attention.weights(attention.queries(encoder.own(view)), view.tokens[0]).mean(1).tolist()
    attended: list[dict[int, float]] = []
    for node, shares in zip(table.traces[rows], weights, strict=True):
        attended.append({})
        for key, share in zip(
            node["partner_key"][node["recent_partner"]].tolist()[: node["count"]], shares, strict=False
        ):
            attended[-1][key] = attended[-1].get(key, 0) + share
    return attended


async def explained_score(active: Active, src: str, dst: str, at: int | None) -> tuple[Answer, dict[str, Any]]:
    keys = node_keys([full_id(src, USER, active.head.bipartite), full_id(dst, ITEM, active.head.bipartite)])
    async with active.holding(keys) as build:
        rows, time = active.rows(build, keys), query_time(build, at)
        check_meetings(build.predictor, active.head.bipartite, [src, dst], sides_of(build.table.traces, rows), 2)
        score = answer(link_scores, build.predictor, build.table, rows[None], np.array([time])).tolist()
        records, attended = build.table.traces[rows], _attended(build.predictor, build.table, rows, time)
    ours, theirs = map(_partners, records)
    names = await active.read(lambda connection: nodes.names(connection, {*ours, *theirs}))
    seen_by_them = theirs.get(int(keys[0]))
    mirrored = seen_by_them and {**seen_by_them, "sent": seen_by_them["received"], "received": seen_by_them["sent"]}
    accounts = filter(None, [ours.get(int(keys[1])), mirrored] if rows.all() else [])
    evidence: dict[str, Any] = {
        "meetings": max(
            accounts, key=lambda each: (each["sent"] + each["received"], "at_least" not in each), default=None
        ),
        "shared_partners": [names[key] for key in ours if key in theirs and key in names],
    }
    for side, record, weights in zip(("src", "dst"), records, attended, strict=True):
        heaviest = sorted(weights.items(), key=lambda item: -item[1])
        evidence[side] = _activity(record) | {
            "attended": [{"node": names[k], "weight": w} for k, w in heaviest if k in names]
        }
    cold = [name for name, record in zip((src, dst), records, strict=True) if not record["count"]]
    return Answer(score, build, iso(time), list(dict.fromkeys(cold))), evidence


async def neighbourhood(active: Active, name: str, partners: int, beyond: int) -> dict[str, Any]:
    """A node's activity and newest partners, each with a few of its own."""
    ids = [full_id(name, prefix, active.head.bipartite) for prefix in (USER, ITEM)]
    keys = node_keys(ids)
    async with active.holding(keys, neighbours=False) as build:
        records = build.table.traces[active.rows(build, keys)]
        side = int(not records[0]["count"] and records[1]["count"] > 0)
        near = dict(list(_partners(records[side]).items())[:partners])
        await build.fetch(near_keys := np.array(list(near), np.int64), 0)
        further = [list(_partners(record)) for record in build.table.traces[active.rows(build, near_keys)]]
    further = [[key for key in theirs if key != keys[side]][:beyond] for theirs in further]
    names = await active.read(
        lambda connection: nodes.names(connection, {*near, *(key for theirs in further for key in theirs)})
    )
    return {
        "node": ids[side],
        **({"namesake": ids[1]} if ids[0] != ids[1] and all(records["count"]) else {}),
        **_activity(records[side]),
        "partners": [
            {"node": names[key], **meetings, "partners": [names[other] for other in theirs if other in names]}
            for (key, meetings), theirs in zip(near.items(), further, strict=True)
            if key in names
        ],
    }
