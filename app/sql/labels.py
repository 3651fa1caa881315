"""Appends labels that come apart from their events."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import Connection, select

from app.errors import InvalidError, NotFoundError
from app.events.schema import USER, PostedLabel, full_id
from app.events.times import now
from app.sql import claims, tombstones
from app.sql.append import Receipt
from app.sql.database import insert_rows
from app.sql.head import Head, change_head, lock_head
from app.sql.intake import LABEL_ROLES, Intake
from app.sql.nodes import names, rows_among
from app.sql.reach import Reach
from app.sql.tables import events, labels
from model.events import node_keys

Subject = tuple[int, int, int | None]  # node, time, event offset


class Earlier(NamedTuple):
    value: str
    known: int | None
    offset: int | None  # None for a label that came with its event
    imported: int | None


def append_labels(
    connection: Connection, posted: Sequence[PostedLabel], imported: int | None = None, *, allow_gap: bool = False
) -> Receipt:
    """A label that is wrong, or matches no event or node, is refused alone. One that stands already is a duplicate.

    Over HTTP a label is known from its arrival unless it says otherwise. In a file, the time may stay unstated.
    """
    head, arrival, receipt = lock_head(connection), now(), Receipt()
    intake = Intake(connection, head, posted, LABEL_ROLES)
    read = _usable(connection, head, intake, posted, receipt, allow_gap)
    wanted = {name for label in read.values() if (name := label.get("event")) is not None}
    by_id = {row.id: row for row in rows_among(connection, select(events), events.c.id, wanted)}
    keys = node_keys(label.get("node") or "" for label in read.values()).tolist()
    present = names(connection, set(keys))
    history = _history(connection, list(by_id.values()), set(present))

    rows: list[tuple[object, ...]] = []
    repeated, used = [], set()
    for (position, label), key in zip(read.items(), keys, strict=True):
        name, time, known, value = label.get("event"), label.get("time"), label.get("known"), label["label"]
        try:
            if name in by_id:
                subject: Subject = (by_id[name].src, by_id[name].time, by_id[name].offset)
            elif name is None and key in present:
                subject = (key, arrival if time is None else time, None)
            else:
                node = posted[position].get("node")
                raise NotFoundError(
                    f"event: no event has the id {name!r}" if name else f"node: {node!r} is in no event"
                )
            intake.admit([("label", value)])
        except (NotFoundError, InvalidError) as error:
            receipt.refused.append((position, error))
            continue
        earlier = history.setdefault(subject, [])
        stands = bool(earlier) and earlier[-1].value == value
        # A file that repeats an old label must not undo the correction that came since.
        repeats = [each for each in earlier if imported and each.offset and (each.value, each.known) == (value, known)]
        if not (same := earlier[-1] if stands else next(iter(repeats), None)):
            receipt.accepted += 1
        elif same.offset:
            receipt.duplicates += 1
            repeated += [same.offset] * (same.imported not in (None, imported))
            continue
        else:  # It repeats its event's own label. It is stored too if an import is involved, since that can be undone.
            receipt.duplicates += 1
            if imported is None and same.imported is None:
                continue
        offset, known = head.offset + len(rows) + 1, arrival if known is None and imported is None else known
        partner, replaces = by_id[name].dst if name else key, earlier[-1].value if earlier else None
        rows.append((offset, *subject, partner, value, known, replaces, imported))
        earlier.append(Earlier(value, known, offset, imported))
        used.add(value)
    insert_rows(connection, labels, rows)
    claims.add(connection, imported, repeated)
    intake.vocabulary.save([("label", value) for value in used])
    receipt.refused.sort(key=lambda refusal: refusal[0])
    receipt.offset = head.offset + len(rows)
    change_head(connection, offset=receipt.offset, labels=head.labels + len(rows))
    return receipt


def _usable(
    connection: Connection, head: Head, intake: Intake, posted: Sequence[PostedLabel], receipt: Receipt, allow_gap: bool
) -> dict[int, PostedLabel]:
    """By position, the labels as they are read, with full ids. The receipt takes note of the others."""
    reach, read = Reach(connection, head), dict[int, PostedLabel]()
    times = np.array([time for label in posted if (time := label.get("time")) is not None], np.int64)
    earliest, _ = reach.bounds(times[: 0 if allow_gap else None])
    for position, written in enumerate(posted):
        try:
            label: PostedLabel = intake.values(written, ())
            if (time := label.get("time")) is not None and time < earliest:
                raise reach.too_far(time)
        except InvalidError as error:
            receipt.refused.append((position, error))
            continue
        node = label.get("node")
        read[position] = {**label, "node": node and full_id(node, USER, head.bipartite)}
    dated = [
        (at, label.get("node") or "", time) for at, label in read.items() if (time := label.get("time")) is not None
    ]
    erased = tombstones.erased_among(connection, head, [(node, node, time) for _, node, time in dated])
    receipt.erased = len(erased)
    for at in erased:
        del read[dated[at][0]]
    return read


def _history(connection: Connection, of_events: list[Any], of_nodes: set[int]) -> dict[Subject, list[Earlier]]:
    """The labels stored so far, oldest first."""
    history: dict[Subject, list[Earlier]] = {
        (row.src, row.time, row.offset): [Earlier(row.label, None, None, row.imported)]
        for row in of_events
        if row.label is not None
    }
    nodes = of_nodes | {row.src for row in of_events}
    for row in rows_among(connection, select(labels).order_by(labels.c.offset), labels.c.node, nodes):
        earlier = Earlier(row.value, row.known, row.offset, row.imported)
        history.setdefault((row.node, row.time, row.event), []).append(earlier)
    return history
