"""Scores a model on held-back events, always by an exact replay under frozen weights."""

from typing import Any

import numpy as np
import torch

from model.config import Config
from model.evaluation.comparison import compare
from model.evaluation.metrics import link_metrics, ranking_metrics, ranks
from model.evaluation.negatives import DYGLIB_BATCH, distinct_others, other_destinations, own_past_partners, past_pairs
from model.evaluation.rules import rule_scores
from model.evaluation.splits import in_field
from model.events import Array, Events
from model.predictor import Predictor
from model.state.index import KeyIndex
from model.state.replay import apply, replay
from model.state.stream import Stream
from model.state.table import Table

MOST_RANKED_PAIRS = 6_000_000


@torch.no_grad()
def link_logits(predictor: Predictor, table: Table, events: Stream, nodes: Array, times: Array) -> Array:
    """Apply the events, and score rows [source, candidates...] at their times, which may be in any order."""
    order = np.argsort(times, kind="stable")
    views = replay(predictor, table, events, events.before(nodes[order], times[order]))
    logits = np.empty((len(nodes), nodes.shape[1] - 1), np.float32)
    logits[order] = torch.cat([predictor.link(view) for view in views]).cpu().numpy()
    return logits


class LinkExam:
    """The `targets` among `events`, each against false links that are the same for every model."""

    def __init__(self, events: Events, targets: Array, config: Config) -> None:
        self.events, self.targets, self.config = events, targets, config
        self.ends = KeyIndex().add(events.ends)  # as a new table numbers them
        self.true, self.times = self.ends[targets], events.time[targets]
        self.pool = np.unique(self.ends[in_field(events, config.finetune_field), 1])
        self.dyglib = config.protocol == "dyglib"
        self.batch = DYGLIB_BATCH if self.dyglib else None
        self.random = np.random.default_rng([config.seed, len(targets)])
        self.false = self._random_pairs(self.true, self.pool)

    def _random_pairs(self, true: Array, pool: Array) -> Array:
        if self.dyglib or len(pool) < 2:
            return np.column_stack([true[:, 0], self.random.choice(pool, len(true))])
        return np.column_stack([true[:, 0], other_destinations(pool, true[:, 1], 1, self.random)])

    def _logits(self, predictor: Predictor) -> Array:
        """[targets, 2]: the true link, then the false one."""
        table = predictor.table()
        stream = predictor.stream(table, self.events[: self.targets[-1] + 1])
        nodes = np.column_stack([self.true, self.false[:, 1]])
        return link_logits(predictor, table, stream, np.where(nodes <= len(table), nodes, 0), self.times)

    def average_precision(self, predictor: Predictor) -> float:
        true, false = self._logits(predictor).T
        return link_metrics(true, false, self.batch)["ap"]

    def compare(self, new: Predictor, serving: Predictor) -> dict[str, Any] | None:
        truth = np.tile([True, False], len(self.targets))
        return compare("ap", truth, self._logits(new).ravel(), self._logits(serving).ravel())

    def report(self, predictor: Predictor, trained_on: Events) -> tuple[dict[str, Any], Table]:
        """Every link metric; and the state after all the events."""
        table = predictor.table()
        stream = predictor.stream(table, self.events)
        start = int(np.searchsorted(stream.time, self.times[0]))
        apply(predictor, table, stream.cut(slice(start)))
        rest = stream.cut(slice(start, None))
        ranking = self._ranking(predictor, table.copy(), rest) if self.config.rank_against else {}

        every = np.arange(len(self.targets))
        new = np.flatnonzero(~np.isin(self.events[self.targets].ends, trained_on.ends).all(axis=1))
        new_pool = np.unique(self.true[new, 1]) if self.dyglib else self.pool
        tests = {
            "random": (every, self.false),
            "new_nodes": (new, self._random_pairs(self.true[new], new_pool)),
            "past_partners": self._past_partners(),
        }
        pairs = np.concatenate([self.true, *(false for _, false in tests.values())])
        times = np.concatenate([self.times, *(self.times[which] for which, _ in tests.values())])

        def graded(scores: Array) -> dict[str, Any]:
            true, *falses = np.split(scores, np.cumsum([len(every), len(every), len(new)]))
            results: dict[str, Any] = {
                name: {**link_metrics(true[which], false, self.batch), "events": len(which)}
                for (name, (which, _)), false in zip(tests.items(), falses, strict=True)
                if len(which)
            }
            return {**results.pop("random"), **results}

        scores = link_logits(predictor, table, rest, pairs, times)[:, 0]
        rules = {name: graded(rule) for name, rule in rule_scores(self.ends, stream.time, pairs, times).items()}
        return {**graded(scores), **ranking, "rules": rules}, table

    def _past_partners(self) -> tuple[Array, Array]:
        if self.dyglib:
            return np.arange(len(self.targets)), past_pairs(self.ends, self.events.time, self.targets, self.random)
        partners, found = own_past_partners(self.ends, self.events.time, self.targets, self.random)
        return np.flatnonzero(found), np.column_stack([self.true[:, 0], partners])[found]

    def _ranking(self, predictor: Predictor, table: Table, events: Stream) -> dict[str, Any]:
        count = min(self.config.rank_against, len(self.pool) - 1)
        which = slice(None, None, -(-len(self.true) * count // MOST_RANKED_PAIRS))
        true = self.true[which]
        nodes = np.hstack(
            [true, distinct_others(self.pool, true[:, 1], count, np.random.default_rng(self.config.seed))]
        )
        rank = ranks(link_logits(predictor, table, events, nodes, self.times[which]))
        return {**ranking_metrics(rank), "ranked_against": count, "ranked_events": len(true)}
