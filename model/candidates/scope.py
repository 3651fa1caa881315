"""Which nodes a list may hold. It applies as candidates are gathered, so that a strict filter leaves enough."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from model.events import NOTHING, Array
from model.weighted import first_distinct

WIDENING = 8  # With a strict filter, a search goes this many times as deep.


class Scope(NamedTuple):
    barred: Array = NOTHING
    allows: Callable[[Array], Array] | None = None  # gives a mask of the keys that pass a filter
    among: Array = NOTHING  # nodes that pass it; all of them, unless they are many
    is_strict: bool = False  # whether the filter may turn away most nodes, and not only the few that are hidden

    def without(self, keys: Array) -> "Scope":
        return self._replace(barred=np.append(self.barred, keys))

    def narrow(self, keys: Array) -> Array:
        """Those of these keys that it allows, each once and in their order."""
        keys = first_distinct(keys, self.barred)
        return keys[self.allows(keys)] if self.allows else keys

    def depth(self, wanted: int) -> int:
        """How many a search must find, for about so many to be left."""
        return (wanted + min(len(self.barred), 2 * wanted)) * (WIDENING if self.is_strict else 1)


def in_turn(found: Sequence[Array], scope: Scope, wanted: int) -> Array:
    """Up to `wanted` keys: the first that the scope allows from each search, then the second, and so on."""
    found = [keys[scope.allows(keys)] if scope.allows else keys for keys in found]
    places = np.concatenate([np.arange(len(keys)) for keys in found])
    return first_distinct(np.concatenate(found)[np.argsort(places, kind="stable")], scope.barred)[:wanted]
