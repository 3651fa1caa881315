"""The one training loop."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn

from model.errors import TrainingError
from model.precision import low_precision
from model.predictor import Predictor

WARM_UP = 0.1
REPORT_EVERY = 0.25  # seconds; reading the loss waits for the GPU, so it is not done every step


@dataclass(frozen=True)
class Progress:
    stage: str
    epoch: int = 0
    epochs: int = 0
    done: float = 0  # share of the stage
    loss: float | None = None
    seconds_left: float | None = None  # in the stage


Watch = Callable[[Progress], None]  # it may raise, to cancel training


class Objective(Protocol):
    stage: str
    size: int  # examples in an epoch

    def start_epoch(self) -> None:
        """Prepare state, under frozen weights."""

    def losses(self, random: np.random.Generator) -> Iterator[tuple[Tensor, int]]:
        """Each step's loss, and its number of examples."""

    def validate(self) -> float | None:
        """Higher is better. None keeps the last epoch."""


@dataclass
class Fitted:
    losses: list[float] = field(default_factory=list)
    validation: list[float | None] = field(default_factory=list)
    examples: int = 0
    seconds: float = 0  # in optimiser steps

    @property
    def rate(self) -> float:
        return self.examples / self.seconds if self.seconds else 0.0


def one_cycle(done: float) -> float:
    return 0.04 + 0.96 * done / WARM_UP if done < WARM_UP else max(0.01, (1 - done) / (1 - WARM_UP))


def fit(
    predictor: Predictor, objective: Objective, parameters: Iterable[nn.Parameter], epochs: int, rate: float, watch: Watch,
    *, may_keep_start: bool = False
) -> Fitted:
    """Train `parameters`, and leave the model with its best epoch's weights."""
    config, trained = predictor.config, list(parameters)
    optimiser = torch.optim.AdamW(trained, rate, betas=(0.9, 0.98), weight_decay=config.weight_decay, fused=True)
    fitted, best, best_score, stale = Fitted(), None, -math.inf, 0
    if may_keep_start and (score := objective.validate()) is not None:
        best, best_score, stale = _weights(predictor), score, -1
    began = reported = time.perf_counter()
    for epoch in range(epochs):
        predictor.eval()
        objective.start_epoch()
        predictor.train()
        random = np.random.default_rng([config.seed, epoch, *objective.stage.encode()])
        torch.manual_seed(random.integers(2**31))
        losses, total, seen = objective.losses(random), torch.zeros((), device=predictor.nodes.device), 0
        started = time.perf_counter()
        while True:
            with low_precision(total.device):
                step = next(losses, None)
            if step is None:
                break
            loss, examples = step
            seen += examples
            done = (epoch + seen / objective.size) / epochs
            optimiser.param_groups[0]["lr"] = rate * one_cycle(done - examples / objective.size / epochs / 2)
            loss.backward()  # type: ignore[no-untyped-call]
            nn.utils.clip_grad_norm_(trained, 1.0, foreach=True)
            optimiser.step()
            optimiser.zero_grad()
            total += loss.detach() * examples
            if (now := time.perf_counter()) > reported + REPORT_EVERY:
                reported, left = now, (now - began) * (1 - done) / done
                watch(Progress(objective.stage, epoch + 1, epochs, done, _finite(total / seen, objective), left))
        fitted.losses.append(_finite(total / max(seen, 1), objective))
        fitted.examples += seen
        fitted.seconds += time.perf_counter() - started
        watch(Progress(objective.stage, epoch + 1, epochs, (epoch + 1) / epochs, fitted.losses[-1]))

        predictor.eval()
        score = objective.validate()
        fitted.validation.append(score)
        if score is not None and score > best_score:
            best, best_score, stale = _weights(predictor), score, 0
        elif score is not None and (stale := stale + 1) >= config.patience:
            break
    if best is not None:
        predictor.load_state_dict(best)
    return fitted


def _weights(predictor: Predictor) -> dict[str, Tensor]:
    return {name: part.clone() for name, part in predictor.state_dict().items()}


def _finite(loss: Tensor, objective: Objective) -> float:
    if not math.isfinite(value := float(loss)):
        raise TrainingError(f"the loss became {value} in {objective.stage}: lower learning_rate and finetune_rate")
    return value
