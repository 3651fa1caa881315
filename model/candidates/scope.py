"""Which nodes a list may hold. It applies as candidates are gathered, so that a strict filter leaves enough."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from model.events import NOTHING, Array
from model.weighted import first_distinct

MOST_WIDENING = 6  # Under a filter, a search goes up to this many times as deep.
STRICT_SHARE = 0.4


class Scope(NamedTuple):
    barred: Array = NOTHING
    allows: Callable[[Array], Array] | None = None  # gives a mask of the keys that pass a filter
    among: Array = NOTHING  # nodes that pass it; all of them, unless they are so many that any search finds some
    share: float = 1.0  # of all nodes, that pass it

    @property
    def is_strict(self) -> bool:
        return self.share < STRICT_SHARE or bool(len(self.among))

    def without(self, keys: Array) -> "Scope":
        return self._replace(barred=np.append(self.barred, keys))

    def narrow(self, keys: Array) -> Array:
        """Those of these keys that it allows, each once and in their order."""
        keys = first_distinct(keys, self.barred)
        return keys[self.allows(keys)] if self.allows else keys

    def depth(self, wanted: int) -> int:
        """How many a search must find, for about so many to be left."""
        return int((wanted + min(len(self.barred), 2 * wanted)) / max(self.share, 1 / MOST_WIDENING))


def in_turn(found: Sequence[Array], scope: Scope, wanted: int) -> Array:
    """Up to `wanted` keys: the first that the scope allows from each search, then the second, and so on."""
    found = [keys[scope.allows(keys)] if scope.allows else keys for keys in found]
    places = np.concatenate([np.arange(len(keys)) for keys in found])
    return first_distinct(np.concatenate(found)[np.argsort(places, kind="stable")], scope.barred)[:wanted]
