"""Which labels stand, and which each of them replaces."""

from collections import Counter

from sqlalchemy import Connection, func, select, update

from app.sql.tables import events, labels

_other = labels.alias()
SAME_SUBJECT = (
    _other.c.node == labels.c.node,
    _other.c.time == labels.c.time,
    _other.c.event.is_not_distinct_from(labels.c.event),
)
ON_THE_EVENT = (labels.c.node == events.c.src, labels.c.time == events.c.time, labels.c.event == events.c.offset)

STANDS = ~select(1).where(*SAME_SUBJECT, _other.c.offset > labels.c.offset).correlate(labels).exists()
UNCORRECTED = ~select(1).where(*ON_THE_EVENT).correlate(events).exists()


def count_by_class(connection: Connection) -> dict[str, int]:
    """The labels that stand, whether they came with their events or later. The commonest class comes first."""
    later = select(labels.c.value, func.count()).where(STANDS).group_by(labels.c.value)
    riding = select(events.c.label, func.count()).where(events.c.label.is_not(None), UNCORRECTED)
    counts: Counter[str] = Counter(dict(connection.execute(later).all()))
    counts.update(dict(connection.execute(riding.group_by(events.c.label)).all()))
    return dict(counts.most_common())


def relink_corrections(connection: Connection) -> None:
    """After the log is rewritten, make each label replace the one that now comes before it."""
    earlier = select(_other.c.value).where(*SAME_SUBJECT, _other.c.offset < labels.c.offset)
    replaces = func.coalesce(
        earlier.order_by(_other.c.offset.desc()).limit(1).correlate(labels).scalar_subquery(),
        select(events.c.label).where(events.c.offset == labels.c.event).correlate(labels).scalar_subquery(),
    )
    connection.execute(update(labels).where(labels.c.replaces.is_distinct_from(replaces)).values(replaces=replaces))
