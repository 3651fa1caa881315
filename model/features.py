"""Turns events' named numbers and strings into bounded model inputs."""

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


@dataclass(frozen=True)
class FeatureEncoder:
    numbers: dict[str, tuple[float, float, bool]]  # centre, spread, and whether training saw it missing
    texts: dict[str, list[str]]

    @classmethod
    def fit(cls, events: Events) -> Self:
        numbers, texts = {}, {}
        for name, column in sorted(events.numbers.items()):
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
            if counts:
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
            column = events.numbers.get(name, np.full(len(events), np.nan))
            with np.errstate(over="ignore"):
                encoded[:, at] = np.nan_to_num(np.arcsinh((column - centre) / spread).clip(-LIMIT, LIMIT))
            if optional:
                encoded[:, at + 1] = np.isnan(column)
            at += 1 + optional
        for name, values in self.texts.items():
            if name in events.texts:
                codes: dict[str | None, int] = {None: -1, **{value: i for i, value in enumerate(values)}}
                code = np.array([codes.get(value, len(values)) for value in events.texts[name].tolist()], np.int64)
                encoded[code >= 0, at + code[code >= 0]] = 1
            at += len(values) + 1
        return encoded
