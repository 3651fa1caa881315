"""Reads the labels that memory does not count yet, but whose delay has run out by the time of a query."""

from typing import NamedTuple

from app.memory.builds import Build, BuildName
from app.memory.changes import read_falling_due
from app.memory.store import Position
from app.sql.async_database import AsyncDatabase
from model.description import TaskSpec
from model.events import SECOND, Labels

READ_AHEAD = 600 * SECOND


class _Read(NamedTuple):
    build: BuildName
    position: Position
    until: int
    labels: Labels


class WaitingLabels:
    """It reads a little ahead, so that a quiet log is not read again for each query."""

    def __init__(self, database: AsyncDatabase) -> None:
        self.database = database
        self._by_task: dict[str, _Read] = {}

    async def up_to(self, build: Build, task: TaskSpec, time: int) -> dict[str, Labels]:
        """The labels in the form that GraphState takes as `waiting`. Hold the build while asking."""
        position, last = build.position, self._by_task.get(task.name)
        if not task.has_waiting_labels or time <= position.newest:
            return {}
        if not last or (last.build, last.position) != (build.name, position) or last.until < time:
            until = time + READ_AHEAD
            labels = await self.database.read(
                lambda connection: read_falling_due(connection, task, position.offset, position.newest, until)
            )
            last = self._by_task[task.name] = _Read(build.name, position, until, labels)
        return {task.name: last.labels}
