"""The destinations that are popular now."""

import numpy as np

from model.events import NOTHING, Array, Events
from model.taste.fitted import Taste
from model.taste.tables import products
from model.weighted import Weighted, first_distinct, heaviest, highest

TREND_EVENTS = 20_000
HALF_WEIGHT_AFTER = 1500  # events
MOST_MATCHED = 2000


def trend_of(newest_first: Array) -> Weighted:
    """Destinations by their count in the newest events, where an event counts less the more have come since."""
    newest_first = np.ascontiguousarray(newest_first[:TREND_EVENTS])
    return heaviest(newest_first, 1 / (1 + np.arange(len(newest_first)) / HALF_WEIGHT_AFTER), TREND_EVENTS)


class Trending:
    """`keys` has those that trend, and then the `others`, so that a small catalogue is there whole."""

    def __init__(self, newest_first: Array, others: Array = NOTHING) -> None:
        self.trend = trend_of(newest_first)
        self.keys = first_distinct(np.append(self.trend.keys, others), NOTHING)
        self._taste: Taste | None = None

    @classmethod
    def after(cls, events: Events) -> "Trending":
        """As of the end of these events."""
        return cls(events.dst[::-1], np.unique(events.dst)[:TREND_EVENTS])

    def liked(self, taste: Taste, direction: Array, most: int) -> Array:
        """Those that trend, by their trend times the liking that a source's taste predicts."""
        keys, weights = (part[:MOST_MATCHED] for part in self.trend)
        if taste is not self._taste:
            self._taste, self._vectors = taste, taste.offered(taste.item_index.find(keys), weights)
        return keys[highest(products(self._vectors, direction), most)]
