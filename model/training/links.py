"""The objectives that learn from links: pre-training (Eq. 17) and fine-tuning (Algorithm 2)."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from model.errors import TrainingError
from model.evaluation.links import LinkExam
from model.evaluation.negatives import other_destinations
from model.evaluation.splits import in_field
from model.events import Array, Events
from model.predictor import Predictor
from model.pretrain.checkpoints import Checkpoints, checkpoint
from model.pretrain.contrasts import Contrasts
from model.state.stream import Queries
from model.state.view import View
from model.training.streaming import StreamObjective, batch_size

FUSION_SHARE = 0.2


def link_loss(logits: Tensor) -> Tensor:
    """Eq. 16. Column 0 is the true destination; the negatives together weigh as much as it does."""
    logits = logits.float()
    return F.softplus(-logits[:, 0]).mean() + F.softplus(logits[:, 1:]).mean()


class LinkObjective(StreamObjective):
    """Predicts the `targets` among `events`."""

    def __init__(self, predictor: Predictor, events: Events, targets: Array) -> None:
        start = int(np.searchsorted(events.time, events.time[targets[0]]))
        super().__init__(predictor, events[: targets[-1] + 1], start, len(targets))
        self.targets, self.destinations = targets, np.unique(self.stream.ends[:, 1])
        if len(self.destinations) < 2:
            raise TrainingError(
                f"every event in {self.stage} has the same destination, so there is nothing to tell apart"
            )

    def queries(self, random: np.random.Generator) -> Queries:
        ends = self.stream.ends[self.targets]
        negatives = other_destinations(self.destinations, ends[:, 1], self.predictor.config.negatives, random)
        return self.stream.before(np.hstack([ends, negatives]), self.stream.time[self.targets])


class Pretraining(LinkObjective):
    stage = "pre-training"

    def __init__(self, predictor: Predictor, events: Events, targets: Array) -> None:
        super().__init__(predictor, events, targets)
        self.contrasts = Contrasts(predictor.config, self.stream, len(self.table.traces))

    def before_window(self, asked: slice, random: np.random.Generator) -> Any:
        return self.contrasts.pool(
            self.table.states[self.table.scratch :], self.contrasts.sample(self.targets[asked], random)
        )

    def loss(self, view: View, prepared: Any) -> Tensor:
        enhanced = self.predictor.links(view, None)
        sources = enhanced[0][:: view.states.shape[1]]
        return link_loss(self.predictor.link(view, enhanced)) + self.contrasts.loss(sources, prepared)

    def validate(self) -> None:
        config = self.predictor.config
        if config.checkpoint_schedule == "epoch":
            ends = [*self.carried.get("ends", ()), checkpoint(self.predictor, self.table)]
            self.carried["ends"] = torch.stack(ends[-config.checkpoints :])

    def checkpoints(self) -> Checkpoints:
        """Algorithm 1's: the memory at the end of each of the last L epochs."""
        return Checkpoints(self.carried["ends"], np.full(len(self.carried["ends"]), self.stream.time[-1]))


class FineTuning(LinkObjective):
    stage = "fine-tuning"

    def __init__(
        self, predictor: Predictor, events: Events, targets: Array, checkpoints: Checkpoints, validation: LinkExam
    ) -> None:
        super().__init__(predictor, events, targets)
        downstream = in_field(events, predictor.config.finetune_field)[: len(self.stream.time)]
        if len(own := np.unique(self.stream.ends[downstream, 1])) > 1:  # another field's would be too easy
            self.destinations = own
        self.checkpoints, self.validation = checkpoints, validation
        if predictor.config.pretrain_epochs:
            self.steps = 20
        self.steps_an_epoch = -(-self.size // batch_size(predictor, self.size, self.steps))
        self.fusion_steps = max(10, FUSION_SHARE * predictor.config.finetune_epochs * self.steps_an_epoch)

    def start_epoch(self, epoch: int) -> None:
        super().start_epoch(epoch)
        self.steps_taken = epoch * self.steps_an_epoch
        self.tabulated: Tensor | None = None

    def _fused(self, known: Tensor) -> Tensor | None:
        """The fusion costs as much as all else in a step, so it learns in the first steps and is then tabulated."""
        self.steps_taken += 1
        if self.steps_taken <= self.fusion_steps:
            distinct, inverse = known.unique(return_inverse=True)
            fused = self.checkpoints.fused(self.predictor.links, distinct)
            return None if fused is None else fused.index_select(0, inverse)
        if self.tabulated is None:
            self.tabulated = self.checkpoints.all_fused(self.predictor.links)
        return None if self.tabulated is None else self.tabulated.index_select(0, known)

    def loss(self, view: View, prepared: Any) -> Tensor:
        return link_loss(self.predictor.link(view, self.predictor.links(view, self._fused(view.known.flatten()))))

    def validate(self) -> float:
        del self.table  # validation makes its own, and a large graph has no room for two
        self.checkpoints.freeze(self.predictor.links)
        return self.validation.average_precision(self.predictor)
