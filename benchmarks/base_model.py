"""Tests the base model on logs that it never learned from. docs/base-model.md states the protocol."""

import functools
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from benchmarks.streams import real
from model.config import PRESETS, Config
from model.evaluation.metrics import ranks
from model.evaluation.negatives import distinct_others, pair_codes
from model.evaluation.rules import rule_scores
from model.events import Array, Dataset, Events
from model.index import KeyIndex
from model.inference import GraphState
from model.predictor import Predictor
from model.training.base import base_version
from model.training.pipeline import train

CHOSEN_ON = ("wikipedia", "uci", "amazon_beauty")
OTHERS = (
    *("mooc", "enron", "bitcoin_otc", "amazon_sports", "gowalla_nyc", "mathoverflow"),
    *("retailrocket", "taobao_buyers", "completejourney", "cards"),
)
RANKED_EVENTS, NEGATIVES = 3000, 200
FIRST_EVENTS = 2000

read = functools.lru_cache(2)(real)


@dataclass(frozen=True)
class RankingExam:
    """A model gets the events before the cut. Some later ones are ranked, each with all that came before it."""

    events: Events
    cut: int
    targets: Array
    candidates: Array  # [targets, 1 + negatives] with the true destination first

    @classmethod
    def between(cls, events: Events, start: int, end: int) -> Self:
        cut, random = int(np.searchsorted(events.time, events.time[start], "right")), np.random.default_rng(0)
        events = Events(events.src, events.dst, events.time)[: max(end, cut + end - start)]
        targets = np.sort(cut + random.permutation(len(events) - cut)[:RANKED_EVENTS])
        others = distinct_others(np.unique(events.dst), events.dst[targets], NEGATIVES, random)
        return cls(events, cut, targets, np.column_stack([events.dst[targets], others]))

    @classmethod
    def of(cls, events: Events, *, validation: bool = False, small: bool = False) -> Self:
        """A whole log is tested on its last tenth, and a small one on as many events again as it has."""
        if small:
            events = events[len(events) // 2 :] if validation else events
            return cls.between(events, FIRST_EVENTS, 2 * FIRST_EVENTS)
        tenth = len(events) // 10
        return cls.between(events, (9 - validation) * tenth, (10 - validation) * tenth)

    @property
    def before(self) -> Events:
        return self.events[: self.cut]

    def mrr(self, predictor: Predictor) -> float:
        nodes = np.column_stack([self.events.src[self.targets], self.candidates])
        logits = GraphState(predictor).backtest(self.events, nodes, self.events.time[self.targets])
        return float(np.mean(1 / ranks(logits)))

    def rules(self) -> dict[str, float]:
        index, width = KeyIndex(), self.candidates.shape[1]
        ends, times = index.add(self.events.ends), self.events.time
        pairs = np.column_stack([ends[self.targets, 0].repeat(width), index.find(self.candidates.ravel())])
        asked = times[self.targets].repeat(width)
        scores = rule_scores(ends, times, pairs, asked)
        scores["frequent"] = _meetings_before(ends, pairs, np.searchsorted(times, asked))
        trend = scores["popularity"]
        scores["frequent_then_popularity"] = scores["frequent"] + trend / (1 + trend)
        return {name: float(np.mean(1 / ranks(score.reshape(-1, width)))) for name, score in scores.items()}


def _meetings_before(ends: Array, pairs: Array, after: Array) -> Array:
    """How often each pair has met among the first `after` events."""
    index = KeyIndex()
    met = np.sort(index.add(pair_codes(ends)) << 32 | np.arange(len(ends)))
    first = index.find(pair_codes(pairs)) << 32
    return np.searchsorted(met, first | after) - np.searchsorted(met, first)


def trained_mrr(
    data: Path, seed: int, name: str, small: bool, validation: bool = False, **settings: Any
) -> dict[str, float]:
    """Train as for serving on the events before the cut, with no features, kinds or classifier."""
    exam = RankingExam.of(read(data, name).events, validation=validation, small=small)
    began = time.perf_counter()
    trained = train(Dataset(exam.before), Config.of(seed=seed, **settings))
    return {"seconds": time.perf_counter() - began, "mrr": exam.mrr(trained.predictor)}


def base_mrr(data: Path, seed: int, name: str, small: bool) -> dict[str, float]:
    """Fit the base model as the server does, which includes making its memory."""
    exam = RankingExam.of(read(data, name).events, small=small)
    began = time.perf_counter()
    fitted = base_version(Dataset(exam.before), Config.of(**PRESETS["base"]))
    return {"seconds": time.perf_counter() - began, "mrr": exam.mrr(fitted.predictor)}


def rules_mrr(data: Path, seed: int, name: str, small: bool) -> dict[str, float]:
    return RankingExam.of(read(data, name).events, small=small).rules()
