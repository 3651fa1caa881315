"""Appends labels that come apart from their events."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import Connection, select

from app.errors import InvalidError, NotFoundError
from app.events.schema import PostedLabel
from app.events.times import now
from app.sql import claims, tombstones
from app.sql.allowed_times import AllowedTimes
from app.sql.append import Receipt
from app.sql.head import Head, change_head, lock_head
from app.sql.inserting import insert_rows
from app.sql.intake import LABEL_ROLES, Intake
from app.sql.nodes import names, rows_among
from app.sql.tables import LabelRow, events, labels
from app.sql.vocabulary import Word, words_in
from model.ids import node_keys
from model.times import EARLIEST


class Subject(NamedTuple):
    """What a label is about. A later label with the same subject corrects it."""

    node: int
    time: int
    event: int | None  # its offset
    task: str | None


class Earlier(NamedTuple):
    """A label that the log has."""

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

    rows: list[LabelRow] = []
    repeated, words = [], set[Word]()
    for (position, label), key in zip(read.items(), keys, strict=True):
        name, time, known, task = label.get("event"), label.get("time"), label.get("known"), label.get("task")
        try:
            if event := by_id.get(name):
                subject, partner = Subject(event.src, event.time, event.offset, task), event.dst
            elif name is None and key in present:
                subject, partner = Subject(key, arrival if time is None else time, None, task), key
            elif name is None:
                raise NotFoundError(f"node: {posted[position].get('node')!r} is in no event")
            else:
                raise NotFoundError(f"event: no event has the id {name!r}")
            intake.admit(words_in(label))
        except (NotFoundError, InvalidError) as error:
            receipt.refused.append((position, error))
            continue

        earlier = history.setdefault(subject, [])
        if same := _repeated_by(label, earlier, from_a_file=imported is not None):
            receipt.duplicates += 1
            if same.offset and same.imported not in (None, imported):
                repeated.append(same.offset)
            # A repeat of an event's own label needs a row too if an import is involved, since that can be undone.
            needs_own_row = same.offset is None and (imported is not None or same.imported is not None)
            if not needs_own_row:
                continue
        else:
            receipt.accepted += 1
        offset, known = head.offset + len(rows) + 1, arrival if known is None and imported is None else known
        replaces = earlier[-1].value if earlier else None
        rows.append(LabelRow(offset, *subject, partner, label["label"], known, replaces, imported))
        earlier.append(Earlier(label["label"], known, offset, imported))
        words.update(words_in(label))
    insert_rows(connection, labels, rows)
    claims.add(connection, imported, repeated)
    intake.vocabulary.save(words)
    receipt.unknown_tasks = intake.unknown_tasks({name for kind, name in words if kind == "task"})
    receipt.refused.sort(key=lambda refusal: refusal[0])
    receipt.offset = head.offset + len(rows)
    change_head(connection, offset=receipt.offset, labels=head.labels + len(rows))
    return receipt


def _repeated_by(label: PostedLabel, earlier: list[Earlier], *, from_a_file: bool) -> Earlier | None:
    """The earlier label that this one only repeats. A file's old label must not undo a correction that came since."""
    if earlier and earlier[-1].value == label["label"]:
        return earlier[-1]
    repeats = (
        each for each in earlier if each.offset and (each.value, each.known) == (label["label"], label.get("known"))
    )
    return next(repeats, None) if from_a_file else None


def _usable(
    connection: Connection, head: Head, intake: Intake, posted: Sequence[PostedLabel], receipt: Receipt, allow_gap: bool
) -> dict[int, PostedLabel]:
    """By position, the labels as they are read, with full ids. The receipt takes note of the others."""
    allowed, read = AllowedTimes(connection, head), dict[int, PostedLabel]()
    times = np.array([time for label in posted if (time := label.get("time")) is not None], np.int64)
    earliest = EARLIEST if allow_gap else allowed.bounds(times)[0]
    for position, written in enumerate(posted):
        try:
            label: PostedLabel = intake.values(written, ())
            task = intake.expected.label_task(label.get("task"))
            if (time := label.get("time")) is not None and time < earliest:
                raise allowed.too_far(time)
        except InvalidError as error:
            receipt.refused.append((position, error))
            continue
        node = label.get("node")
        read[position] = {**label, "node": node and head.ids.source(node), "task": task}
    dated = [position for position, label in read.items() if label.get("time") is not None]
    about = ((read[position].get("node") or "", read[position].get("time") or 0) for position in dated)
    erased = tombstones.erased_among(connection, head, ((node, node, time) for node, time in about))
    receipt.erased = len(erased)
    for at in erased:
        del read[dated[at]]
    return read


def _history(connection: Connection, of_events: list[Any], of_nodes: set[int]) -> dict[Subject, list[Earlier]]:
    """The labels stored so far, oldest first."""
    history: dict[Subject, list[Earlier]] = {
        Subject(row.src, row.time, row.offset, row.task): [Earlier(row.label, None, None, row.imported)]
        for row in of_events
        if row.label is not None
    }
    nodes = of_nodes | {row.src for row in of_events}
    for row in rows_among(connection, select(labels).order_by(labels.c.offset), labels.c.node, nodes):
        earlier = Earlier(row.value, row.known, row.offset, row.imported)
        history.setdefault(Subject(row.node, row.time, row.event, row.task), []).append(earlier)
    return history
