"""The time that a query is answered for. Memory has seen every applied event, so it is always after the newest."""

from app.errors import InvalidError
from app.events.times import TOLERANCE, iso, now
from app.memory.builds import Build
from app.memory.store import Position
from model.predictor import Predictor


def default_time(predictor: Predictor, position: Position) -> int:
    return max(now(), position.newest + 1) if position.live else position.newest + predictor.clock.step


def query_time(build: Build, asked: int | None) -> int:
    newest = build.position.newest
    if asked is None:
        return default_time(build.predictor, build.position)
    if asked < newest - TOLERANCE:
        raise InvalidError(
            f"time: {iso(asked)} is over ten minutes before the newest event ({iso(newest)}), and memory cannot be "
            "wound back. To test on the past, use cpdg evaluate"
        )
    return max(asked, newest + 1)
