"""The base of objectives that train memory itself, and so must walk the events in order."""

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from model.config import MAX_WINDOW
from model.events import Events
from model.predictor import Predictor
from model.state.advance import advance
from model.state.last_steps import LastSteps, redo
from model.state.replay import ahead, apply
from model.state.stream import Queries, windows
from model.state.view import View
from model.training.fit import Objective
from model.training.ranks import my_share

SMALLEST_BATCH, USUAL_BATCH = 64, 1000
STEPS_BEFORE_WIDENING = 1000


def batch_size(predictor: Predictor, examples: int, steps: int) -> int:
    """A GPU gains from wider steps, but only a large log can spare the updates."""
    size = min(max(examples // steps, SMALLEST_BATCH), USUAL_BATCH)
    wide = min(examples // STEPS_BEFORE_WIDENING, MAX_WINDOW) if predictor.nodes.is_cuda else 0
    return predictor.config.batch_size or max(size, wide)


class StreamObjective(Objective):
    steps = 80  # that an epoch should at least have

    def __init__(self, predictor: Predictor, events: Events, start: int, size: int) -> None:
        """The events before `start` only warm the memory."""
        self.predictor, self.start, self.size, self.carried = predictor, start, size, {}
        self.table = predictor.table()
        self.stream = predictor.stream(self.table, events)
        self.keys = self.table.keys()

    def start_epoch(self, epoch: int) -> None:
        self.table = self.predictor.table()
        self.table.admit(self.keys)
        apply(self.predictor, self.table, self.stream.cut(slice(self.start)))

    def losses(self, random: np.random.Generator) -> Iterator[tuple[Tensor, int]]:
        predictor, table, queries = self.predictor, self.table, self.queries(random)
        events = self.stream.cut(slice(self.start, None))._replace(reports=self.stream.reports)
        queries = queries._replace(after=queries.after - self.start)

        # State is made one step ahead of the optimiser, and so under a copy of the weights that is one step old.
        memory, last_steps = copy.deepcopy(predictor.memory).eval(), LastSteps(len(table.states))

        def prepared() -> Iterator[tuple[View, list[Tensor], Any, int]]:
            for part in windows(events, queries, table.window, batch_size(predictor, self.size, self.steps)):
                mine = my_share(part.asked)
                before = self.before_window(mine, random)
                asked = part.queries.cut(slice(mine.start - part.asked.start, None, mine.step))
                view = advance(table, memory, predictor.clock, part.events, asked, last_steps)
                if len(view.states):
                    yield view, last_steps.recalled, before, len(part.queries.time)

        @torch.no_grad()
        def refresh() -> None:
            for stale, fresh in zip(memory.parameters(), predictor.memory.parameters(), strict=True):
                stale.copy_(fresh)

        for view, recalled, extra, examples in ahead(prepared(), refresh):
            yield self.loss(view._replace(states=redo(predictor.memory, view.states, recalled)), extra), examples

    def queries(self, random: np.random.Generator) -> Queries:
        raise NotImplementedError

    def before_window(self, asked: slice, random: np.random.Generator) -> Any:
        """Work for one step, done ahead, that must not see the memory which the step's own events leave."""
        return asked

    def loss(self, view: View, prepared: Any) -> Tensor:
        raise NotImplementedError
