"""How whoever started training follows it, and helps it to resume."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Progress:
    stage: str
    epoch: int = 0
    epochs: int = 0
    done: float = 0  # share of the stage
    loss: float | None = None
    seconds_left: float | None = None  # in the stage


class Watch:
    """Does nothing. Subclasses show progress and keep epochs."""

    def note(self, progress: Progress) -> None:
        """It may raise, to stop training."""

    def keep(self, stage: str, epoch: Callable[[], bytes]) -> None:
        """An epoch has ended, and `epoch()` gives all that is needed to go on from it."""

    def kept(self, stage: str) -> bytes | None:
        """The last epoch that an interrupted attempt kept."""
        return None
