"""How whoever started training follows it, and helps it to resume."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Progress:
    stage: str
    epoch: int = 0
    epochs: int = 0
    done: float = 0  # the share of the stage
    loss: float | None = None
    seconds_left: float | None = None  # in the stage


class TrainingCallback:
    """This one does nothing. Subclasses show progress and save epochs."""

    def on_progress(self, progress: Progress) -> None:
        """It may raise, to stop training."""

    def save_epoch(self, stage: str, serialise: Callable[[], bytes]) -> None:
        """An epoch has ended, and `serialise()` gives all that is needed to go on from it."""

    def load_epoch(self, stage: str) -> bytes | None:
        """The last epoch that an interrupted attempt saved."""
        return None
