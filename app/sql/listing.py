"""The log with its ids, for people to read."""

from collections.abc import Iterator, Sequence
from typing import Any

from sqlalchemy import Connection, Row, Select, func, null, select

from app.sql.head import read_head
from app.sql.standing import ON_THE_EVENT
from app.sql.tables import events, labels, nodes

PAGE = 20_000

EventRows = Sequence[Row[*tuple[Any, ...]]]


def _listing(no_dst: bool) -> Select[*tuple[Any, ...]]:
    """An event's label is the one that stands now."""
    src, dst, e = nodes.alias(), nodes.alias(), events.c
    corrected = select(labels.c.value).where(*ON_THE_EVENT).order_by(labels.c.offset.desc()).limit(1).scalar_subquery()
    ends = (src.c.id.label("src"), (null() if no_dst else dst.c.id).label("dst"))
    columns = select(*ends, e.time, e.id, e.features, func.coalesce(corrected, e.label).label("label"), e.field)
    return columns.select_from(events).join(src, src.c.key == e.src).join(dst, dst.c.key == e.dst)


def event_pages(connection: Connection) -> Iterator[tuple[float, EventRows]]:
    """Each page with the share of the log before it."""
    head, offset = read_head(connection), events.c.offset
    query = _listing(head.no_dst).order_by(offset)
    for start in range(0, head.offset, PAGE):
        yield start / head.offset, connection.execute(query.where(offset > start, offset <= start + PAGE)).all()


def events_at_an_end(connection: Connection, node: int | None, oldest: bool, count: int) -> EventRows:
    query = _listing(read_head(connection).no_dst).add_columns(events.c.offset)
    if node is not None:
        query = query.where((events.c.src == node) | (events.c.dst == node))
    order = [column if oldest else column.desc() for column in (events.c.time, events.c.offset)]
    return connection.execute(query.order_by(*order).limit(count)).all()
