"""What a Trainer saves after each epoch, so that an interrupted job ends with the weights that it would have had."""

import json
from collections import defaultdict
from dataclasses import asdict, dataclass, field
from typing import Self

import safetensors.torch
import torch
from torch import Tensor

Tensors = dict[str, Tensor]


@dataclass
class TrainingLog:
    """How one stage of training has gone."""

    losses: list[float] = field(default_factory=list)  # the mean in each epoch
    best_score: float | None = None
    epochs_since_best: int = 0
    examples: int = 0
    seconds: float = 0  # in optimiser steps

    @property
    def rate(self) -> float:
        return self.examples / self.seconds if self.seconds else 0.0


@dataclass(frozen=True)
class SavedEpoch:
    log: TrainingLog
    weights: Tensors
    best: Tensors
    carried: Tensors
    moments: dict[int, Tensors]  # the optimiser's state for each parameter

    def dump(self) -> bytes:
        groups = {"weights": self.weights, "best": self.best, "carried": self.carried}
        groups |= {str(parameter): state for parameter, state in self.moments.items()}
        groups["log"] = {"json": torch.frombuffer(bytearray(json.dumps(asdict(self.log)).encode()), dtype=torch.uint8)}
        tensors = {f"{group}/{name}": part for group, parts in groups.items() for name, part in parts.items()}
        return safetensors.torch.save({path: part.cpu().contiguous() for path, part in tensors.items()})

    @classmethod
    def load(cls, data: bytes, device: torch.device) -> Self:
        groups: dict[str, Tensors] = defaultdict(dict)
        for path, part in safetensors.torch.load(data).items():
            group, _, name = path.partition("/")
            groups[group][name] = part.to(device)
        log = TrainingLog(**json.loads(bytes(groups["log"]["json"].tolist())))
        moments = {int(group): state for group, state in groups.items() if group.isdigit()}
        return cls(log, groups["weights"], groups["best"], groups["carried"], moments)
