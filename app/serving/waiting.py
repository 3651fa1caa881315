"""The labels that memory does not count yet, but whose delay has run out by the time of a query."""

from app.memory.active import Active
from app.memory.builds import Build, read_falling_due
from model.events import SECOND, Labels
from model.labels.known import assumed_delay, in_effect

READ_AHEAD = 600 * SECOND


class WaitingLabels:
    def __init__(self, active: Active) -> None:
        self.active = active
        self._read: tuple[object, int, Labels] | None = None  # for a build at an offset, up to a time

    async def due(self, build: Build, time: int) -> Labels | None:
        """Hold the build while asking. None means that there are none."""
        predictor, position = build.predictor, build.position
        if assumed_delay(predictor) is None or time <= position.newest:
            return None
        if not self._read or self._read[0] != (build.name, position) or self._read[1] < time:
            until = time + READ_AHEAD
            labels = await self.active.read(
                lambda connection: read_falling_due(connection, predictor, position.offset, position.newest, until)
            )
            self._read = (build.name, position), until, labels
        return in_effect(predictor, self._read[2], time) or None
