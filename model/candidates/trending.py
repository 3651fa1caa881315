"""The destinations that are popular now, or the sources that are busy."""

from functools import cached_property

import numpy as np

from model.candidates.scope import Scope
from model.events import NOTHING, Array, Events
from model.index import KeyIndex
from model.lookup import distinct
from model.taste.fitted import Taste
from model.taste.tables import products
from model.weighted import Weighted, first_distinct, heaviest, highest

TREND_EVENTS = 20_000
HALF_WEIGHT_AFTER = 1500  # events
MOST_MATCHED = 2000
RESTING = 0.05  # about the weight of a node that is in none of the newest events


def trend_of(newest_first: Array) -> Weighted:
    """Destinations by their count in the newest events, where an event counts less the more have come since."""
    newest_first = np.ascontiguousarray(newest_first[:TREND_EVENTS])
    return heaviest(newest_first, 1 / (1 + np.arange(len(newest_first)) / HALF_WEIGHT_AFTER), TREND_EVENTS)


class Trending:
    """`keys` has those that trend, and then the `others`, so that a small catalogue is there whole."""

    def __init__(self, trend: Weighted, others: Array = NOTHING) -> None:
        self.trend, self.keys = trend, first_distinct(np.append(trend.keys, others), NOTHING)
        self.matched = Weighted(
            *(part[:MOST_MATCHED] for part in trend)
        )  # Those are compared with a source one by one.
        self._taste: Taste | None = None

    @classmethod
    def of(cls, newest_first: Array, others: Array = NOTHING) -> "Trending":
        return cls(trend_of(newest_first), others)

    @classmethod
    def after(cls, events: Events) -> "Trending":
        """As of the end of these events."""
        return cls.of(events.dst[::-1], distinct(events.dst)[:TREND_EVENTS])

    @cached_property
    def _weights(self) -> tuple[KeyIndex, Array]:
        return KeyIndex(self.trend.keys), np.append(0, self.trend.weights)

    def weights_of(self, keys: Array) -> Array:
        index, weights = self._weights
        return weights[index.find(keys)]

    def within(self, scope: Scope, taste: Taste | None) -> "Trending":
        """Only those that pass the scope's filter. The rest of those follow, by their trend when taste was fitted."""
        if not scope.allows or not scope.is_strict:
            return self
        is_allowed = scope.allows(likeliest := self.keys[: scope.depth(MOST_MATCHED)])
        keys, weights = (part[: len(likeliest)][is_allowed[: len(part)]] for part in self.trend)
        resting = first_distinct(scope.among, keys)
        earlier = RESTING + (RESTING * taste.trend[taste.item_index.find(resting)] if taste else np.zeros(len(resting)))
        order = highest(earlier, MOST_MATCHED)
        trend = Weighted(np.append(keys, resting[order]), np.append(weights, earlier[order]))
        return Trending(trend, np.append(likeliest[is_allowed], resting))

    def liked(self, taste: Taste, direction: Array, most: int) -> Array:
        """Those that trend, by their trend times the liking that a source's taste predicts."""
        keys, weights = self.matched
        if taste is not self._taste:
            self._taste, self._vectors = taste, taste.offered(taste.item_index.find(keys), weights)
        return keys[highest(products(self._vectors, direction), most)]
