"""The base of the objectives that train memory itself, and so must walk the events in order.

One training step goes like this. A helper thread runs `advance` over the next window of events, with no gradients, and
gets a view for the window's queries. The main thread takes each viewed node's last memory step again, with gradients,
and computes the loss from that.
"""

import copy
from collections.abc import Iterator
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from model.config import MAX_WINDOW
from model.events import Events
from model.predictor import Predictor
from model.state.advance import advance
from model.state.last_steps import LastSteps, redo
from model.state.replay import apply, prefetched
from model.state.stream import Queries, windows
from model.state.view import View
from model.training.ranks import Step, my_share
from model.training.trainer import Objective

LossInputs = TypeVar("LossInputs")

SMALLEST_BATCH, USUAL_BATCH = 64, 1000
STEPS_BEFORE_WIDENING = 1000


class Batch(NamedTuple, Generic[LossInputs]):
    view: View
    last_steps: list[Tensor]  # the inputs of the step that made each state in the view
    loss_inputs: LossInputs
    examples: int  # on all ranks together


class StreamObjective(Objective, Generic[LossInputs]):
    """A subclass says which queries to ask among the events, and what their loss is."""

    fewest_steps = 80  # in an epoch

    def __init__(self, predictor: Predictor, events: Events, start: int, size: int) -> None:
        """The events before `start` only warm the memory."""
        self.predictor, self.start, self.size, self.carried = predictor, start, size, {}
        self.table = predictor.table()
        self.stream = self.table.stream(events)
        self.keys = self.table.keys()

    def queries(self, random: np.random.Generator) -> Queries:
        """All the queries of one epoch."""
        raise NotImplementedError

    def prepare(self, asked: slice, random: np.random.Generator) -> LossInputs:
        """Gather what else the loss of these queries needs. It runs before their window's events are applied."""
        raise NotImplementedError

    def loss(self, view: View, loss_inputs: LossInputs) -> Tensor:
        raise NotImplementedError

    @property
    def batch_size(self) -> int:
        """A GPU gains from wider steps, but only a large log can spare the updates."""
        usual = min(max(self.size // self.fewest_steps, SMALLEST_BATCH), USUAL_BATCH)
        wide = min(self.size // STEPS_BEFORE_WIDENING, MAX_WINDOW) if self.predictor.device.type == "cuda" else 0
        return self.predictor.config.trainer.batch_size or max(usual, wide)

    def start_epoch(self, epoch: int) -> None:
        self.table = self.predictor.table()
        self.table.admit(self.keys)
        apply(self.table, self.stream.cut(slice(self.start)))

    def losses(self, random: np.random.Generator) -> Iterator[Step]:
        # Batches are made one step ahead of the optimiser, and so under a copy of the weights that is one step old.
        memory, lagging = self.predictor.memory, copy.deepcopy(self.predictor.memory).eval()
        self.table.dynamics = self.table.dynamics._replace(memory=lagging)

        @torch.no_grad()
        def sync_weights() -> None:
            for old, new in zip(lagging.parameters(), memory.parameters(), strict=True):
                old.copy_(new)

        for view, last_steps, loss_inputs, examples in prefetched(self._batches(random), sync_weights):
            with_gradients = view._replace(states=redo(memory, view.states, last_steps))
            yield Step(self.loss(with_gradients, loss_inputs), examples)

    def _batches(self, random: np.random.Generator) -> Iterator[Batch[LossInputs]]:
        queries, last_steps = self.queries(random), LastSteps(len(self.table.states))
        queries = queries._replace(after=queries.after - self.start)
        events = self.stream.cut(slice(self.start, None), self.stream.label_changes)
        for window in windows(events, queries, self.table.window, self.batch_size):
            mine = my_share(window.asked)
            loss_inputs = self.prepare(mine, random)
            my_queries = window.queries.cut(my_share(slice(0, len(window.queries.time))))
            if view := advance(self.table, window.events, my_queries, last_steps):
                yield Batch(view, last_steps.recalled, loss_inputs, len(window.queries.time))
