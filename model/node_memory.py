"""The half of a GraphState that takes events in, and keeps the records. `inference.py` has the half that answers."""

import copy
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, Self

import numpy as np

from model.attributes import Attributes
from model.config import MAX_WINDOW
from model.content.contents import Contents
from model.events import NO_LABELS, NOTHING, Array, Dataset, Events, Labels
from model.files import dump_model, dump_records, load_model, load_records
from model.notebook import read_described, read_events
from model.predictor import Predictor
from model.rows import Row
from model.state.replay import apply, apply_events
from model.state.stream import EMPTY_STREAM, NO_CHANGES
from model.state.summaries import (
    DESTINATION,
    NEVER_SEEN,
    Activity,
    Partners,
    records_around,
    roles_of,
)
from model.state.table import Table
from model.tasks.classes.counting import falling_due, is_waiting, label_changes
from model.taste.fitted import Taste
from model.times import EARLIEST

Waiting = Mapping[str, Labels]  # by task, earlier labels that may still be waiting for its label_delay to pass


class NodeMemory:
    """A trained model, and the record of every node that it has been told of.

    A label that does not say when it became known must wait before it is an input. The state keeps such labels by
    itself, unless the caller has them in a log and passes them as `waiting`.
    """

    def __init__(self, predictor: Predictor, window: int = MAX_WINDOW) -> None:
        self._predictor, self._table = predictor, predictor.table(window)
        self._waiting: dict[str, Labels] = {}
        self.description = predictor.description
        self.newest = EARLIEST  # the time of the newest event

    @classmethod
    def load(cls, model: str | Path | bytes) -> Self:
        """Open a version's model.safetensors, by its path or its contents. Memory starts empty."""
        return cls(load_model(model if isinstance(model, bytes) else Path(model).read_bytes()).freeze())

    @classmethod
    def of_table(cls, predictor: Predictor, table: Table, newest: int) -> Self:
        """Go on from a table whose newest event has this time."""
        state = cls(predictor, window=1)
        state._table, state.newest = table, newest
        return state

    def dump_model(self) -> bytes:
        """The file that `load` opens."""
        return dump_model(self._predictor)

    def update(self, events: Dataset | Sequence[Row], waiting: Waiting | None = None) -> None:
        """Apply events and count their labels. Rows have the keys that POST /events takes, and each needs a time."""
        data = events if isinstance(events, Dataset) else read_events(events, self.description).in_time_order()
        newest = int(data.events.time.max(initial=self.newest))
        apply_events(self._table, data.events)
        if len(changes := self._label_changes(data.labels, newest, waiting)):
            apply(self._table, EMPTY_STREAM._replace(label_changes=changes))
        self.newest = newest

    def describe(self, attributes: Mapping[str, Attributes]) -> None:
        """Give these nodes these attributes, in place of any that they had."""
        if self._table.dynamics.contents is self._predictor.contents:  # Other states share that one.
            self.use_contents(self._predictor.contents.copy())
        self._table.dynamics.contents.update(read_described(attributes, self.description))

    def _label_changes(self, labels: Labels, newest: int, waiting: Waiting | None) -> Array:
        """What to count as time moves on to `newest`: the new labels that need not wait, and any whose wait ends."""
        changes = []
        for task in self.description.tasks.values():
            earlier = (self._waiting if waiting is None else waiting).get(task.name, NO_LABELS)
            if task.counted_classes and (len(labels) or len(earlier)):
                counted = [falling_due(task, earlier, self.newest, newest), labels[~is_waiting(task, labels, newest)]]
                changes.append(label_changes(task, self._table, Labels.join(counted)))
                if waiting is None:
                    together = Labels.join([earlier, labels])
                    self._waiting[task.name] = together[is_waiting(task, together, newest)]
        return np.concatenate(changes) if changes else NO_CHANGES

    # What it knows of nodes.

    def keys(self) -> Array:
        """The nodes that it holds."""
        return self._table.keys()

    def roles(self, keys: Array) -> Array:
        """For each node, NEVER_SEEN, or the sum of SOURCE and DESTINATION for the roles that it has had."""
        return roles_of(self._table.histories, self._table.index.cells, keys)

    def activity(self, keys: Array) -> list[Activity]:
        return [Activity.of(self._table, row) for row in self._table.index.find(keys)]

    def partners(self, keys: Array) -> Partners:
        return Partners.of(self._table, self._table.index.find(keys))

    def can_be_offered(self, keys: Array, time: int) -> Array:
        """Which nodes have been a destination, or are described as items and have never been a source."""
        roles = self.roles(keys)
        return (roles & DESTINATION > 0) | ((roles == NEVER_SEEN) & self._table.dynamics.contents.are_items(keys, time))

    # What training and the service swap in.

    def use_taste(self, taste: Taste) -> None:
        """Answer with another fit of taste than the model's own, as training does for each period."""
        self._table.use_taste(taste)

    def new_contents(self) -> Contents:
        """A table of nodes' attributes as this model reads them, for the caller to keep up to date. It is empty."""
        return Contents(self._predictor.contents.encoder)

    def use_contents(self, contents: Contents) -> None:
        self._table.use_contents(contents)

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin._table, twin._waiting = self._table.copy(), dict(self._waiting)
        if (contents := self._table.dynamics.contents) is not self._predictor.contents:
            twin.use_contents(contents.copy())
        return twin

    # Keeping records elsewhere.

    def records_after(self, events: Events, forgotten: Array = NOTHING) -> Array:
        """The records that these events would leave their nodes with. The `forgotten` keys count as in no event."""
        trial = records_around(self._table, keys := np.unique(events.ends), forgotten, len(events))
        apply(trial, trial.stream(events))
        return trial.records(trial.index.find(keys))

    def supposing(self, records: Array) -> AbstractContextManager[None]:
        """Answer from these records for the length of a block, in which nothing may update the state."""
        return self._table.supposing(records) if len(records) else nullcontext()

    @property
    def record_type(self) -> np.dtype[Any]:
        return self._table.record_type

    def records(self, keys: Array) -> Array:
        """Copies of these nodes' records."""
        return self._table.records(self._table.index.find(keys))

    def dump_snapshot(self, keys: Array) -> bytes:
        """These nodes' records as a file. A large snapshot is several of them."""
        return dump_records(self.records(keys))

    def reserve(self, nodes: int) -> None:
        """Make room for so many nodes, which is faster than growing as they come."""
        self._table.reserve(1 + nodes)

    def load_snapshot(self, data: bytes) -> None:
        self.load_records(load_records(data, self.record_type))

    def load_records(self, records: Array) -> None:
        self._table.load(records)
        seen = records["history"]["count"] > 0
        self.newest = int(records["history"]["last"][seen].max(initial=self.newest))
