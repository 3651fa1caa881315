"""Reads events that a query supposes, and that are never stored: a what-if's, or those of a basket or a session."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from app.errors import InvalidError
from app.events.values import loosely, near_miss, read_id
from app.memory.builds import Build
from app.serving.query_time import default_time, refuse_the_past
from model.pace import pause_for


@contextlib.contextmanager
def about_event(position: int, is_list: bool = True) -> Iterator[None]:
    """Make a refusal say which event it is about."""
    try:
        yield
    except InvalidError as error:
        raise InvalidError(f"events[{position}].{error}" if is_list else str(error)) from None


def time_of(event: Mapping[str, Any], build: Build, arrival: int) -> int:
    """With no time it happens now, unless now would be a leap for an old log. Then it follows the newest event."""
    if (time := event.get("time")) is not None:
        refuse_the_past(build, time)
        return int(time)
    leaps = not build.position.live and arrival > build.position.newest + pause_for(build.model.clock.span)
    return default_time(build.model, build.position) if leaps else arrival


def kind_of(event: Mapping[str, Any], build: Build) -> str | None:
    """Its kind, as the log would store it. A near miss of one that the model knows is refused there too."""
    known, written = build.model.kinds.names, event.get("kind") or ""
    try:
        kind = written if written in known else read_id(written)
    except ValueError as error:
        raise InvalidError(f"kind: {error}") from None
    if kind and kind not in known and (meant := [name for name in known if loosely(name) == loosely(kind)]):
        raise InvalidError(f"kind: {near_miss(kind, meant[0])}")
    return kind or None
