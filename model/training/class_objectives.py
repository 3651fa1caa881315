"""The objectives that learn from labels."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from model.events import DEFAULT_TASK, Dataset
from model.predictor import Predictor
from model.pretrain.checkpoints import Checkpoints
from model.state.stream import Queries
from model.state.view import View
from model.tasks.classes.counting import label_changes
from model.tasks.classes.examples import Examples
from model.tasks.classes.head import ClassTask
from model.threads import prefetched
from model.training.streaming import StreamObjective
from model.training.trainer import Objective, Step
from model.uploads import upload

BATCH = 256
CHUNK = 8192
LINEAR_SHARE = 0.5


class Targets(NamedTuple):
    """The true classes of some examples. Frequent classes are thinned, and `offset` undoes that in the logits."""

    classes: Tensor
    checkpoints_before: Tensor  # how many checkpoints precede each example
    offset: Tensor  # for each class, the log of the share of it that was kept

    def select(self, which: Tensor | slice) -> "Targets":
        return Targets(self.classes[which], self.checkpoints_before[which], self.offset)

    def loss(self, logits: Tensor) -> Tensor:
        return F.cross_entropy(logits.float() + self.offset, self.classes)


class ViewedExamples(NamedTuple):
    """Examples as the model sees them."""

    view: View
    targets: Targets

    @property
    def size(self) -> int:
        return len(self.targets.classes)

    def select(self, which: Tensor | slice) -> "ViewedExamples":
        return ViewedExamples(self.view.select(which), self.targets.select(which))

    def logits(self, task: ClassTask, checkpoints: Checkpoints) -> Tensor:
        return task(self.view, checkpoints.fused(task, self.view.known[:, 0], self.targets.checkpoints_before))

    @torch.no_grad()
    def logits_in_chunks(self, task: ClassTask, checkpoints: Checkpoints) -> Tensor:
        chunks = (self.select(slice(start, start + CHUNK)) for start in range(0, self.size, CHUNK))
        return torch.cat([chunk.logits(task, checkpoints) for chunk in chunks])


def _classes_of(task: ClassTask) -> str:
    return "classes" if task.spec.name == DEFAULT_TASK else f"classes of {task.spec.name}"


class HeadTuning(Objective[ViewedExamples]):
    """Trains a classifier's own layers. Memory is frozen, so the views are read once and then shuffled."""

    def __init__(self, task: ClassTask, checkpoints: Checkpoints, train: ViewedExamples, validation: ViewedExamples):
        self.task, self.checkpoints, self.train, self.validation = task, checkpoints, train, validation
        self.stage, self.size, self.carried = _classes_of(task), train.size, {}

    @torch.no_grad()
    def start_epoch(self, epoch: int) -> None:
        # The whole linear model has been validated by now. Beside it, the network would learn only noise.
        if epoch == 0:
            self.task.head.linear.weight *= LINEAR_SHARE

    def steps(self, random: np.random.Generator) -> Iterator[Step[ViewedExamples]]:
        order = upload(random.permutation(self.size), self.train.view.states.device)
        batch_size = min(BATCH, max(16, self.size // 20))
        return (Step(batch, batch.size) for batch in prefetched(map(self.train.select, order.split(batch_size))))

    def loss(self, batch: ViewedExamples) -> Tensor:
        return batch.targets.loss(batch.logits(self.task, self.checkpoints))

    def validate(self) -> float | None:
        if not self.validation.size:
            return None
        return -float(self.validation.targets.loss(self.validation.logits_in_chunks(self.task, self.checkpoints)))


class EncoderTuning(StreamObjective[Targets]):
    """Algorithm 2 for classes: the labels train memory too."""

    def __init__(
        self,
        predictor: Predictor,
        task: ClassTask,
        data: Dataset,
        checkpoints: Checkpoints,
        examples: Examples,
        targets: Targets,
    ) -> None:
        super().__init__(predictor, data.events[: examples.after[-1]], int(examples.after[0]), len(examples.time))
        self.stage = f"encoder for {_classes_of(task)}"
        self.task, self.checkpoints, self.targets = task, checkpoints, targets
        self.stream = self.stream._replace(label_changes=label_changes(task.spec, self.table, data.labels))
        self.asked = Queries(self.table.admit(examples.node)[:, None], examples.time, examples.after)
        self.keys = self.table.keys()  # Labels may name nodes that these events do not.

    def queries(self, random: np.random.Generator) -> Queries:
        return self.asked

    def draw(self, asked: slice, random: np.random.Generator) -> Targets:
        return self.targets.select(asked)

    def loss_of(self, view: View, loss_inputs: Targets) -> Tensor:
        return loss_inputs.loss(ViewedExamples(view, loss_inputs).logits(self.task, self.checkpoints))
