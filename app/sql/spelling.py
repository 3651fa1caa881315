"""Finds the ids and classes that the log holds as they were written, such as " a1 " or "501.0". Those keep matching."""

from functools import partial

from sqlalchemy import Connection, select

from app.events.schema import TEXT_KEYS
from app.events.values import Role, readings, required
from app.sql import vocabulary
from app.sql.nodes import names, rows_among
from app.sql.tables import events
from model.ids import IdSpace, node_keys


def stored_as_written(connection: Connection, ids: IdSpace, role: Role, texts: set[str]) -> set[str]:
    if role in TEXT_KEYS:
        return vocabulary.stored_among(connection, role, texts)
    if role in ("id", "event"):
        return {row.id for row in rows_among(connection, select(events.c.id), events.c.id, texts)}
    keys = node_keys(map(ids.destination if role == "dst" else ids.source, texts)).tolist()
    found = names(connection, keys)
    return {text for text, key in zip(texts, keys, strict=True) if key in found}


def read_value(connection: Connection, ids: IdSpace, role: Role, text: str) -> str:
    """One id as it is read. Raises InvalidError."""
    changed = readings(role, [text], partial(stored_as_written, connection, ids))
    return required(role, text, changed.get(text, text))
