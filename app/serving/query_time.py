"""The time that a query is answered for. Memory has seen every applied event, so it is always after the newest."""

from app.errors import InvalidError
from app.events.times import TOLERANCE, iso, now
from app.memory.builds import Build
from app.memory.store import Position
from model.description import ModelDescription


def default_time(model: ModelDescription, position: Position) -> int:
    """Now, for a live log. For an old one it is a typical gap after the newest event."""
    return max(now(), position.newest + 1) if position.live else position.newest + model.clock.step


def refuse_the_past(build: Build, time: int) -> None:
    if time < (newest := build.position.newest) - TOLERANCE:
        raise InvalidError(
            f"time: {iso(time)} is over ten minutes before the newest event ({iso(newest)}), and memory cannot be "
            "wound back. To test on the past, use cpdg evaluate"
        )


def query_time(build: Build, asked: int | None, position: Position | None = None) -> int:
    """`position` is where the log would stand after any events that the query supposes."""
    position = position or build.position
    if asked is None:
        return default_time(build.model, position)
    refuse_the_past(build, asked)
    return max(asked, position.newest + 1)
