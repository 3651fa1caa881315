"""Events and labels as columns. HTTP, files and SQL all produce these."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

Array = NDArray[Any]

SECOND = 1_000_000  # times are whole microseconds since 1970
DAY = 86400 * SECOND
NOTHING = np.zeros(0, np.int64)
NO_EVENT = -1
UNSTATED = np.iinfo(np.int64).min


def node_keys(ids: Iterable[str]) -> Array:
    """The 64-bit hashes by which the model knows nodes."""
    return np.fromiter((xxh3_64_intdigest(name.encode()) for name in ids), np.uint64).view(np.int64)


@dataclass(frozen=True)
class Events:
    src: Array
    dst: Array
    time: Array
    numbers: dict[str, Array] = field(default_factory=dict)  # NaN where missing
    texts: dict[str, Array] = field(default_factory=dict)  # None where missing
    fields: Array | None = None
    categories: frozenset[str] = frozenset()  # the features that are text even where they look like numbers

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, which: slice | Array) -> "Events":
        return Events(
            self.src[which],
            self.dst[which],
            self.time[which],
            {name: column[which] for name, column in self.numbers.items()},
            {name: column[which] for name, column in self.texts.items()},
            None if self.fields is None else self.fields[which],
            self.categories,
        )

    def before(self, time: int) -> "Events":
        """Of events in time order."""
        return self[: int(np.searchsorted(self.time, time))]

    @property
    def ends(self) -> Array:
        """Both nodes of each event: [E, 2]."""
        return np.stack([self.src, self.dst], axis=1)


@dataclass(frozen=True)
class Labels:
    """In the order of the log. A later label for the same event, or node and time, corrects an earlier one."""

    node: Array
    time: Array  # the moment that the label describes
    event: Array  # the position of the event whose source it describes, or NO_EVENT
    value: Array
    known: Array  # when it became known, or UNSTATED
    replaces: Array  # the value that it corrects, or None
    partner: Array  # the destination of its event; for a label on a node, the node itself

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, which: slice | Array) -> Self:
        return type(self)(*(getattr(self, column.name)[which] for column in fields(self)))

    @classmethod
    def of_events(cls, events: Events, values: Array) -> Self:
        """The labels that stand on events; `values` is None where an event has none."""
        at = np.flatnonzero(np.not_equal(values, np.array(None)))
        return cls(
            events.src[at],
            events.time[at],
            at,
            values[at],
            np.full(len(at), UNSTATED),
            np.full(len(at), None),
            events.dst[at],
        )

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        return cls(*(np.concatenate([getattr(part, column.name) for part in parts]) for column in fields(cls)))


@dataclass(frozen=True)
class Dataset:
    events: Events
    labels: Labels

    @classmethod
    def unlabelled(cls, events: Events) -> Self:
        return cls(events, Labels.of_events(events, np.full(len(events), None)))

    def in_time_order(self) -> "Dataset":
        """Ties keep their order in the log."""
        if np.all(np.diff(self.events.time) >= 0):
            return self
        order = np.argsort(self.events.time, kind="stable")
        position = np.append(np.argsort(order), NO_EVENT)
        return Dataset(self.events[order], replace(self.labels, event=position[self.labels.event]))
