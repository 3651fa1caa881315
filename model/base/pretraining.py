"""Makes the base weights, by CPDG pre-training over many logs at once, and then one ranker for them all."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from model.backbone.memory import Memory
from model.clock import Clock
from model.config import Config
from model.events import NOTHING, Array, Events
from model.predictor import Predictor
from model.pretrain.contrasts import Pooled
from model.state.view import View
from model.training.callbacks import Progress, TrainingCallback
from model.training.links import Pretraining, link_loss
from model.training.log_profile import PROFILE_SIZE, profile_of
from model.training.ranking import SCORE_WEIGHT, fit_ranker
from model.training.ranking_lists import ListMaker, RankingLists
from model.training.start import new_predictor, sample_view
from model.training.streaming import Batch, one_step_ahead
from model.training.trainer import Objective, Step, Trainer

LOGS_AT_ONCE = 24  # whose memory is held
LOGS_A_STEP = 3
PROFILE_NOISE = 0.16
SCALING_LOGS, SCALING_QUERIES = 60, 300


@dataclass(frozen=True)
class Recipe:
    logs: int = 400
    queries: int = 2000  # from one log, at most
    queries_a_step: int = 100  # from each of its logs
    negatives: int = 12
    rate: float = 4e-3
    ranking_logs: int = 240
    lists: int = 500  # from one log, at most
    ranking_epochs: int = 3
    trust: float = 0.75
    seed: int = 0

    @property
    def config(self) -> Config:
        return Config.of(negatives=self.negatives, batch_size=self.queries_a_step, seed=self.seed, device="cpu")


def profiled(memory: Memory, profile: Tensor) -> Memory:
    """The very same weights, but every node gets the vector that they give for this profile of a log."""
    twin = copy.copy(memory)
    vars(twin)["vector"] = lambda known: (profile @ memory.vectors).expand(len(known), -1)
    return twin


def on_log(shared: Predictor, events: Events, profile: Tensor) -> Predictor:
    """A model with this log's clock, whose weights are the shared model's very own."""
    predictor = Predictor(shared.description, NOTHING, NOTHING, 0, shared.contents.encoder)
    predictor.describe(clock=Clock.fit(events))
    predictor.memory, predictor.links, predictor.ranker = profiled(shared.memory, profile), shared.links, shared.ranker
    return predictor


def rough_profile(log: Events, random: np.random.Generator) -> Tensor:
    """That of some earlier moment, with noise, so that the model cannot tell its logs apart by their last digits."""
    profile = profile_of(log[: int(len(log) * random.uniform(0.6, 1))])
    profile[1:] += random.normal(0, PROFILE_NOISE, len(profile) - 1)
    return torch.from_numpy(profile)


class SoftmaxPretraining(Pretraining):
    """Eq. 17 with a softmax over each event's candidates, which carries over to other logs better than Eq. 16 alone."""

    @staticmethod
    def link_loss(logits: Tensor) -> Tensor:
        return -F.log_softmax(logits.float(), dim=1)[:, 0].mean() + SCORE_WEIGHT * link_loss(logits)


Drawn = list[tuple[SoftmaxPretraining, Batch[Pooled]]]


class ManyLogs(Objective[Drawn]):
    """One pass over all the logs. Some are open at a time, and each step takes a batch from a few of those."""

    stage = "pre-training"

    def __init__(self, shared: Predictor, logs: Sequence[Events], queries: int) -> None:
        self.shared, self.logs, self.queries, self.carried = shared, logs, queries, {}
        self.size = sum(min(len(log), queries) for log in logs)

    def _batches(self, log: Events, memory: Memory, random: np.random.Generator) -> Iterator[Step[Drawn]]:
        targets, profile = _later_sample(len(log), self.queries, random), rough_profile(log, random)
        objective = SoftmaxPretraining(on_log(self.shared, log, profile), log, targets)
        for batch, examples in objective.batches(profiled(memory, profile), random):
            yield Step([(objective, batch)], examples)

    def steps(self, random: np.random.Generator) -> Iterator[Step[Drawn]]:
        return one_step_ahead(self.shared.memory, lambda lagging: self._mixed(lagging, random))

    def _mixed(self, memory: Memory, random: np.random.Generator) -> Iterator[Step[Drawn]]:
        waiting = [self._batches(log, memory, random) for log in self.logs]
        while waiting:
            chosen = [waiting[at] for at in random.permutation(min(len(waiting), LOGS_AT_ONCE))[:LOGS_A_STEP]]
            taken = [next(batches, None) for batches in chosen]
            for batches, step in zip(chosen, taken, strict=True):
                if step is None:
                    waiting.remove(batches)
            if steps := [step for step in taken if step]:
                yield Step([each for step in steps for each in step.batch], sum(step.examples for step in steps))

    def loss(self, batch: Drawn) -> Tensor:
        return torch.stack([objective.loss(own) for objective, own in batch]).mean()


def _later_sample(events: int, count: int, random: np.random.Generator) -> Array:
    """Sorted positions from the first on, with more from late in the log, where its clock is as in service."""
    priorities = np.linspace(0.2, 1, events) ** 2 / random.exponential(size=events)
    return np.union1d(np.argsort(-priorities)[: count - 1], [0])


def pretrain(logs: Sequence[Events], recipe: Recipe, callback: TrainingCallback) -> Predictor:
    """A model that knows no node. Its inputs are scaled by what all the logs show together."""
    template = new_predictor(recipe.config, logs[0])
    shared = Predictor(template.description, NOTHING, NOTHING, PROFILE_SIZE - 1, template.contents.encoder).eval()
    sample = View.join(
        [
            sample_view(on_log(shared, log, torch.zeros(PROFILE_SIZE)), log, SCALING_QUERIES)
            for log in logs[:SCALING_LOGS]
        ]
    )
    shared.links.standardise_by(sample)
    Trainer(shared, ManyLogs(shared, logs, recipe.queries), shared.parameters(), 1, recipe.rate, callback).fit()
    return shared


def ranking_lists(shared: Predictor, logs: Sequence[Events], most: int, callback: TrainingCallback) -> RankingLists:
    """Lists from the later half of each log."""
    parts, random = [], np.random.default_rng(shared.config.trainer.seed)
    for done, log in enumerate(logs):
        callback.on_progress(Progress("making lists", done=done / len(logs)))
        later = np.flatnonzero(log.time > log.time[len(log) // 2])
        if len(later):
            predictor = on_log(shared, log, rough_profile(log, random)).eval()
            maker = ListMaker(predictor, log, later, np.unique(log.dst), min(most, len(later) // 2))
            parts.append(maker.make(TrainingCallback()))
    return RankingLists(*map(torch.cat, zip(*parts, strict=True)))


def make_base(logs: Sequence[Events], recipe: Recipe, callback: TrainingCallback) -> Predictor:
    shared = pretrain(logs, recipe, callback)
    lists = ranking_lists(shared, logs[-recipe.ranking_logs :], recipe.lists, callback)
    fit_ranker(shared, lists, recipe.ranking_epochs, callback).trust.fill_(recipe.trust)
    return shared
