"""Trains the ranker over frozen memory."""

import math
from collections.abc import Iterator

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from model.events import Array, Events
from model.predictor import Predictor
from model.tasks.ranker import Ranker
from model.training.callbacks import TrainingCallback
from model.training.older import OlderEvents
from model.training.ranking_lists import LEFT_OUT, RANDOM, ListMaker, RankingLists
from model.training.ranks import my_share
from model.training.taste import fit_taste
from model.training.trainer import Objective, Step, Trainer
from model.uploads import upload

EVENTS_A_LIST, FEWEST_LISTS, MOST_LISTS = 10, 600, 24_000
EPOCHS, RATE, LISTS_A_STEP = 2, 4e-3, 32
LATER_RATE = 1.5e-3  # for a ranker that has learned from other logs already
FEWEST_STEPS, MOST_EPOCHS = 300, 6  # A small log gets more epochs, and one with attributes one more.
SCORE_WEIGHT = 0.2  # of the loss that keeps a score's meaning, beside the two that order lists
SCALING_LISTS = 2000


def softmax_loss(logits: Tensor, is_positive: Tensor) -> Tensor:
    """The cross-entropy of each list's positives. A list weighs as the square root of their number."""
    weights = is_positive / is_positive.sum(1, keepdim=True).clamp(min=1).sqrt()
    return -(logits.log_softmax(1) * weights).sum() / weights.sum().clamp(min=1)


def ranking_loss(logits: Tensor, lists: RankingLists) -> Tensor:
    """Order the whole shortlist, order its unmet part alone, and tell true links from random ones.

    Without the second, repeats would swamp discovery. A softmax leaves each list's level free, and the third fixes
    that where /score has it.
    """
    weighted, is_listed = logits + lists.log_weight, lists.is_positive & (lists.log_weight > LEFT_OUT)
    among_unmet = softmax_loss(weighted.masked_fill(lists.is_met, 2 * LEFT_OUT), is_listed & ~lists.is_met)
    true = (F.softplus(-logits) * lists.is_positive).sum(1) / lists.is_positive.sum(1)
    against_random = ((true + F.softplus(logits[:, -RANDOM:]).mean(1)) * lists.sets_level).mean()
    return softmax_loss(weighted, is_listed) + among_unmet + SCORE_WEIGHT * against_random


class Ranking(Objective[RankingLists]):
    stage = "ranking"

    def __init__(self, ranker: Ranker, lists: RankingLists) -> None:
        self.ranker, self.lists, self.size, self.carried = ranker, lists, len(lists.inputs), {}

    def steps(self, random: np.random.Generator) -> Iterator[Step[RankingLists]]:
        device = self.ranker.trust.device
        lists = RankingLists(*(part.to(device) for part in self.lists))
        for batch in upload(random.permutation(self.size), device).split(LISTS_A_STEP):
            mine = batch[my_share(slice(0, len(batch)))]
            yield Step(RankingLists(*(part[mine] for part in lists)), len(batch))

    def loss(self, batch: RankingLists) -> Tensor:
        return ranking_loss(self.ranker(batch.inputs.float()).float(), batch)


def fit_ranker(predictor: Predictor, lists: RankingLists, epochs: int, callback: TrainingCallback) -> Ranker:
    ranker = predictor.ranker
    assert ranker
    ranker.scale_new_inputs(lists.inputs[:: 1 + len(lists.inputs) // SCALING_LISTS].to(predictor.device).float())
    rate = LATER_RATE if ranker.trust else RATE
    Trainer(predictor, Ranking(ranker, lists), ranker.parameters(), epochs, rate, callback).fit()
    return ranker


def train_ranker(
    predictor: Predictor, events: Events, targets: Array, pool: Array, older: OlderEvents, callback: TrainingCallback
) -> None:
    """Learn from the `targets` among the events, and leave the model with taste fitted to all but the `older`."""
    targets = targets[events.time[targets] > events.time[0]]  # Taste needs earlier events to be fitted to.
    if not predictor.ranker or not len(targets):
        return
    usual_count = min(len(events) // EVENTS_A_LIST, MOST_LISTS)
    count = max(round(usual_count * predictor.config.finetune.example_share), FEWEST_LISTS)
    lists = ListMaker(predictor, events, targets, pool, count, older).make(callback)
    usual = EPOCHS + bool(predictor.description.attributes)
    epochs = max(usual, min(math.ceil(FEWEST_STEPS * LISTS_A_STEP / len(lists.inputs)), MOST_EPOCHS))
    fit_ranker(predictor, lists, epochs, callback)
    del lists

    predictor.taste = fit_taste(events[len(older) :], predictor.description.kinds, predictor.contents)
