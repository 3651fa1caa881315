"""The time scales of a log, and the encoding of a gap under them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from model.compiled import Struct, kernel
from model.events import DAY, SECOND, Array, Events
from model.lookup import distinct

SCALES = 6
GAP_INPUTS = 6
SAMPLE = 1_000_000
PERIODS = (DAY, 7 * DAY)
PERIOD_NAMES = {"day": "day", "week": "week"}

PACKED = np.dtype([("unit", "f8"), ("longest", "f8"), ("top", "f8"), ("interval", "i8"), ("rates", "f8", SCALES)])


@dataclass(frozen=True)
class Clock:
    """The time scales of the training events, in microseconds."""

    unit: float  # a short gap between two events of one node
    span: float  # of the bulk of the events; longer gaps are clamped to it
    interval: int  # that a message aggregator spans
    step: int  # the typical gap between two events of the log

    @classmethod
    def fit(cls, events: Events, interval: float = 0) -> Self:
        recent = events[-SAMPLE:]
        nodes, times = recent.ends.ravel(), np.repeat(recent.time, 2)
        order = np.argsort(nodes, kind="stable")
        gaps = np.diff(times[order])[np.diff(nodes[order]) == 0]
        gaps = gaps[gaps > 0] if gaps.any() else np.array([SECOND])
        unit, typical = np.quantile(gaps, [0.1, 0.5])
        span = max(float(events.time[-1] - events.time[len(events) // 50]), 64 * unit)
        steps = np.diff(distinct(recent.time))
        step = int(np.median(steps)) if len(steps) else SECOND
        return cls(float(unit), float(span), max(1, int(interval * SECOND or typical)), step)

    @cached_property
    def packed(self) -> Array:
        """The clock as compiled code takes it. `longest` is the span in units, and `rates` are rates of decay."""
        rates = 1 / np.geomspace(2 * self.unit, self.span / 2, SCALES)
        longest = self.span / self.unit
        return np.array([(self.unit, longest, np.log1p(longest), self.interval, rates)], PACKED)


@kernel
def in_units(clock: Struct, gap: float) -> float:
    """A gap in the clock's unit, clamped to the span."""
    return min(max(gap, 0.0) / clock.unit, clock.longest)


@kernel
def recency(clock: Struct, gap: float) -> float:
    """Falls from `longest` for no gap to about 1 for a whole span. That leaves 0 free to mean "never"."""
    return clock.longest / (1 + in_units(clock, gap))


@kernel
def fade(exponent: float) -> np.float32:
    """exp(-exponent). It stops short of the denormal numbers, which are slow."""
    return np.exp(np.float32(-exponent)) if exponent < 30 else np.float32(0)


@kernel
def encode_gap(clock: Struct, gap: float, out: Array) -> None:
    """φ(Δt) of Eq. 2: Chebyshev polynomials of log(1 + Δt / unit), which is first mapped to [-1, 1]."""
    x = 2 * np.log(np.float32(1 + in_units(clock, gap))) / clock.top - 1
    before, current = 1.0, x
    for degree in range(GAP_INPUTS):
        out[degree] = current
        before, current = current, 2 * x * current - before
