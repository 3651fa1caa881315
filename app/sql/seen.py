"""Who has met whom, and who has turned a destination down: its newest event with it is a return or the like."""

import numpy as np
from sqlalchemy import Connection, bindparam, select, tuple_

from app.sql import vocabulary
from app.sql.nodes import DESTINATIONS, has_row, keys_of, rows_among
from app.sql.tables import events, nodes
from model.events import NOTHING, Array
from model.kinds import is_negative

_event, _later = events.c, events.alias().c
HAS_MET = has_row(_event.src == bindparam("source"), _event.dst == nodes.c.key)
OF_SOURCE = select(_event.dst).where(_event.src == bindparam("source")).limit(bindparam("most"))
MET = select(nodes.c.key).where(HAS_MET)
UNMET = DESTINATIONS.where(~HAS_MET)
HAVING_MET = select(nodes.c.key).where(has_row(_event.src == nodes.c.key, _event.dst == bindparam("destination")))

IS_FOLLOWED = select(1).where(
    _later.src == _event.src,
    _later.dst == _event.dst,
    tuple_(_later.time, _later.offset) > tuple_(_event.time, _event.offset),
)
IS_TURNED_DOWN = (_event.kind.is_not(None), _event.kind.in_(bindparam("kinds", expanding=True)), ~IS_FOLLOWED.exists())
TURNED_DOWN = select(_event.dst).where(_event.src == bindparam("source"), *IS_TURNED_DOWN).limit(bindparam("most"))
HAVING_TURNED_DOWN = select(_event.src).where(_event.dst == bindparam("destination"), *IS_TURNED_DOWN)


def _negative_kinds(connection: Connection, targets: list[str]) -> list[str]:
    return [name for name in vocabulary.names_of(connection, "kind") if is_negative(name) and name not in targets]


def destinations_of(connection: Connection, source: int, most: int) -> Array:
    """The destination of each of the source's events, for at most so many of them."""
    return keys_of(connection, OF_SOURCE, source=source, most=most)


def met_among(connection: Connection, source: int, keys: Array) -> Array:
    return np.array(rows_among(connection, MET, nodes.c.key, keys.tolist(), source=source), np.int64).ravel()


def unmet_destinations(connection: Connection, source: int, most: int) -> Array:
    return keys_of(connection, UNMET, source=source, most=most)


def turned_down_by(connection: Connection, source: int, targets: list[str], most: int) -> Array:
    kinds = _negative_kinds(connection, targets)
    return keys_of(connection, TURNED_DOWN, source=source, kinds=kinds, most=most) if kinds else NOTHING


def having_met(connection: Connection, sources: Array, destination: int) -> Array:
    found = rows_among(connection, HAVING_MET, nodes.c.key, sources.tolist(), destination=destination)
    return np.array(found, np.int64).ravel()


def having_turned_down(connection: Connection, sources: Array, destination: int, targets: list[str]) -> Array:
    keys = sources.tolist() if (kinds := _negative_kinds(connection, targets)) else []
    found = rows_among(connection, HAVING_TURNED_DOWN, _event.src, keys, destination=destination, kinds=kinds)
    return np.array(found, np.int64).ravel()
