"""Turns events' named numbers and strings into bounded model inputs."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from xxhash import xxh3_128_hexdigest

from model.events import Array, Events
from model.numbers import MOSTLY, is_missing, read_number, read_plain

MAX_VALUES = 32  # of one string feature; rarer values share a column
MAX_COLUMNS = 512
LIMIT = 8.0
LARGEST = 1e9  # in spreads; its square and its sums must fit in 32 bits
SAMPLE = 200_000


def value_hash(value: str | float) -> str:
    """How a model knows a category, so that its file holds nobody's text. The number 3 is the category "3"."""
    return xxh3_128_hexdigest((value if isinstance(value, str) else f"{value:.15g}").encode())


def _numbers(events: Events, name: str, read: Callable[[str], float | None]) -> Array:
    """A number that came as text, such as "12.5", is a number all the same."""
    column = events.numbers.get(name, np.full(len(events), np.nan))
    if name not in events.texts:
        return column
    texts = events.texts[name].tolist()
    parsed = {text: read(text) if text else None for text in set(texts)}
    return np.where(np.isnan(column), np.array([parsed[text] for text in texts], np.float64), column)


def _categories(events: Events, name: str) -> list[str | float | None]:
    texts = events.texts[name].tolist() if name in events.texts else [None] * len(events)
    if name not in events.numbers:
        return texts
    return [text if math.isnan(n) else n for text, n in zip(texts, events.numbers[name].tolist(), strict=True)]


def _is_numeric(events: Events, name: str, texts: Counter[str]) -> bool:
    """Whether a feature that came as text, in part or in whole, holds amounts. Mostly bare digits are codes."""
    sent_as_numbers = int(np.sum(~np.isnan(events.numbers[name]))) if name in events.numbers else 0
    readable = [text for text in texts if read_number(text) is not None]
    marked = [text for text in readable if not text.isdigit()]
    if not sent_as_numbers and 2 * len(marked) <= len(readable) and not any("." in text for text in marked):
        return False
    present = sent_as_numbers + sum(count for text, count in texts.items() if not is_missing(text))
    return sent_as_numbers + sum(texts[text] for text in readable) >= MOSTLY * present


@dataclass(frozen=True)
class FeatureEncoder:
    """Scales each numeric feature, and gives each common value of a text feature a column."""

    numbers: dict[str, tuple[float, float, bool]]  # centre, spread, and whether training saw it missing
    texts: dict[str, list[str]]  # the hashes of the commonest values
    plain_numbers_only: bool  # whether it takes text such as "$950" as a missing value, and not as a number

    @classmethod
    def fit(cls, events: Events) -> Self:
        counts: dict[str, Counter[Any]] = {
            name: Counter(filter(None, column.tolist())) for name, column in sorted(events.texts.items())
        }
        counts |= {
            name: Counter(value for value in _categories(events, name) if value is not None)
            for name in sorted(events.categories)
        }
        amounts = {name for name in counts.keys() - events.categories if _is_numeric(events, name, counts[name])}
        numbers = {}
        for name in sorted({*events.numbers, *amounts} - events.categories):
            column = _numbers(events, name, read_number)
            present = column[~np.isnan(column)]
            if len(present):
                sample = present[:: len(present) // SAMPLE + 1].astype(np.float64).clip(-1e300, 1e300)
                centre = float(np.median(sample))
                distances = np.abs(sample - centre)
                spread = float(np.median(distances[distances > 0])) if distances.any() else 1.0
                numbers[name] = (centre, spread, len(present) < len(column))
        room = max(1, min(MAX_VALUES, (MAX_COLUMNS - 2 * len(numbers)) // max(1, len(events.texts)) - 1))
        texts = {
            name: [value_hash(value) for value, _ in values.most_common(room)]
            for name, values in counts.items()
            if values and name not in amounts
        }
        return cls(numbers, texts, plain_numbers_only=False)

    @cached_property
    def names(self) -> set[str]:
        return {*self.numbers, *self.texts}

    @cached_property
    def columns(self) -> list[str]:
        names = []
        for name, (_, _, optional) in self.numbers.items():
            names += [f"{name} (number)", f"{name} (missing)"] if optional else [f"{name} (number)"]
        for name, hashes in self.texts.items():
            names += [*(f"{name} = {each}" for each in hashes), f"{name} (other)"]
        return names

    def most_telling(self, kind: Literal["number", "text"]) -> list[str]:
        """The features of one kind. Amounts that are always there come first, and texts with a single value never."""
        if kind == "text":
            return [name for name, hashes in self.texts.items() if len(hashes) > 1 and name not in self.numbers]
        rank = {name: (centre <= 0, optional) for name, (centre, _, optional) in self.numbers.items()}
        return sorted(rank, key=rank.__getitem__)

    def values(self, events: Events, names: Sequence[str]) -> Array:
        """These features as input blocks take them, with NaN where one is missing: [E, len(names)]."""
        values = np.empty((len(events), len(names)))
        for column, name in zip(values.T, names, strict=True):
            if name in self.numbers:
                _, spread, _ = self.numbers[name]
                column[:] = self._numbers(events, name).clip(-LARGEST * spread, LARGEST * spread) / spread
            else:
                texts = _categories(events, name)
                hashes = {text: np.nan if text is None else int(value_hash(text)[:8], 16) for text in set(texts)}
                column[:] = [hashes[text] for text in texts]
        return values

    def _numbers(self, events: Events, name: str) -> Array:
        return _numbers(events, name, read_plain if self.plain_numbers_only else read_number)

    def decode(self, encoded: Array, column: int) -> tuple[str, float | None]:
        """The feature that a column belongs to, and its value in one encoded row if that is a number.

        A number that was cut off at the limit comes back as infinite.
        """
        at = 0
        for name, (centre, spread, optional) in self.numbers.items():
            if column <= at + optional:
                scaled = math.sinh(encoded[at]) if abs(encoded[at]) < LIMIT else math.copysign(math.inf, encoded[at])
                return name, None if optional and encoded[at + 1] else centre + spread * scaled
            at += 1 + optional
        ends = at + np.cumsum([len(hashes) + 1 for hashes in self.texts.values()])
        return list(self.texts)[np.searchsorted(ends, column, "right")], None

    def encode(self, events: Events) -> Array:
        """[E, columns]. A feature that training never saw is left out."""
        encoded = np.zeros((len(events), len(self.columns)), np.float32)
        at = 0
        for name, (centre, spread, optional) in self.numbers.items():
            column = self._numbers(events, name)
            with np.errstate(over="ignore"):
                encoded[:, at] = np.nan_to_num(np.arcsinh((column - centre) / spread).clip(-LIMIT, LIMIT))
            if optional:
                encoded[:, at + 1] = np.isnan(column)
            at += 1 + optional
        for name, hashes in self.texts.items():
            if name in events.texts or name in events.numbers:
                values, known = _categories(events, name), {each: code for code, each in enumerate(hashes)}
                codes = {
                    value: -1 if value is None else known.get(value_hash(value), len(hashes)) for value in set(values)
                }
                code = np.array([codes[value] for value in values], np.int64)
                encoded[code >= 0, at + code[code >= 0]] = 1
            at += len(hashes) + 1
        return encoded
