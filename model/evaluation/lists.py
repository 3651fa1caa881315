"""Tests what users get from /recommend: one list for each source at a cut in time, against all that it has later."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from model.evaluation.by_source import BySource, unless_hub
from model.evaluation.list_rivals import rival_lists
from model.evaluation.top_k import TOP, ListFigures, Truth
from model.events import NO_EVENTS, Array, Events
from model.inference import GraphState, Scope, Trending, Walk
from model.kinds import negative_events, turned_down
from model.lookup import distinct
from model.state.view import View
from model.weighted import is_among

FEWEST_SOURCES, MOST_SOURCES, EVENTS_A_SOURCE = 100, 1000, 300  # The sample grows with the log, to bound its cost.


class ListEvaluator:
    """By default the cut is just before the first target. The sources are a sample of those that act on both sides."""

    def __init__(self, events: Events, targets: Array, seed: int, sources: int = 0, cut: int = 0) -> None:
        self.before = events.before(int(events.time[cut or targets[0]]))
        targets = targets[events.src[targets] != events.dst[targets]]  # A source is never offered itself.
        returning = distinct(self.before.src[is_among(self.before.src, events.src[targets])])
        count = sources or min(max(len(events) // EVENTS_A_SOURCE, FEWEST_SOURCES), MOST_SOURCES)
        self.sources = np.random.default_rng(seed).permutation(returning)[:count]
        earlier = BySource(events, np.flatnonzero(is_among(self.before.src, self.sources)))
        later = BySource(events, targets)
        self.past = [earlier.destinations(source, 0, len(events)) for source in self.sources]
        self.own_events = [earlier.positions_of(source, 0, len(events)) for source in self.sources]
        self.truth = Truth(self.past, [later.destinations(source, 0, len(events)) for source in self.sources])

    def scored(self, state: GraphState, read: Callable[[View], Tensor] | None = None) -> tuple[Array, Array]:
        """Each source's candidates, padded with key 0, and their logits. The state must be at the cut."""
        trending, time = Trending.after(self.before), state.newest + state.description.clock.step
        negative = negative_events(self.before, state.description.kinds.targets)
        scopes = (Scope(turned_down(self.before.dst[own], negative[own])) for own in self.own_events)
        shortlists = [
            state.shortlist(Walk(source), unless_hub(past), state.search(trending, scope)).keys
            for source, past, scope in zip(self.sources, self.past, scopes, strict=True)
        ]
        candidates = np.zeros((len(shortlists), max(1, *map(len, shortlists))), np.int64)
        for row, keys in zip(candidates, shortlists, strict=True):
            offered = keys[state.can_be_offered(keys, time)]
            row[: len(offered)] = offered
        times = np.full(len(candidates), time)
        return candidates, state.backtest(NO_EVENTS, np.column_stack([self.sources, candidates]), times, read)

    def grade(self, candidates: Array, logits: Array) -> ListFigures:
        ranked = np.take_along_axis(candidates, np.argsort(-logits, axis=1, kind="stable"), axis=1)
        return self.truth.grade([row[row != 0] for row in ranked])

    def figures(self, state: GraphState) -> ListFigures:
        return self.grade(*self.scored(state)) if len(self.sources) else self.truth.grade([])

    def report(self, state: GraphState) -> dict[str, Any] | None:
        """None if no source has events on both sides of the cut."""
        if not len(self.sources):
            return None
        catalogue = len(distinct(self.before.dst))
        liked = self.before[~negative_events(self.before, state.description.kinds.targets)]

        def summary(ranked: Sequence[Array]) -> dict[str, Any]:
            return self.truth.grade(ranked).summary(catalogue)

        rivals = {name: summary(ranked) for name, ranked in rival_lists(liked, self.sources, self.past).items()}
        return {"k": TOP, **self.figures(state).summary(catalogue), "rivals": rivals}
