"""Scores a model on held-back events, always by an exact replay under frozen weights."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from model.config import Config
from model.evaluation.comparison import compare, compare_lists
from model.evaluation.lists import ListEvaluator
from model.evaluation.meetings import meeting_report
from model.evaluation.metrics import link_metrics, ranking_metrics, ranks
from model.evaluation.negatives import DYGLIB_BATCH, distinct_others, other_destinations, own_past_partners, past_pairs
from model.evaluation.rules import rule_scores
from model.evaluation.splits import in_field
from model.events import Array, Dataset, Events
from model.index import KeyIndex, distinct_nodes
from model.inference import GraphState
from model.kinds import target_events
from model.lookup import distinct
from model.predictor import Predictor
from model.state.view import View
from model.weighted import is_among

MOST_RANKED_PAIRS = 6_000_000


class FalseLinks(NamedTuple):
    """One way of drawing negatives: a false pair for each of some targets."""

    targets: Array  # positions among the targets
    pairs: Array


class LinkEvaluator:
    """Tests the `targets` among `events`, each against false links that are the same for every model.

    Only those of the target kinds are tested, if there are any. Nodes are numbered here from 1, and `keys`
    turns those numbers back into keys.
    """

    def __init__(self, events: Events, targets: Array, config: Config) -> None:
        is_wanted = target_events(events[targets], config.data.target_kinds)
        targets = targets[is_wanted] if is_wanted.any() else targets
        self.events, self.targets, self.config = events, targets, config
        index = KeyIndex()
        self.ends, self.keys = index.add(events.ends), index.keys()
        self.lists = ListEvaluator(events, targets, config.trainer.seed)
        self.true, self.times = self.ends[targets], events.time[targets]
        self.pool = distinct(self.ends[in_field(events, config.data.finetune_field), 1])
        self.dyglib = config.data.protocol == "dyglib"
        self.batch = DYGLIB_BATCH if self.dyglib else None
        self.random = np.random.default_rng([config.trainer.seed, len(targets)])
        self.false = self._random_pairs(self.true, self.pool)

    def _random_pairs(self, true: Array, pool: Array) -> Array:
        sources, destinations = true.T
        if self.dyglib or len(pool) < 2:
            return np.column_stack([sources, self.random.choice(pool, len(true))])
        return np.column_stack([sources, other_destinations(pool, destinations, 1, self.random)])

    def move_to_cut(self, state: GraphState) -> GraphState:
        """Bring a state to just before the first target. It is new, or has had the events up to some time."""
        before = self.lists.before
        state.update(Dataset(before[len(before.before(state.newest + 1)) :]))
        return state

    def logits(self, state: GraphState, read: Callable[[View], Tensor] | None = None) -> Array:
        """For each target, the logit of the true link and then of the false one. It moves the state on from the cut."""
        nodes = self.keys[np.column_stack([self.true, self.false[:, 1]])]
        return state.backtest(self.events[len(self.lists.before) : self.targets[-1] + 1], nodes, self.times, read)

    def average_precision(self, logits: Array) -> float:
        true, false = logits.T
        return link_metrics(true, false, self.batch)["ap"]

    def compare(self, new: Predictor, serving: Predictor) -> dict[str, Any]:
        """Both models' lists, and their scores against random destinations."""
        ndcg, logits = [], []
        for predictor in (new, serving):
            state = self.move_to_cut(GraphState(predictor))
            ndcg.append(self.lists.figures(state).ndcg)
            logits.append(self.logits(state).ravel())
        truth = np.tile([True, False], len(self.targets))
        return {"recommend": compare_lists(*ndcg), "link": compare("ap", truth, *logits)}

    def report(self, state: GraphState, trained_on: Events) -> dict[str, Any]:
        """The report's parts on links and on lists. It moves the state on to the end of the events."""
        state, rest = self.move_to_cut(state), self.events[len(self.lists.before) :]
        lists = self.lists.report(state)
        meetings = meeting_report(state, self.lists.before, self.events[self.targets], self.config.trainer.seed)
        ranking = self._ranking(state.copy(), rest) if self.config.data.rank_against else {}

        tests = self._false_links(trained_on)
        pairs = np.concatenate([self.true, *(test.pairs for test in tests.values())])
        times = np.concatenate([self.times, *(self.times[test.targets] for test in tests.values())])
        metrics = self._graded(state.backtest(rest, self.keys[pairs], times)[:, 0], tests)
        rules = rule_scores(self.ends, self.events.time, pairs, times)
        links = metrics | ranking | {"rules": {name: self._graded(rule, tests) for name, rule in rules.items()}}
        return {name: part for name, part in {"link": links, "recommend": lists, "within": meetings}.items() if part}

    def _false_links(self, trained_on: Events) -> dict[str, FalseLinks]:
        every = np.arange(len(self.targets))
        is_known = is_among(self.keys, distinct_nodes(trained_on))[self.true]
        with_new_node = np.flatnonzero(~is_known.all(axis=1))
        new_pool = distinct(self.true[with_new_node, 1]) if self.dyglib else self.pool
        tests = {
            "random": FalseLinks(every, self.false),
            "new_nodes": FalseLinks(with_new_node, self._random_pairs(self.true[with_new_node], new_pool)),
            "past_partners": self._past_partners(),
        }
        return {name: test for name, test in tests.items() if len(test.targets)}

    def _past_partners(self) -> FalseLinks:
        log = (self.ends, self.events.time, self.targets, self.random)
        if self.dyglib:
            return FalseLinks(np.arange(len(self.targets)), past_pairs(*log))
        partners, found = own_past_partners(*log)
        return FalseLinks(np.flatnonzero(found), np.column_stack([self.true[:, 0], partners])[found])

    def _graded(self, scores: Array, tests: dict[str, FalseLinks]) -> dict[str, Any]:
        """`scores` are those of the true links, and then those of each test's false ones."""
        sizes = [len(self.targets), *(len(test.targets) for test in tests.values())]
        true, *falses = np.split(scores, np.cumsum(sizes)[:-1])
        results: dict[str, Any] = {
            name: {**link_metrics(true[test.targets], false, self.batch), "events": len(test.targets)}
            for (name, test), false in zip(tests.items(), falses, strict=True)
        }
        return {**results.pop("random"), **results}

    def _ranking(self, state: GraphState, events: Events) -> dict[str, Any]:
        count = min(self.config.data.rank_against, len(self.pool) - 1)
        sample = slice(None, None, math.ceil(len(self.true) * count / MOST_RANKED_PAIRS))
        true, random = self.true[sample], np.random.default_rng(self.config.trainer.seed)
        nodes = np.hstack([true, distinct_others(self.pool, true[:, 1], count, random)])
        rank = ranks(state.backtest(events, self.keys[nodes], self.times[sample]))
        return {**ranking_metrics(rank), "ranked_against": count, "ranked_events": len(true)}
