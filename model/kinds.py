"""Kinds of event, such as view, cart and purchase: which ones a version tells apart, and which it predicts."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Self

import numpy as np

from model.errors import QueryError, TrainingError
from model.events import Array, Events

MOST_KINDS = 8
OTHER = ""  # This name stands for events with no kind, and for the kinds that found no room.
NEGATIVE = re.compile(r"\b(return(s|ed)?|refund(s|ed)?|cancel(s|l?ed|l?ations?)?|dislike[sd]?)\b")
WORD_BREAK = re.compile(r"_|(?<=[a-z])(?=[A-Z])")

HELD_BACK = "leaving aside the newest, which training holds back for its tests"
RETRAIN = f"A retraining learns a kind that is in its events, {HELD_BACK}"


@lru_cache(1024)
def is_negative(kind: str | None) -> bool:
    """Whether a word in this name says that the source did not want the destination, as in order_refunded."""
    return bool(kind and NEGATIVE.search(WORD_BREAK.sub(" ", kind).lower()))


def _kinds_of(events: Events) -> list[str | None]:
    return events.tags["kind"].tolist() if "kind" in events.tags else [None] * len(events)


def _of_kinds(events: Events, wanted: Collection[str | None]) -> Array:
    return np.fromiter(map(set(wanted).__contains__, _kinds_of(events)), bool, len(events))


def negative_events(events: Events, targets: Collection[str] = ()) -> Array:
    """Which events are of a negative kind. One that is among the targets never is, whatever its name."""
    negative = {kind for kind in set(events.tags.get("kind", ())) if is_negative(kind) and kind not in targets}
    return _of_kinds(events, negative) if negative else np.zeros(len(events), bool)


def target_events(events: Events, target_kinds: Collection[str]) -> Array:
    """Which events are of these kinds. With none named, those are all that are not negative."""
    return _of_kinds(events, target_kinds) if target_kinds else ~negative_events(events)


def turned_down(destinations: Array, are_negative: Array) -> Array:
    """Among one source's events in time order, the destinations whose newest event is of a negative kind."""
    distinct, from_the_end = np.unique(destinations[::-1], return_index=True)
    return distinct[are_negative[::-1][from_the_end]]


@dataclass(frozen=True)
class Kinds:
    """A kind's *code* is its place among the names, and a *mask* has a bit for each of some codes."""

    names: list[str]  # commonest first; empty for a log with no kinds
    targets: list[str]  # those that a query is about when it names none

    @classmethod
    def fit(cls, events: Events, target_kinds: Sequence[str]) -> Self:
        counts = Counter(kind or OTHER for kind in events.tags["kind"].tolist()) if "kind" in events.tags else Counter()
        if unknown := [name for name in target_kinds if name == OTHER or name not in counts]:
            present = ", ".join(sorted(filter(None, counts))[:20]) or "none; give them with --kind"
            raise TrainingError(f"target_kinds: no event is a {unknown[0]!r}, {HELD_BACK}. The kinds are: {present}")
        if counts.keys() <= {OTHER}:
            return cls([], [])
        names = [name for name, _ in counts.most_common()]
        if len(names) > MOST_KINDS:
            needed = [*target_kinds, *[name for name in names if is_negative(name)][:1]]
            kept = list(dict.fromkeys([OTHER, *needed, *names]))[:MOST_KINDS]
            names = [name for name in dict.fromkeys([*names, OTHER]) if name in kept]
        is_target = target_kinds.__contains__ if target_kinds else lambda name: not is_negative(name)
        return cls(names, list(filter(is_target, names)) or names)

    @property
    def are_inputs(self) -> bool:
        return len(self.names) > 1

    def code_of(self, kind: str | None) -> int:
        """A kind that the version does not know counts as the nearest that it does."""
        if kind in self.names:
            return self.names.index(kind)
        alike = [name for name in self.names if is_negative(name) == is_negative(kind)]
        return self.names.index(OTHER if OTHER in alike else alike[0]) if alike else 0

    def codes(self, events: Events) -> Array:
        if not self.are_inputs:
            return np.zeros(len(events), np.int64)
        kinds = _kinds_of(events)
        code_of = {kind: self.code_of(kind) for kind in set(kinds)}
        return np.fromiter(map(code_of.__getitem__, kinds), np.int64, len(kinds))

    @cached_property
    def target_mask(self) -> int:
        return sum(1 << self.names.index(name) for name in self.targets) or 1

    @cached_property
    def liked_mask(self) -> int:
        """The kinds that are not negative."""
        return sum(1 << code for code, name in enumerate(self.names) if not is_negative(name)) | self.target_mask

    def mask(self, kind: str | None) -> int:
        """What a query that names this kind is about. Raises QueryError."""
        if kind is None:
            return self.target_mask
        if kind == OTHER or kind not in self.names:
            known = ", ".join(filter(None, self.names))
            remedy = f"but only {known}" if known else "or any other"
            raise QueryError(f"kind: the serving model does not know {kind[:100]!r}, {remedy}. {RETRAIN}")
        return 1 << self.names.index(kind)

    def is_liked(self, kind: str | None) -> bool:
        """Whether a query that names this kind is about something that a source wants. Raises QueryError."""
        return not self.mask(kind) & ~self.liked_mask

    def asked_about(self, codes: Array, random: np.random.Generator) -> Array:
        """A mask for training on each event: that of its own kind, or half the time the targets' if it is one."""
        if not self.are_inputs:
            return np.ones(len(codes), np.int64)
        own = 1 << codes
        return np.where((own & self.target_mask > 0) & (random.random(len(codes)) < 0.5), self.target_mask, own)


NO_KINDS = Kinds([], [])
