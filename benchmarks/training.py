"""Times training beside the peer. It needs only model/ and PyTorch Geometric."""

import time

import numpy as np
import torch

from benchmarks.peer import PygTgn
from model.config import Config
from model.evaluation.links import LinkEvaluator
from model.events import Events
from model.inference import GraphState
from model.pretrain.checkpoints import checkpoints_along
from model.training.callbacks import TrainingCallback
from model.training.links import FineTuning, Pretraining
from model.training.start import new_predictor
from model.training.trainer import Trainer

PEER_EPOCHS = 15
PEER_SAMPLE = 30_000


def peer_rate(events: Events, device: str = "cpu") -> float:
    peer, count = PygTgn(events, device), min(len(events), PEER_SAMPLE)
    peer.epoch(2000)
    return count / peer.epoch(count)


def our_rates(events: Events, **settings: object) -> tuple[float, float]:
    """Events a second in the steps of pre-training on the first 60%, and of fine-tuning on the rest."""
    predictor, cut = new_predictor(Config.of(**settings), events), int(0.6 * len(events))
    weights = list(predictor.parameters())
    Trainer(
        predictor, Pretraining(predictor, events, np.arange(2000)), weights, 1, 1e-3, TrainingCallback()
    ).fit()  # loads code
    pretraining = Trainer(
        predictor, Pretraining(predictor, events, np.arange(cut)), weights, 1, 1e-3, TrainingCallback()
    ).fit()
    objective = FineTuning(
        predictor, events, np.arange(cut, len(events)), checkpoints_along(predictor, events[:cut]), None
    )
    objective.validate = lambda: None
    return pretraining.rate, Trainer(
        predictor, objective, weights, predictor.config.finetune.finetune_epochs, 1e-3, TrainingCallback()
    ).fit().rate


def race(events: Events) -> tuple[float, float, float, float]:
    """The peer's best validation AP and its training time to it; then ours to pass that AP, and the AP reached.

    Both learn from the first 70% and are validated on the next 15%. Ours is one pass over the newest 1/64 of that
    part, then 1/32 and so on, each from nothing, and its time counts preparation and warming memory.
    """
    cut, end = int(0.7 * len(events)), int(0.85 * len(events))
    peer, spent, results = PygTgn(events), 0.0, []
    for _ in range(PEER_EPOCHS):
        spent += peer.epoch(cut)
        results.append((peer.average_precision(cut, end), spent))
    goal, peer_seconds = max(results)

    config, seen = Config.of(), events[:cut]
    exam = LinkEvaluator(events, np.arange(cut, end), config)
    exam.false[:, 1] = np.random.default_rng(0).choice(exam.pool, end - cut)  # as the peer's, they may be the true one
    for share, epochs in [*((2.0**-n, 1) for n in range(6, -1, -1)), (1, 2), (1, 4)]:
        began = time.perf_counter()
        predictor = new_predictor(config, seen)
        objective = Pretraining(predictor, seen, np.arange(int(cut * (1 - share)), cut))
        Trainer(
            predictor, objective, predictor.parameters(), epochs, config.pretrain.learning_rate, TrainingCallback()
        ).fit()
        seconds = time.perf_counter() - began
        with torch.no_grad():
            if (reached := exam.average_precision(exam.logits(exam.move_to_cut(GraphState(predictor))))) >= goal:
                break
    return goal, peer_seconds, seconds, reached
