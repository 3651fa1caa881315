"""What a classifier is trained, validated and tested on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from model.events import Array

# Recent cases have no labels, and set the alert threshold. Spare ones lie between training's and the test's.
TRAIN, VALIDATION, TEST, RECENT, SPARE = PARTS = range(5)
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


class Cases(NamedTuple):
    """Nodes to classify, each at its own place among some events."""

    node: Array  # keys
    time: Array
    after: Array  # how many of the events each sees


class Examples(NamedTuple):
    """Nodes at given moments, each with its class."""

    node: Array  # keys
    time: Array
    after: Array  # how many of the log's events each sees
    value: Array  # the class, by name
    part: Array  # one of PARTS
    event: Array  # the position of the event that it is about, or NO_EVENT

    @property
    def cases(self) -> Cases:
        return Cases(self.node, self.time, self.after)

    def cut(self, which: Array) -> "Examples":
        return Examples(*(column[which] for column in self))

    def in_order(self) -> "Examples":
        return self.cut(np.lexsort((self.time, self.after)))

    @staticmethod
    def join(parts: Sequence["Examples"]) -> "Examples":
        return Examples(*map(np.concatenate, zip(*parts, strict=True)))

    def of_part(self, part: int) -> "Examples":
        return self.cut(self.part == part)


@dataclass(frozen=True)
class LabelledExamples:
    """A task's examples, and the question that they answer."""

    examples: Examples
    question: str
    on_events: bool = False  # whether each example is the source of an event
    at_event: bool = False  # whether it is seen just after that event
    usual: str = ""  # the class that raises no alert; empty means the most frequent


def duration(seconds: float) -> str:
    """A duration in words, such as "7 days"."""
    units = (("day", 86400), ("hour", 3600), ("minute", 60))
    unit, size = next(((unit, size) for unit, size in units if seconds % size == 0), ("second", 1))
    return f"{seconds / size:g} {unit}{'' if seconds == size else 's'}"
