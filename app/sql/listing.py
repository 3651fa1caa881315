"""The log with its ids, for export."""

from collections.abc import Iterator, Sequence
from typing import Any

from sqlalchemy import Connection, Row, func, select

from app.sql.head import read_head
from app.sql.tables import events, labels, nodes

PAGE = 20_000


def event_pages(connection: Connection) -> Iterator[tuple[float, Sequence[Row[*tuple[Any, ...]]]]]:
    """Each page with the share of the log before it. An event's label is the one that stands now."""
    src, dst, e = nodes.alias(), nodes.alias(), events.c
    on_it = (labels.c.node == e.src, labels.c.time == e.time, labels.c.event == e.offset)
    corrected = select(labels.c.value).where(*on_it).order_by(labels.c.offset.desc()).limit(1).scalar_subquery()
    columns = select(src.c.id, dst.c.id, e.time, e.id, e.features, func.coalesce(corrected, e.label), e.field)
    query = columns.join_from(events, src, src.c.key == e.src).join(dst, dst.c.key == e.dst).order_by(e.offset)
    end = read_head(connection).offset
    for start in range(0, end, PAGE):
        yield start / end, connection.execute(query.where(e.offset > start, e.offset <= start + PAGE)).all()
