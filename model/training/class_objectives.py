"""The objectives that learn from labels."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from model.events import Events, Labels
from model.labels.examples import Examples
from model.labels.known import reports
from model.predictor import Predictor
from model.pretrain.checkpoints import Checkpoints
from model.state.replay import ahead
from model.state.stream import Queries
from model.state.view import View
from model.training.fit import Objective
from model.training.streaming import StreamObjective

BATCH = 256
CHUNK = 8192
LINEAR_SHARE = 0.5


class Answers(NamedTuple):
    """What goes with some examples' views. Frequent classes are thinned, and `offset` undoes that in the logits."""

    target: Tensor
    taken: Tensor  # how many checkpoints precede each example
    offset: Tensor  # [classes] the log of the share of each class that was kept

    def select(self, which: Tensor | slice) -> "Answers":
        return Answers(self.target[which], self.taken[which], self.offset)

    def loss(self, logits: Tensor) -> Tensor:
        return F.cross_entropy(logits.float() + self.offset, self.target)


def class_logits(predictor: Predictor, checkpoints: Checkpoints, view: View, answers: Answers) -> Tensor:
    return predictor.classify(view, checkpoints.fused(predictor.classes, view.known[:, 0], answers.taken))


@torch.no_grad()
def all_logits(predictor: Predictor, checkpoints: Checkpoints, view: View, answers: Answers) -> Tensor:
    parts = (slice(start, start + CHUNK) for start in range(0, len(answers.target), CHUNK))
    return torch.cat([class_logits(predictor, checkpoints, view.select(at), answers.select(at)) for at in parts])


class HeadTuning(Objective):
    """Trains the class task's own layers. Memory is frozen, so the views are read once and then shuffled."""

    stage = "classes"

    def __init__(
        self,
        predictor: Predictor,
        checkpoints: Checkpoints,
        train: tuple[View, Answers],
        validation: tuple[View, Answers],
    ) -> None:
        self.predictor, self.checkpoints, self.train, self.validation = predictor, checkpoints, train, validation
        self.size, self.carried = len(train[1].target), {}

    @torch.no_grad()
    def start_epoch(self, epoch: int) -> None:
        if not epoch:  # the whole linear model has been validated by now; beside it, the network would learn only noise
            self.predictor.class_head.linear.weight *= LINEAR_SHARE

    def losses(self, random: np.random.Generator) -> Iterator[tuple[Tensor, int]]:
        view, answers = self.train
        order = torch.from_numpy(random.permutation(self.size)).to(view.states.device)
        batches = order.split(min(BATCH, max(16, self.size // 20)))
        for seen, wanted in ahead((view.select(batch), answers.select(batch)) for batch in batches):
            yield wanted.loss(class_logits(self.predictor, self.checkpoints, seen, wanted)), len(wanted.target)

    def validate(self) -> float | None:
        view, answers = self.validation
        if not len(answers.target):
            return None
        return -float(answers.loss(all_logits(self.predictor, self.checkpoints, view, answers)))


class EncoderTuning(StreamObjective):
    """Algorithm 2 for classes: the labels train memory too."""

    stage = "encoder for classes"

    def __init__(
        self,
        predictor: Predictor,
        events: Events,
        labels: Labels,
        checkpoints: Checkpoints,
        examples: Examples,
        answers: Answers,
    ) -> None:
        super().__init__(predictor, events[: examples.after[-1]], int(examples.after[0]), len(examples.time))
        self.checkpoints, self.answers = checkpoints, answers
        self.stream = self.stream._replace(reports=reports(predictor, self.table, labels))
        self.asked = Queries(self.table.admit(examples.node)[:, None], examples.time, examples.after)
        self.keys = self.table.keys()  # labels may name nodes that these events do not

    def queries(self, random: np.random.Generator) -> Queries:
        return self.asked

    def loss(self, view: View, prepared: slice) -> Tensor:
        answers = self.answers.select(prepared)
        return answers.loss(class_logits(self.predictor, self.checkpoints, view, answers))
