"""The one training loop."""

import functools
import math
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from model.errors import TrainingError
from model.precision import low_precision
from model.predictor import Predictor
from model.training.callbacks import Progress, TrainingCallback
from model.training.graphs import Graphed
from model.training.ranks import agreed, over_ranks, rank_count
from model.training.resuming import SavedEpoch, TrainingLog

WARM_UP = 0.1
REPORT_EVERY = 0.25  # seconds; reading the loss waits for the GPU, so it is not done at every step


class Step[Batch](NamedTuple):
    batch: Batch
    examples: int  # that all ranks together take for it


class Objective[Batch]:
    """What a Trainer minimises."""

    stage: str
    size: int  # examples in an epoch
    carried: dict[str, Tensor]  # what it gathers over the epochs, which a resumed run needs back
    slack = 0.0  # A later epoch is kept if its score falls short of the best by less than this share of it.

    def start_epoch(self, epoch: int) -> None:
        """Prepare any state, under frozen weights."""

    def steps(self, random: np.random.Generator) -> Iterator[Step[Batch]]:
        """Yield the batches of one epoch."""
        raise NotImplementedError

    def loss(self, batch: Batch) -> Tensor:
        """A GPU replays this as a graph, so all that differs between steps must be a tensor in the batch."""
        raise NotImplementedError

    def end_epoch(self) -> None:
        """Take note of the state that the epoch has left."""

    def validate(self) -> float | None:
        """A score, where higher is better. With None, the last epoch is kept."""
        return None


def one_cycle(done: float) -> float:
    """The share of the peak learning rate, when this share of training is done."""
    return 0.04 + 0.96 * done / WARM_UP if done < WARM_UP else max(0.01, (1 - done) / (1 - WARM_UP))


class Trainer:
    """Trains `parameters` on an objective, and leaves the model with its best epoch's weights."""

    def __init__(
        self,
        predictor: Predictor,
        objective: Objective[Any],
        parameters: Iterable[nn.Parameter],
        epochs: int,
        rate: float,
        callback: TrainingCallback,
    ) -> None:
        self.predictor, self.objective, self.parameters = predictor, objective, list(parameters)
        self.epochs, self.rate, self.callback, self.config = epochs, rate, callback, predictor.config.trainer
        self.is_graphed = self.config.cuda_graphs and predictor.device.type == "cuda" and rank_count() == 1
        self.optimiser = torch.optim.AdamW(
            self.parameters,
            torch.full((), rate, device=predictor.device),
            betas=(0.9, 0.98),
            weight_decay=self.config.weight_decay,
            capturable=self.is_graphed,
            fused=True,
        )
        self.log = TrainingLog()
        self.best: dict[str, Tensor] = {}

    def fit(self, *, may_keep_start: bool = False) -> TrainingLog:
        """With `may_keep_start`, the starting weights are validated too, and stay if no epoch beats them."""
        if saved := agreed(self.callback.load_epoch(self.objective.stage)):
            self._resume(SavedEpoch.load(saved, self.predictor.device))
        elif may_keep_start:
            self._validate()
        self.began, self.first_epoch = time.perf_counter(), len(self.log.losses)
        optimise = functools.partial(self._optimise, over_ranks(self.objective.loss, self.parameters))
        take_step = Graphed(optimise) if self.is_graphed else optimise
        for epoch in range(self.first_epoch, self.epochs):
            if self.log.epochs_since_best >= self.config.patience:
                break
            self._train_epoch(epoch, take_step)
            self.objective.end_epoch()
            self._validate()
            self.callback.save_epoch(self.objective.stage, self._serialise)
        if self.best:
            self.predictor.load_state_dict(self.best)
        self.predictor.eval()
        return self.log

    def _train_epoch(self, epoch: int, take_step: Callable[[Any], Tensor]) -> None:
        predictor, objective = self.predictor, self.objective
        predictor.eval()
        objective.start_epoch(epoch)
        predictor.train()
        random = np.random.default_rng([self.config.seed, epoch, *objective.stage.encode()])
        torch.manual_seed(random.integers(2**31))
        total, seen = torch.zeros((), device=predictor.device), 0
        started = reported = time.perf_counter()
        for batch, examples in objective.steps(random):
            done = (epoch + (seen + examples / 2) / objective.size) / self.epochs
            self.optimiser.param_groups[0]["lr"].fill_(self.rate * one_cycle(done))
            total.add_(take_step(batch), alpha=examples)
            if epoch == self.first_epoch and not seen:  # Setting up would swamp the estimate of the time left.
                self.began = reported = time.perf_counter()
            seen += examples
            if time.perf_counter() > reported + REPORT_EVERY:
                self._report(epoch, seen / objective.size, total / seen)
                reported = time.perf_counter()
        self.log.losses.append(self._report(epoch, 1, total / max(seen, 1)))
        self.log.examples += seen
        self.log.seconds += time.perf_counter() - started

    def _optimise(self, loss_of: Callable[[Any], Tensor], batch: Any) -> Tensor:
        with low_precision(self.predictor.device):
            loss = loss_of(batch)
        loss.backward()
        nn.utils.clip_grad_norm_(self.parameters, 1.0, foreach=True)
        self.optimiser.step()
        self.optimiser.zero_grad()
        return loss.detach()

    def _report(self, epoch: int, share: float, mean_loss: Tensor) -> float:
        stage, loss, epochs_done = self.objective.stage, float(mean_loss), epoch + share
        if not math.isfinite(loss):
            raise TrainingError(f"the loss became {loss} in {stage}: lower learning_rate and finetune_rate")
        seconds_an_epoch = (time.perf_counter() - self.began) / (epochs_done - self.first_epoch)
        seconds_left = seconds_an_epoch * (self.epochs - epochs_done)
        self.callback.on_progress(
            Progress(stage, epoch + 1, self.epochs, epochs_done / self.epochs, loss, seconds_left)
        )
        return loss

    def _validate(self) -> None:
        self.predictor.eval()
        score = agreed(self.objective.validate())
        if score is None:
            return
        best = self.log.best_score
        if best is None or score > best - self.objective.slack * abs(best):
            self.best = {name: part.clone() for name, part in self.predictor.state_dict().items()}
        if best is None or score > best:
            self.log.best_score, self.log.epochs_since_best = score, 0
        else:
            self.log.epochs_since_best += 1

    def _serialise(self) -> bytes:
        moments = self.optimiser.state_dict()["state"]
        return SavedEpoch(self.log, self.predictor.state_dict(), self.best, self.objective.carried, moments).dump()

    def _resume(self, saved: SavedEpoch) -> None:
        self.log, self.best, self.objective.carried = saved.log, saved.best, saved.carried
        self.predictor.load_state_dict(saved.weights)
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": saved.moments})
