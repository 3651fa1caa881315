"""The one training loop."""

import json
import math
import time
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from model.errors import TrainingError
from model.precision import low_precision
from model.predictor import Predictor
from model.training.ranks import Step, agreed, stepper
from model.training.watch import Progress, Watch

WARM_UP = 0.1
REPORT_EVERY = 0.25  # seconds; reading the loss waits for the GPU, so it is not done every step


class Objective:
    stage: str
    size: int  # examples in an epoch
    carried: dict[str, Tensor]  # what it gathers over epochs, which a resumed run needs back

    def start_epoch(self, epoch: int) -> None:
        """Prepare state, under frozen weights."""

    def losses(self, random: np.random.Generator) -> Iterator[Step]:
        raise NotImplementedError

    def validate(self) -> float | None:
        """Higher is better. None keeps the last epoch."""
        return None


@dataclass
class Fitted:
    losses: list[float] = field(default_factory=list)
    best_score: float | None = None
    stale: int = 0  # epochs since the best
    examples: int = 0
    seconds: float = 0  # in optimiser steps

    @property
    def rate(self) -> float:
        return self.examples / self.seconds if self.seconds else 0.0


def one_cycle(done: float) -> float:
    return 0.04 + 0.96 * done / WARM_UP if done < WARM_UP else max(0.01, (1 - done) / (1 - WARM_UP))


class Fit:
    """Trains `parameters`, and leaves the model with its best epoch's weights."""

    def __init__(
        self,
        predictor: Predictor,
        objective: Objective,
        parameters: Iterable[nn.Parameter],
        epochs: int,
        rate: float,
        watch: Watch,
    ) -> None:
        self.predictor, self.objective, self.epochs, self.rate, self.watch = predictor, objective, epochs, rate, watch
        self.trained = list(parameters)
        self.optimiser = torch.optim.AdamW(
            self.trained, rate, (0.9, 0.98), weight_decay=predictor.config.weight_decay, fused=True
        )
        self.fitted = Fitted()
        self.best: dict[str, Tensor] = {}

    def run(self, *, may_keep_start: bool = False) -> Fitted:
        if kept := agreed(self.watch.kept(self.objective.stage)):
            self._resume(kept)
        elif may_keep_start:
            self._validate()
        self.began, self.first = time.perf_counter(), len(self.fitted.losses)
        self.next_step = stepper(self.trained)
        while (epoch := len(self.fitted.losses)) < self.epochs and self.fitted.stale < self.predictor.config.patience:
            self._epoch(epoch)
            self._validate()
            self.watch.keep(self.objective.stage, self._saved)
        if self.best:
            self.predictor.load_state_dict(self.best)
        del self.next_step
        self.predictor.eval()
        return self.fitted

    def _epoch(self, epoch: int) -> None:
        predictor, objective = self.predictor, self.objective
        predictor.eval()
        objective.start_epoch(epoch)
        predictor.train()
        random = np.random.default_rng([predictor.config.seed, epoch, *objective.stage.encode()])
        torch.manual_seed(random.integers(2**31))
        losses, total, seen = objective.losses(random), torch.zeros((), device=predictor.nodes.device), 0
        started = reported = time.perf_counter()
        while True:
            with low_precision(total.device):
                step = self.next_step(losses)
            if step is None:
                break
            loss, examples = step
            self.optimiser.param_groups[0]["lr"] = self.rate * one_cycle(
                (epoch + (seen + examples / 2) / objective.size) / self.epochs
            )
            loss.backward()
            nn.utils.clip_grad_norm_(self.trained, 1.0, foreach=True)
            self.optimiser.step()
            self.optimiser.zero_grad()
            total += loss.detach() * examples
            seen += examples
            if time.perf_counter() > reported + REPORT_EVERY:
                self._report(epoch, seen / objective.size, total / seen)
                reported = time.perf_counter()
        self.fitted.losses.append(self._report(epoch, 1, total / max(seen, 1)))
        self.fitted.examples += seen
        self.fitted.seconds += time.perf_counter() - started

    def _report(self, epoch: int, share: float, mean_loss: Tensor) -> float:
        if not math.isfinite(loss := float(mean_loss)):
            raise TrainingError(
                f"the loss became {loss} in {self.objective.stage}: lower learning_rate and finetune_rate"
            )
        left = (time.perf_counter() - self.began) * (self.epochs - epoch - share) / (epoch + share - self.first)
        self.watch.note(
            Progress(self.objective.stage, epoch + 1, self.epochs, (epoch + share) / self.epochs, loss, left)
        )
        return loss

    def _validate(self) -> None:
        self.predictor.eval()
        score, fitted = agreed(self.objective.validate()), self.fitted
        if score is not None and (fitted.best_score is None or score > fitted.best_score):
            self.best = {name: part.clone() for name, part in self.predictor.state_dict().items()}
            fitted.best_score, fitted.stale = score, 0
        elif score is not None:
            fitted.stale += 1

    def _saved(self) -> bytes:
        moments = {f"moment {at}": state for at, state in self.optimiser.state_dict()["state"].items()}
        groups = {
            "weights": self.predictor.state_dict(),
            "best": self.best,
            "carried": self.objective.carried,
            **moments,
        }
        tensors = {
            f"{group}/{name}": part.cpu().contiguous()
            for group, parts in groups.items()
            for name, part in parts.items()
        }
        record = torch.frombuffer(bytearray(json.dumps(asdict(self.fitted)).encode()), dtype=torch.uint8)
        return safetensors.torch.save(tensors | {"fitted/json": record})

    def _resume(self, kept: bytes) -> None:
        groups: dict[str, dict[str, Tensor]] = {}
        for path, part in safetensors.torch.load(kept).items():
            group, _, name = path.partition("/")
            groups.setdefault(group, {})[name] = part.to(self.predictor.nodes.device)
        self.fitted = Fitted(**json.loads(bytes(groups["fitted"]["json"].tolist())))
        self.predictor.load_state_dict(groups["weights"])
        self.best, self.objective.carried = groups.get("best", {}), groups.get("carried", {})
        moments = {int(group.split()[1]): state for group, state in groups.items() if group.startswith("moment")}
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": moments})
