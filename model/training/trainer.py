"""The one training loop."""

import math
import time
from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import Tensor, nn

from model.errors import TrainingError
from model.precision import low_precision
from model.predictor import Predictor
from model.training.callbacks import Progress, TrainingCallback
from model.training.ranks import Step, agreed, stepper
from model.training.resuming import SavedEpoch, TrainingLog

WARM_UP = 0.1
REPORT_EVERY = 0.25  # seconds; reading the loss waits for the GPU, so it is not done at every step


class Objective:
    """What a Trainer minimises."""

    stage: str
    size: int  # examples in an epoch
    carried: dict[str, Tensor]  # what it gathers over the epochs, which a resumed run needs back
    slack = 0.0  # A later epoch is kept if its score falls short of the best by less than this share of it.

    def start_epoch(self, epoch: int) -> None:
        """Prepare any state, under frozen weights."""

    def losses(self, random: np.random.Generator) -> Iterator[Step]:
        """Yield the loss of each batch in one epoch."""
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
        objective: Objective,
        parameters: Iterable[nn.Parameter],
        epochs: int,
        rate: float,
        callback: TrainingCallback,
    ) -> None:
        self.predictor, self.objective, self.parameters = predictor, objective, list(parameters)
        self.epochs, self.rate, self.callback, self.config = epochs, rate, callback, predictor.config.trainer
        self.optimiser = torch.optim.AdamW(
            self.parameters, rate, betas=(0.9, 0.98), weight_decay=self.config.weight_decay, fused=True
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
        self.next_step = stepper(self.parameters)
        for epoch in range(self.first_epoch, self.epochs):
            if self.log.epochs_since_best >= self.config.patience:
                break
            self._train_epoch(epoch)
            self.objective.end_epoch()
            self._validate()
            self.callback.save_epoch(self.objective.stage, self._serialise)
        if self.best:
            self.predictor.load_state_dict(self.best)
        del self.next_step
        self.predictor.eval()
        return self.log

    def _train_epoch(self, epoch: int) -> None:
        predictor, objective = self.predictor, self.objective
        predictor.eval()
        objective.start_epoch(epoch)
        predictor.train()
        random = np.random.default_rng([self.config.seed, epoch, *objective.stage.encode()])
        torch.manual_seed(random.integers(2**31))
        losses, total, seen = objective.losses(random), torch.zeros((), device=predictor.device), 0
        started = reported = time.perf_counter()
        while True:
            with low_precision(predictor.device):
                step = self.next_step(losses)  # This runs the forward pass, since `losses` is a generator.
            if step is None:
                break
            self._optimise(step.loss, done=(epoch + (seen + step.examples / 2) / objective.size) / self.epochs)
            total += step.loss.detach() * step.examples
            seen += step.examples
            if time.perf_counter() > reported + REPORT_EVERY:
                self._report(epoch, seen / objective.size, total / seen)
                reported = time.perf_counter()
        self.log.losses.append(self._report(epoch, 1, total / max(seen, 1)))
        self.log.examples += seen
        self.log.seconds += time.perf_counter() - started

    def _optimise(self, loss: Tensor, done: float) -> None:
        self.optimiser.param_groups[0]["lr"] = self.rate * one_cycle(done)
        loss.backward()
        nn.utils.clip_grad_norm_(self.parameters, 1.0, foreach=True)
        self.optimiser.step()
        self.optimiser.zero_grad()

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
