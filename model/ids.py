"""Node ids, and the keys by which the model knows them. Only this module knows the prefixes of a bipartite log."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from model.attributes import Side
from model.events import Array

USER, ITEM = PREFIXES = ("user:", "item:")


def node_keys(ids: Iterable[str]) -> Array:
    """The 64-bit hashes of these full ids."""
    return np.fromiter((xxh3_64_intdigest(name.encode()) for name in ids), np.uint64).view(np.int64)


def node_key(name: str) -> int:
    return int(node_keys([name])[0])


@dataclass(frozen=True)
class IdSpace:
    """Turns an id as it is written into a full id.

    In a bipartite log, user 7 and item 7 are two nodes, so a bare id takes the prefix of its side.
    """

    bipartite: bool

    def source(self, name: str) -> str:
        return USER + name if self.bipartite and not name.startswith(PREFIXES) else name

    def destination(self, name: str) -> str:
        return ITEM + name if self.bipartite and not name.startswith(PREFIXES) else name

    def of_side(self, name: str, side: Side | None) -> str:
        return self.destination(name) if side == "item" else self.source(name)

    def ends(self, event: Mapping[str, Any]) -> tuple[str, str]:
        """The full ids of an event's source and destination. An event with no destination is a self-loop."""
        src, dst = self.source(event["src"]), event.get("dst")
        return src, src if dst is None else self.destination(dst)

    def names_a_user(self, name: str) -> bool:
        return self.bipartite and name.startswith(USER)

    def names_an_item(self, name: str) -> bool:
        return self.bipartite and name.startswith(ITEM)


ONE_KIND, TWO_KINDS = IdSpace(bipartite=False), IdSpace(bipartite=True)


def side_in(name: str) -> Side | None:
    """The side that an id's prefix tells."""
    return "user" if name.startswith(USER) else "item" if name.startswith(ITEM) else None


def without_prefix(name: str) -> str:
    return name.partition(":")[2] if name.startswith(PREFIXES) else name


def other_forms(name: str) -> set[str]:
    """A full id, and what it would be if the log were made again with or without two kinds of node."""
    return {name, without_prefix(name), TWO_KINDS.source(name), TWO_KINDS.destination(name)}
