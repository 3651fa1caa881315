"""The base of objectives that train memory itself, and so must walk the events in order."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from torch import Tensor

from model.events import Events
from model.predictor import Predictor
from model.state.advance import Plan, carry_out, plan
from model.state.last_steps import LastSteps
from model.state.replay import ahead, apply
from model.state.stream import Queries, windows
from model.state.view import View

STEPS_AN_EPOCH = 100
SMALLEST_BATCH = 64
LARGEST_BATCH = {"cpu": 1000, "cuda": 8192}


def batch_size(predictor: Predictor, examples: int) -> int:
    largest = LARGEST_BATCH.get(predictor.nodes.device.type, LARGEST_BATCH["cpu"])
    return predictor.config.batch_size or min(max(examples // STEPS_AN_EPOCH, SMALLEST_BATCH), largest)


class StreamObjective:
    stage: str

    def __init__(self, predictor: Predictor, events: Events, start: int, size: int) -> None:
        """The events before `start` only warm the memory."""
        self.predictor, self.start, self.size = predictor, start, size
        self.table = predictor.table()
        self.stream = predictor.stream(self.table, events)

    def start_epoch(self) -> None:
        self.table.forget()
        apply(self.predictor, self.table, self.stream.cut(slice(self.start)))

    def losses(self, random: np.random.Generator) -> Iterator[tuple[Tensor, int]]:
        predictor, table, queries = self.predictor, self.table, self.queries(random)
        events = self.stream.cut(slice(self.start, None))._replace(reports=self.stream.reports)
        queries = queries._replace(after=queries.after - self.start)

        def prepared() -> Iterator[tuple[Plan, Any]]:
            for part in windows(events, queries, table.window, batch_size(predictor, self.size)):
                window = plan(table, predictor.memory, predictor.clock, part.events, part.queries)
                yield window, self.prepare(window, part.asked, random)

        last_steps = LastSteps(len(table.states))
        for window, extra in ahead(prepared()):
            before = self.before_window(extra)
            view = carry_out(table, predictor.memory, window, last_steps)
            if len(view.states):
                yield self.loss(view, before), len(view.states)

    def queries(self, random: np.random.Generator) -> Queries:
        raise NotImplementedError

    def prepare(self, window: Plan, asked: slice, random: np.random.Generator) -> Any:
        """Work for one step that needs no weights, done ahead on another thread."""
        return asked

    def before_window(self, prepared: Any) -> Any:
        """Work for one step that must not see the memory which its own events leave."""
        return prepared

    def loss(self, view: View, prepared: Any) -> Tensor:
        raise NotImplementedError
