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


class Cuts(NamedTuple):
    """The times at which a backtest's parts begin."""

    finetune: int
    validation: int
    test: int


class Examples(NamedTuple):
    node: Array  # keys
    time: Array
    after: Array  # how many events each sees
    value: Array  # the class, by name
    part: Array

    def cut(self, which: Array) -> "Examples":
        return Examples(*(column[which] for column in self))


@dataclass(frozen=True)
class Lesson:
    examples: Examples
    question: str
    at_event: bool = False  # each example is a node just after one of its events
    usual: str = ""  # the class that raises no alert; empty means the most frequent


def duration(seconds: float) -> str:
    for unit, size in (("day", 86400), ("hour", 3600), ("minute", 60), ("second", 1)):
        if seconds % size == 0 or size == 1:
            return f"{seconds / size:g} {unit}{'' if seconds == size else 's'}"
    raise AssertionError
