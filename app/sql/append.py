"""Appends events to the log."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic_core import to_json
from sqlalchemy import Connection, select
from xxhash import xxh3_64_intdigest

from app.errors import ConflictError, InvalidError, ServiceError
from app.events.schema import ITEM, USER, Event, full_id
from app.events.times import YEAR, is_live, iso, now
from app.sql.database import insert_rows
from app.sql.head import Head, change_head, lock_head
from app.sql.nodes import note_nodes, rows_among
from app.sql.tables import events
from model.events import node_keys


@dataclass
class Batch:
    events: Sequence[Event]
    atomic: bool = True  # one refusal stores none of it
    allow_gap: bool = False
    imported: int | None = None


@dataclass
class Receipt:
    accepted: int = 0
    duplicates: int = 0
    refused: list[tuple[int, ServiceError]] = field(default_factory=list)  # by position
    offset: int = 0


def append_events(connection: Connection, batches: Sequence[Batch], bipartite: bool | None) -> list[Receipt]:
    """Several requests in one transaction, each judged alone. `bipartite` applies if the log has yet to be told."""
    head = lock_head(connection)
    head.bipartite = bool(bipartite) if head.bipartite is None else head.bipartite
    ids = {name for batch in batches for event in batch.events if (name := event.get("id")) is not None}
    digests = {
        row.id: row.digest for row in rows_among(connection, select(events.c.id, events.c.digest), events.c.id, ids)
    }

    arrival, receipts, rows = now(), [], []
    for batch in batches:
        receipt, kept = _judge(batch, head, digests, arrival)
        rows += kept
        receipt.offset = head.offset + len(rows)
        receipts.append(receipt)
    if rows:
        sources, destinations, *columns = zip(*rows, strict=True)
        distinct = dict.fromkeys(sources, False) | dict.fromkeys(destinations, True)
        keys = dict(zip(distinct, node_keys(distinct).tolist(), strict=True))
        note_nodes(connection, list(zip(keys.values(), distinct, distinct.values(), strict=True)))
        offsets = range(head.offset + 1, head.offset + len(rows) + 1)
        ends = (map(keys.__getitem__, sources), map(keys.__getitem__, destinations))
        insert_rows(connection, events, list(zip(offsets, *ends, *columns, strict=True)))
        counts = {"offset": offsets[-1], "events": head.events + len(rows)}
        change_head(connection, **counts, newest=head.newest, live=head.live, bipartite=head.bipartite)
    return receipts


def _judge(batch: Batch, head: Head, digests: dict[str, int], arrival: int) -> tuple[Receipt, list[tuple[Any, ...]]]:
    """The batch's new rows. `head` and `digests` take them in, unless the batch is refused whole."""
    receipt, rows, newest = Receipt(), [], head.newest
    fresh: dict[str, int] = {}
    guards_leaps = head.version is not None and not batch.allow_gap
    for position, event in enumerate(batch.events):
        src, dst = full_id(event["src"], USER, head.bipartite), full_id(event["dst"], ITEM, head.bipartite)
        given, name, label, domain = event.get("time"), event.get("id"), event.get("label"), event.get("field")
        time, features, digest = arrival if given is None else given, event.get("features"), None
        if name is not None:
            present = sorted(item for item in (features or {}).items() if item[1] is not None)
            digest = xxh3_64_intdigest(to_json([src, dst, given, present, label, domain])) >> 1
            if (earlier := fresh.get(name, digests.get(name))) == digest:
                receipt.duplicates += 1
                continue
            if earlier is not None:
                problem = f"id: {name!r} is taken by an event with other content; each event needs an id of its own"
                receipt.refused.append((position, ConflictError(problem)))
                continue
        if guards_leaps and newest is not None and time > newest + YEAR:
            receipt.refused.append((position, _leap(time, newest)))
            continue
        if name is not None and digest is not None:
            fresh[name] = digest
        newest = time if newest is None or time > newest else newest
        rows.append(
            (
                src,
                dst,
                time,
                name,
                digest,
                to_json(features).decode() if features else None,
                label,
                domain,
                batch.imported,
            )
        )
    if batch.atomic and receipt.refused:
        return receipt, []
    digests.update(fresh)
    if newest is not None and newest != head.newest:
        head.newest, head.live = newest, is_live(newest, arrival)
    receipt.accepted = len(rows)
    return receipt, rows


def _leap(time: int, newest: int) -> InvalidError:
    return InvalidError(
        f"time: {iso(time)} is over a year past the newest event ({iso(newest)}), which would age every node. "
        "If that is meant, use ?allow_gap=true (cpdg import --allow-gap); to move an old log up to the present, "
        "load it with cpdg import --shift-to-now"
    )
