"""Appends labels that come apart from their events."""

from collections.abc import Sequence

from sqlalchemy import Connection, select

from app.errors import NotFoundError
from app.events.schema import USER, PostedLabel, full_id
from app.events.times import now
from app.sql.append import Receipt
from app.sql.database import insert_rows
from app.sql.head import change_head, lock_head
from app.sql.nodes import names, rows_among
from app.sql.tables import events, labels
from model.events import node_keys

Subject = tuple[int, int, int | None]  # node, time, event offset


def append_labels(connection: Connection, posted: Sequence[PostedLabel], imported: int | None = None) -> Receipt:
    """A label that matches no event or node is refused alone. One that repeats the standing label is a duplicate.

    Over HTTP a label is known from its arrival unless it says otherwise. In a file, the time may stay unstated.
    """
    head, arrival = lock_head(connection), now()
    wanted = {name for label in posted if (name := label.get("event")) is not None}
    columns = select(events.c.id, events.c.src, events.c.dst, events.c.time, events.c.offset, events.c.label)
    by_id = {row.id: row for row in rows_among(connection, columns, events.c.id, wanted)}
    keys = node_keys(full_id(label.get("node") or "", USER, head.bipartite) for label in posted).tolist()
    present = names(connection, set(keys))

    standing: dict[Subject, str | None] = {(row.src, row.time, row.offset): row.label for row in by_id.values()}
    stored: set[tuple[Subject, str | None, int | None]] = {(*each, None) for each in standing.items()}
    earlier = select(labels.c.node, labels.c.time, labels.c.event, labels.c.value, labels.c.known).order_by(
        labels.c.offset
    )
    for row in rows_among(connection, earlier, labels.c.node, {*present, *(row.src for row in by_id.values())}):
        standing[row.node, row.time, row.event] = row.value
        stored.add(((row.node, row.time, row.event), row.value, row.known))

    receipt = Receipt()
    rows: list[tuple[object, ...]] = []
    for position, (label, key) in enumerate(zip(posted, keys, strict=True)):
        name, time, known = label.get("event"), label.get("time"), label.get("known")
        if name in by_id:
            subject: Subject = (by_id[name].src, by_id[name].time, by_id[name].offset)
        elif name is None and key in present:
            subject = (key, arrival if time is None else time, None)
        else:
            problem = f"event: no event has the id {name!r}" if name else f"node: {label.get('node')!r} is in no event"
            receipt.refused.append((position, NotFoundError(problem)))
            continue
        # A file that repeats an old label must not undo the correction that came since.
        if standing.get(subject) == label["label"] or (imported and (subject, label["label"], known) in stored):
            receipt.duplicates += 1
            continue
        known = arrival if known is None and imported is None else known
        partner = by_id[name].dst if name else key
        rows.append(
            (head.offset + len(rows) + 1, *subject, partner, label["label"], known, standing.get(subject), imported)
        )
        standing[subject] = label["label"]
    insert_rows(connection, labels, rows)
    receipt.accepted, receipt.offset = len(rows), head.offset + len(rows)
    change_head(connection, offset=receipt.offset, labels=head.labels + len(rows))
    return receipt
