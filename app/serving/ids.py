"""Reads the ids in a query by the same rules as those in an event."""

from collections.abc import Sequence
from functools import partial

from app.events.values import Role, any_odd, readings, required
from app.memory.state import ServingState
from app.sql.spelling import stored_as_written


async def read_ids(state: ServingState, role: Role, texts: Sequence[str]) -> list[str]:
    """The log is asked only about an id that is oddly written, such as " a1 "."""
    if not any_odd(texts):
        return list(texts)
    ids = state.head.ids
    found = await state.database.read(
        lambda connection: readings(role, texts, partial(stored_as_written, connection, ids))
    )
    return [required(role, text, found.get(text, text)) for text in texts]


async def split_lists(state: ServingState, given: list[str] | None) -> list[str] | None:
    """Read destinations from a URL. A value with commas is a list, unless the log has it as one id."""
    if not given:
        return given
    lists, ids = {value for value in given if "," in value}, state.head.ids
    if lists:
        lists -= await state.database.read(lambda connection: stored_as_written(connection, ids, "dst", lists))
    return [name for value in given for name in (value.split(",") if value in lists else [value]) if name]
