"""Looks up the events that one source sent."""

import numpy as np

from model.events import NOTHING, Array, Events
from model.inference import HUB_EVENTS


class BySource:
    """An index of a log's events, or of those at some of its `positions`."""

    def __init__(self, events: Events, positions: Array | None = None) -> None:
        positions = np.arange(len(events)) if positions is None else positions
        self.positions = positions[np.argsort(events.src[positions], kind="stable")]
        self.sources, self.dst = events.src[self.positions], events.dst[self.positions]

    def destinations(self, source: int, start: int, end: int) -> Array:
        """The destination of each of the source's events from position `start` to just before `end`."""
        return self.dst[self._among(source, start, end)]

    def positions_of(self, source: int, start: int, end: int) -> Array:
        return self.positions[self._among(source, start, end)]

    def _among(self, source: int, start: int, end: int) -> slice:
        first, last = self.sources.searchsorted(source), self.sources.searchsorted(source, "right")
        return slice(*(first + self.positions[first:last].searchsorted([start, end])))


def unless_hub(past: Array) -> Array:
    """A source's past destinations, as the API would have looked them up."""
    return past if len(past) < HUB_EVENTS else NOTHING
