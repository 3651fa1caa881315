"""A task's figures are kept for periods of the log's own time, and for each version apart."""

import bisect
import math
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from model.config import TaskConfig
from model.events import DAY, SECOND
lazy from model.description import ModelDescription

HOUR = 3600 * SECOND
PERIODS_KEPT = 40
RECENT_PERIODS = 7  # that the headline figures cover
BANDS = (0, 0.001, 0.01, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)  # the lower edges of the bands of risk


def wait_of(task: TaskConfig) -> int:
    """How long after a case its outcome is known."""
    return int(task.label_horizon * SECOND) + (0 if task.churn else task.delay)


def length_of(model: ModelDescription, task: str) -> int:
    """An hour for a short log and a day for any other, or as many of those as make a seventh of the task's wait."""
    unit = DAY if model.clock.span > RECENT_PERIODS * DAY else HOUR
    return unit * max(1, math.ceil(wait_of(model.config.tasks[task]) / RECENT_PERIODS / unit))


class Period(NamedTuple):
    task: str
    version: str
    start: int
    end: int
    question: str

    @classmethod
    def at(cls, model: ModelDescription, version: str, task: str, time: int) -> Self:
        length = length_of(model, task)
        start = time - time % length
        return cls(task, version, start, start + length, model.tasks[task].question)


@dataclass
class Tally:
    """The answers in one period. A sampled case counts for as many as it stands for."""

    bands: list[float] = field(default_factory=lambda: [0.0] * len(BANDS))
    alerts: float = 0
    offered: int = 0  # the stored cases, whether they were sampled or not

    def count(self, risk: float, is_alert: bool | None, weight: float = 1) -> None:
        self.bands[max(bisect.bisect_right(BANDS, risk) - 1, 0)] += weight
        self.alerts += weight * bool(is_alert)

    def __add__(self, other: Tally) -> Tally:
        bands = [ours + theirs for ours, theirs in zip(self.bands, other.bands, strict=True)]
        return Tally(bands, self.alerts + other.alerts, self.offered + other.offered)


class Outcomes(NamedTuple):
    """Weighted sums over the cases whose outcome is known."""

    cases: float = 0
    alerts: float = 0
    positives: float = 0
    caught: float = 0  # the alerts that were positive
    predicted: float = 0  # the sum of the risks
    variance: float = 0  # that `positives` would have if the risks were right
