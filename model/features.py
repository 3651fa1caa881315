"""Turns events' named numbers and strings into bounded model inputs."""

import math
import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from model.events import Array, Events

MAX_VALUES = 32  # of one string feature; rarer values share a column
MAX_COLUMNS = 512
LIMIT = 8.0
SAMPLE = 200_000
NUMBER = re.compile(r"[-+]?[0-9]+(\.[0-9]+)?")


def _numbers(events: Events, name: str) -> Array:
    """A number that came as text, such as "12.5", is a number all the same."""
    column = events.numbers.get(name, np.full(len(events), np.nan))
    if name not in events.texts:
        return column
    texts = events.texts[name].tolist()
    parsed = {text: float(text) if text and NUMBER.fullmatch(text) else np.nan for text in set(texts)}
    return np.where(np.isnan(column), [parsed[text] for text in texts], column)


def _is_fraction(text: str | None) -> bool:
    return bool(text and "." in text and NUMBER.fullmatch(text))


def _texts(events: Events, name: str) -> list[str | None]:
    """And a category that came as the number 3 is the category "3"."""
    texts = events.texts[name].tolist() if name in events.texts else [None] * len(events)
    if name not in events.numbers:
        return texts
    return [
        text if math.isnan(n) else f"{n:.15g}" for text, n in zip(texts, events.numbers[name].tolist(), strict=True)
    ]


@dataclass(frozen=True)
class FeatureEncoder:
    numbers: dict[str, tuple[float, float, bool]]  # centre, spread, and whether training saw it missing
    texts: dict[str, list[str]]

    @classmethod
    def fit(cls, events: Events) -> Self:
        numbers, texts = {}, {}
        # Whole numbers in text may be codes, but fractions are amounts.
        fractions = {name for name, column in events.texts.items() if any(map(_is_fraction, column[:1000].tolist()))}
        for name in sorted({*events.numbers, *fractions}):
            column = _numbers(events, name)
            present = column[~np.isnan(column)]
            if len(present):
                sample = present[:: len(present) // SAMPLE + 1].astype(np.float64).clip(-1e300, 1e300)
                centre = float(np.median(sample))
                distances = np.abs(sample - centre)
                spread = float(np.median(distances[distances > 0])) if distances.any() else 1.0
                numbers[name] = (centre, spread, len(present) < len(column))
        room = max(1, min(MAX_VALUES, (MAX_COLUMNS - 2 * len(numbers)) // max(1, len(events.texts)) - 1))
        for name, column in sorted(events.texts.items()):
            counts = Counter(value for value in column.tolist() if value is not None)
            if counts and not (name in numbers and all(map(NUMBER.fullmatch, counts))):
                texts[name] = [value for value, _ in counts.most_common(room)]
        return cls(numbers, texts)

    @property
    def names(self) -> set[str]:
        return {*self.numbers, *self.texts}

    @cached_property
    def columns(self) -> list[str]:
        names = []
        for name, (_, _, optional) in self.numbers.items():
            names += [f"{name} (number)", f"{name} (missing)"][: 1 + optional]
        for name, values in self.texts.items():
            names += [*(f"{name} = {value}" for value in values), f"{name} (other)"]
        return names

    def encode(self, events: Events) -> Array:
        """[E, columns]. A feature that training never saw is left out."""
        encoded = np.zeros((len(events), len(self.columns)), np.float32)
        at = 0
        for name, (centre, spread, optional) in self.numbers.items():
            column = _numbers(events, name)
            with np.errstate(over="ignore"):
                encoded[:, at] = np.nan_to_num(np.arcsinh((column - centre) / spread).clip(-LIMIT, LIMIT))
            if optional:
                encoded[:, at + 1] = np.isnan(column)
            at += 1 + optional
        for name, values in self.texts.items():
            if name in events.texts or name in events.numbers:
                codes: dict[str | None, int] = {None: -1, **{value: i for i, value in enumerate(values)}}
                code = np.array([codes.get(value, len(values)) for value in _texts(events, name)], np.int64)
                encoded[code >= 0, at + code[code >= 0]] = 1
            at += len(values) + 1
        return encoded
