"""The two tests of a recommender, as cases that CPDG and its rivals both answer. docs/accuracy.md states them."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from model.evaluation.by_source import BySource
from model.evaluation.top_k import Graded, Truth
from model.events import DAY, Array, Events

MOST_SOURCES, NEXT_EVENTS = 4000, 2000
MEASURES = ("all", "new", "next")


class Cases(NamedTuple):
    sources: Array
    seen: Array  # how many of the log's events each case comes after
    past: list[Array]
    truth: Truth


@dataclass
class Exam:
    """A log whose nodes are numbered from 0 on each side. The events from `cut` on are tested."""

    events: Events
    cut: int

    @classmethod
    def of(cls, events: Events, start: float, end: float) -> "Exam":
        """The test lies between these quantiles of time."""
        first, last = np.quantile(events.time, [start, end])
        return cls(events[: np.searchsorted(events.time, last, "right")], int(np.searchsorted(events.time, first)))

    @cached_property
    def shape(self) -> tuple[int, int]:
        return int(self.events.src.max()) + 1, int(self.events.dst.max()) + 1

    @cached_property
    def meetings(self) -> sparse.csr_array:
        """A 1 for each source and each item that it had before the cut."""
        before = self.events[: self.cut]
        return sparse.csr_array((np.ones(self.cut, np.float32), (before.src, before.dst)), self.shape).sign()

    @cached_property
    def at_the_cut(self) -> Cases:
        returning = np.intersect1d(self.events.src[: self.cut], self.events.src[self.cut :])
        sources, sent = np.random.default_rng(0).permutation(returning)[:MOST_SOURCES], BySource(self.events)
        past = [sent.destinations(source, 0, self.cut) for source in sources]
        later = [sent.destinations(source, self.cut, len(self.events)) for source in sources]
        return Cases(sources, np.full(len(sources), self.cut), past, Truth(past, later))

    @cached_property
    def next_events(self) -> Cases:
        """Each is asked about when the events strictly before it have happened."""
        events, sent = self.events, BySource(self.events)
        asked = np.sort(self.cut + np.random.default_rng(0).permutation(len(events) - self.cut)[:NEXT_EVENTS])
        seen = np.searchsorted(events.time, events.time[asked])
        past = [sent.destinations(source, 0, end) for source, end in zip(events.src[asked], seen, strict=True)]
        return Cases(events.src[asked], seen, past, Truth(past, list(events.dst[asked, None])))

    def histories(self, cases: Cases, half_life: float = np.inf) -> sparse.csr_array:
        """A row for each case. An item counts half for each `half_life` of the source's events since its newest."""
        rows, items, weights = [], [], []
        for row, past in enumerate(cases.past):
            distinct, events_since = np.unique(past[::-1], return_index=True)
            rows.append(np.full(len(distinct), row))
            items.append(distinct)
            weights.append(0.5 ** (events_since / half_life))
        places = np.concatenate(rows), np.concatenate(items)
        return sparse.csr_array((np.concatenate(weights).astype(np.float32), places), (len(rows), self.shape[1]))

    def counts(self, cases: Cases, half_life_days: float) -> Array:
        """Each item's fading count of events as of each case, or a single row if all come at one time."""
        times, items, rows, applied = self.events.time, self.events.dst, [], 0
        counts = np.zeros(self.shape[1])
        for seen in cases.seen[: 1 if cases is self.at_the_cut else None]:
            ages = (times[seen - 1] - times[max(applied - 1, 0) : seen]) / DAY
            counts *= 0.5 ** (ages[0] / half_life_days)
            fresh = 0.5 ** (ages[len(ages) - (seen - applied) :] / half_life_days)
            counts += np.bincount(items[applied:seen], fresh, len(counts))
            rows.append(counts.astype(np.float32))
            applied = seen
        return np.stack(rows)

    def summary(self, graded: Graded) -> dict[str, float]:
        return graded.summary(len(np.unique(self.events.dst[: self.cut])))
