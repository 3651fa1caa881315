"""What a classifier is trained, validated and tested on."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from model.events import Array

TRAIN, VALIDATION, TEST = 0, 1, 2
MAX_CLASSES = 256
FEWEST_CASES = 5  # of a class or a kind of node, for a classifier to learn it
FOREVER = np.iinfo(np.int64).max


class NothingToLearnError(Exception):
    """The labels give no classifier. The model still scores links, and the message says what is missing."""


class SplitTimes(NamedTuple):
    """The times at which a backtest's parts begin."""

    finetune: int
    validation: int
    test: int


class Examples(NamedTuple):
    """Nodes at given moments, each with its class."""

    node: Array  # keys
    time: Array
    after: Array  # how many of the log's events each sees
    value: Array  # the class, by name
    part: Array  # TRAIN, VALIDATION or TEST

    def cut(self, which: Array) -> "Examples":
        return Examples(*(column[which] for column in self))

    def of_part(self, part: int) -> "Examples":
        return self.cut(self.part == part)


@dataclass(frozen=True)
class LabelledExamples:
    """A task's examples, and the question that they answer."""

    examples: Examples
    question: str
    at_event: bool = False  # whether each example is a node just after one of its events
    usual: str = ""  # the class that raises no alert; empty means the most frequent


def duration(seconds: float) -> str:
    """A duration in words, such as "7 days"."""
    units = (("day", 86400), ("hour", 3600), ("minute", 60))
    unit, size = next(((unit, size) for unit, size in units if seconds % size == 0), ("second", 1))
    return f"{seconds / size:g} {unit}{'' if seconds == size else 's'}"
