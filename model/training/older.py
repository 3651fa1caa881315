"""Keeps the cost of training on the newest events from growing with the history behind them.

Memory fades, so it begins only a little before the events that are learned from. The events before that still count in
each node's record, but records need no weights. So they are passed once, and every stage starts from the result.
"""

from typing import Self

import numpy as np

from model.config import MAX_WINDOW, Config
from model.events import NO_EVENTS, Events
from model.index import distinct_nodes
from model.inference import GraphState
from model.predictor import Predictor
from model.state.replay import apply_events
from model.state.summaries import with_neighbours
from model.state.table import Table
from model.times import EARLIEST

FEWEST_WARMING = 100_000  # Memory is warmed by as many events as are learned from, and by at least this many.


class OlderEvents:
    """The first `count` events of a log that is in time order. They lie before a model's memory begins."""

    def __init__(self, events: Events, count: int) -> None:
        self.events, self._later = events[:count], events[count:]
        self.memory_since = int(events.time[count]) if count else EARLIEST
        self._blocks: list[str] | None = None

    @classmethod
    def of(cls, events: Events, config: Config) -> Self:
        """There are none unless the settings confine training to the newest events of one plainly divided log."""
        data = config.data
        if data.transfer != "time" or data.protocol != "plain" or not len(events):
            return cls(events, 0)
        learned = int(data.is_recent(events.time).sum())
        count = max(len(events) - learned - max(learned, FEWEST_WARMING), 0)
        return cls(events, int(np.searchsorted(events.time, events.time[count])))

    def __len__(self) -> int:
        return len(self.events)

    def table(self, predictor: Predictor, window: int = MAX_WINDOW, *, of_everyone: bool = False) -> Table:
        """A new table after these events. By default it has only the nodes of later events, and their neighbours."""
        table = predictor.table(window)
        if len(self):
            self._pass_once(predictor)
            table.copy_from(self._everyone if of_everyone else self._active, room=self._newcomers)
        return table

    def state(self, predictor: Predictor, *, of_everyone: bool = False) -> GraphState:
        newest = int(self.events.time[-1]) if len(self) else EARLIEST
        return GraphState.of_table(predictor, self.table(predictor, of_everyone=of_everyone), newest)

    def _pass_once(self, predictor: Predictor) -> None:
        """The records hold for one run of training, unless a classifier adds input blocks."""
        if self._blocks == predictor.description.blocks:
            return
        self._blocks, self._everyone, self._active = predictor.description.blocks, predictor.table(), predictor.table()
        apply_events(self._everyone, self.events)
        active = self._everyone.index.find(distinct_nodes(self._later))
        self._newcomers = int(np.count_nonzero(active == 0))
        self._active.copy_from(self._everyone, with_neighbours(self._everyone, active))


NO_OLDER = OlderEvents(NO_EVENTS, 0)
