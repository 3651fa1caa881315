"""Background loops. Each step has a time limit, and each failure is kept, counted and followed by a longer pause."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import structlog

from app.errors import PassingError
from app.telemetry import LOOP_RETRIES
from model.errors import CpdgError

FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.25, 8.0

log = structlog.get_logger()


@dataclass
class Failures:
    """How one loop has fared."""

    name: str
    longest_pause: float = LONGEST_PAUSE_SECONDS
    error: str | None = None  # of its last step
    retries: int = 0
    in_a_row: int = 0

    def note(self, error: Exception) -> float:
        """Returns the seconds to wait before the next try."""
        expected = isinstance(error, CpdgError)
        said = str(error) if expected else f"the {self.name} loop failed with {type(error).__name__}: see the log"
        if said != self.error:
            log.warning("retrying", loop=self.name, error=str(error), exc_info=not expected and error)
        self.error = None if isinstance(error, PassingError) else said
        self.retries, self.in_a_row = self.retries + 1, self.in_a_row + 1
        LOOP_RETRIES.labels(self.name).inc()
        return min(FIRST_PAUSE_SECONDS * 2.0 ** min(self.in_a_row - 1, 20), self.longest_pause)

    def clear(self) -> None:
        self.error, self.in_a_row = None, 0


class Problems:
    """The failures of the loops that keep node memory current."""

    def __init__(self) -> None:
        self.loops: list[Failures] = []

    def watch(self, name: str, longest_pause: float = LONGEST_PAUSE_SECONDS) -> Failures:
        self.loops.append(Failures(name, longest_pause))
        return self.loops[-1]

    @property
    def first(self) -> str | None:
        return next((loop.error for loop in self.loops if loop.error), None)


@dataclass
class Loop:
    """Repeats a step, with a pause after each."""

    failures: Failures
    step: Callable[[], Awaitable[object]]
    pause: float
    limit: Callable[[], float]  # the seconds that a step may take
    stopping: bool = False  # Cancelling is not enough, should a client library swallow that.

    async def run(self) -> None:
        LOOP_RETRIES.labels(self.failures.name)
        while not self.stopping:
            try:
                await self._step_within_limit()
                self.failures.clear()
            except Exception as error:
                await asyncio.sleep(self.failures.note(error))
            await asyncio.sleep(self.pause)

    async def _step_within_limit(self) -> None:
        seconds = self.limit()
        try:
            async with asyncio.timeout(seconds):
                await self.step()
        except TimeoutError:
            raise CpdgError(
                f"a step of the {self.failures.name} loop took over {seconds:.0f} s: "
                "check the database, Redis, the model files and this machine's load"
            ) from None
