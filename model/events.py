"""Events and labels as columns. HTTP, files and SQL all produce these."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from model.attributes import Described

Array = NDArray[Any]

SECOND = 1_000_000  # Times are whole microseconds since 1970.
DAY = 86400 * SECOND
NOTHING = np.zeros(0, np.int64)
NO_EVENT = -1
UNSTATED = np.iinfo(np.int64).min
DEFAULT_TASK = "default"

# A tag is an optional text that sorts events into groups. Storage, import and export all follow this list.
TAGS = ("field", "kind")


def _rows(columns: dict[str, Array], which: slice | Array) -> dict[str, Array]:
    return {name: column[which] for name, column in columns.items()}


@dataclass(frozen=True)
class Events:
    """Interactions between nodes, which are given by their keys."""

    src: Array
    dst: Array
    time: Array
    numbers: dict[str, Array] = field(default_factory=dict)  # numeric features, NaN where missing
    texts: dict[str, Array] = field(default_factory=dict)  # text features, None where missing
    tags: dict[str, Array] = field(default_factory=dict)  # None where missing
    categories: frozenset[str] = frozenset()  # the features that are text even where they look like numbers

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, which: slice | Array) -> "Events":
        return Events(
            self.src[which],
            self.dst[which],
            self.time[which],
            _rows(self.numbers, which),
            _rows(self.texts, which),
            _rows(self.tags, which),
            self.categories,
        )

    def before(self, time: int) -> "Events":
        """The events before this time. They must be in time order."""
        return self[: int(np.searchsorted(self.time, time))]

    @property
    def ends(self) -> Array:
        """Both nodes of each event: [E, 2]."""
        return np.stack([self.src, self.dst], axis=1)


@dataclass(frozen=True)
class Labels:
    """Labels in the order of the log.

    Within one task, a later label for the same event, or for the same node and time, corrects an earlier one.
    """

    node: Array
    time: Array  # the moment that the label describes
    event: Array  # the position of the event whose source it describes, or NO_EVENT
    value: Array
    known: Array  # when it became known, or UNSTATED
    replaces: Array  # the value that it corrects, or None
    partner: Array  # the destination of its event; for a label on a node, the node itself
    task: Array

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, which: slice | Array) -> Self:
        return type(self)(*(getattr(self, column.name)[which] for column in fields(self)))

    def of_task(self, name: str) -> Self:
        return self[self.task == name]

    @classmethod
    def of_events(cls, events: Events, values: Array, tasks: Array | None = None) -> Self:
        """The labels that came with these events. `values` is None where an event has none."""
        labelled = np.flatnonzero(np.not_equal(values, np.array(None)))
        return cls(
            node=events.src[labelled],
            time=events.time[labelled],
            event=labelled,
            value=values[labelled],
            known=np.full(len(labelled), UNSTATED),
            replaces=np.full(len(labelled), None),
            partner=events.dst[labelled],
            task=np.array([DEFAULT_TASK], object).repeat(len(labelled)) if tasks is None else tasks[labelled],
        )

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        return cls(*(np.concatenate([getattr(part, column.name) for part in parts]) for column in fields(cls)))


NO_EVENTS = Events(NOTHING, NOTHING, NOTHING)
NO_LABELS = Labels.of_events(NO_EVENTS, np.zeros(0, object))


@dataclass(frozen=True)
class Dataset:
    """A log, or a part of one."""

    events: Events
    labels: Labels = NO_LABELS
    bipartite: bool = False  # whether its ids have a prefix for each side
    sides: tuple[str, str] = ("", "")  # what its files called a source and a destination, if that is known
    described: Sequence[Described] = ()  # each state of its nodes' attributes, with a node's in the order of time
    text_attributes: frozenset[str] = frozenset()  # the attributes that were declared to be free text

    def in_time_order(self) -> "Dataset":
        """The same log, sorted. Events with equal times keep their order."""
        if np.all(np.diff(self.events.time) >= 0):
            return self
        order = np.argsort(self.events.time, kind="stable")
        new_position = np.append(np.argsort(order), NO_EVENT)
        labels = replace(self.labels, event=new_position[self.labels.event])
        return replace(self, events=self.events[order], labels=labels)
