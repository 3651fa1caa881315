"""The base of the objectives that train memory itself, and so must walk the events in order.

One training step goes like this. The sweep and the samplers, which need no weights, run ahead on the host's cores. A
helper thread runs `advance` over the next window of events, with no gradients, and gets a view for the window's
queries. The main thread takes each viewed node's last memory step again, with gradients, and computes the loss from
that.
"""

import copy
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from model.backbone.memory import Memory
from model.config import MAX_WINDOW
from model.events import Events
from model.predictor import Predictor
from model.state.advance import advance
from model.state.last_steps import LastSteps, redo
from model.state.replay import apply
from model.state.stream import Queries, Window, windows
from model.state.sweeping import Swept, sweep_windows
from model.state.view import View
from model.threads import in_lanes, lane_count, prefetched
from model.training.older import NO_OLDER, OlderEvents
from model.training.ranks import my_share
from model.training.trainer import Objective, Step
from model.uploads import start_copy

SMALLEST_BATCH, USUAL_BATCH = 64, 1000
STEPS_BEFORE_WIDENING = 1000
WIDEST_WINDOW = 2**18


class Batch[LossInputs](NamedTuple):
    view: View
    last_steps: list[Tensor]  # the inputs of the step that made each state in the view
    loss_inputs: LossInputs


def one_step_ahead[T](memory: Memory, make: Callable[[Memory], Iterator[T]]) -> Iterator[T]:
    """Make batches while the optimiser works, and so under a copy of the weights that is one step old."""
    lagging = copy.deepcopy(memory).eval().for_steps()
    old, new = ([part.detach() for part in each.parameters()] for each in (lagging, memory))
    copies: list[Callable[[], None]] = []

    def batches() -> Iterator[T]:
        for batch in make(lagging):
            yield batch
            copies.pop()()

    return prefetched(batches(), lambda: copies.append(start_copy(old, new)))


class StreamObjective[LossInputs](Objective[Batch[LossInputs]]):
    """A subclass says which queries to ask among the events, and what their loss is."""

    fewest_steps = 80  # in an epoch

    def __init__(
        self, predictor: Predictor, events: Events, start: int, size: int, older: OlderEvents = NO_OLDER
    ) -> None:
        """The events follow the `older` ones. Those before `start` only warm the memory."""
        self.predictor, self.start, self.size, self.older, self.carried = predictor, start, size, older, {}
        self.table = older.table(predictor)
        self.stream = self.table.stream(events)
        self.keys = self.table.keys()

    def queries(self, random: np.random.Generator) -> Queries:
        """All the queries of one epoch."""
        raise NotImplementedError

    def draw(self, asked: slice, random: np.random.Generator) -> Any:
        """Gather what else the loss of these queries needs. It may run early, in any thread."""

    def prepare(self, drawn: Any) -> LossInputs:
        """Complete that from memory, as it is before their window's events."""
        return drawn

    def loss_of(self, view: View, loss_inputs: LossInputs) -> Tensor:
        raise NotImplementedError

    @property
    def batch_size(self) -> int:
        """A GPU gains from wider steps, but only a large log can spare the updates."""
        usual = min(max(self.size // self.fewest_steps, SMALLEST_BATCH), USUAL_BATCH)
        wide = min(self.size // STEPS_BEFORE_WIDENING, MAX_WINDOW) if self.predictor.device.type == "cuda" else 0
        return self.predictor.config.trainer.batch_size or max(usual, wide)

    @property
    def window(self) -> int:
        """The most events in a step. On a GPU it is ample, as only a full batch has the shapes of the CUDA graph."""
        if self.predictor.device.type == "cpu":
            return MAX_WINDOW
        usual = self.batch_size * (len(self.stream.time) - self.start) // self.size
        return min(max(4 * usual, MAX_WINDOW), WIDEST_WINDOW)

    def release_table(self) -> None:
        """Call it before another table is made, as a large graph has no room for two."""
        self.table = self.predictor.table(window=1)

    def start_epoch(self, epoch: int) -> None:
        self.release_table()
        self.table = self.older.table(self.predictor, self.window)
        self.table.admit(self.keys)
        apply(self.table, self.stream.cut(slice(self.start)))

    def steps(self, random: np.random.Generator) -> Iterator[Step[Batch[LossInputs]]]:
        return one_step_ahead(self.predictor.memory, lambda lagging: self.batches(lagging, random))

    def batches(self, memory: Memory, random: np.random.Generator) -> Iterator[Step[Batch[LossInputs]]]:
        """The steps of one epoch, with states that these weights make."""
        self.table.dynamics = self.table.dynamics._replace(memory=memory)
        return self._advance(self.run_ahead(random, lane_count(self.predictor.device)))

    def run_ahead(self, random: np.random.Generator, lanes: int) -> Iterator[tuple[Window, Any, Swept]]:
        """All the work of an epoch that needs no weights. The sweep and the draws each get so many threads."""
        queries = self.queries(random)
        queries = queries._replace(after=queries.after - self.start)
        events = self.stream.cut(slice(self.start, None), self.stream.label_changes)
        parts = list(windows(events, queries, self.table.window, self.batch_size))
        mine = [part._replace(queries=part.queries.cut(my_share(slice(0, len(part.queries.time))))) for part in parts]
        seed = int(random.integers(2**63))

        def draw(part: Window) -> Any:
            return self.draw(my_share(part.asked), np.random.default_rng([seed, part.asked.start]))

        drawn = in_lanes([draw] * lanes, parts)
        return zip(parts, drawn, sweep_windows(self.table, events, mine, lanes=lanes), strict=True)

    def _advance(self, sweeps: Iterator[tuple[Window, Any, Swept]]) -> Iterator[Step[Batch[LossInputs]]]:
        last_steps = LastSteps(len(self.table.states))
        for part, drawn, swept in sweeps:
            loss_inputs = self.prepare(drawn)
            if view := advance(self.table, swept, last_steps):
                yield Step(Batch(view, last_steps.recalled, loss_inputs), len(part.queries.time))

    def loss(self, batch: Batch[LossInputs]) -> Tensor:
        states = redo(self.predictor.memory, batch.view.states, batch.last_steps)
        return self.loss_of(batch.view._replace(states=states), batch.loss_inputs)
