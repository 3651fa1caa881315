"""The objectives that learn from links: pre-training (Eq. 17) and fine-tuning (Algorithm 2)."""

import math
from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from model.errors import TrainingError
from model.evaluation.links import LinkEvaluator
from model.evaluation.negatives import other_destinations
from model.evaluation.splits import in_field
from model.events import Array, Events
from model.lookup import distinct
from model.predictor import Predictor
from model.pretrain.checkpoints import Checkpoints, take_checkpoint
from model.pretrain.contrasts import Contrasts, Drawn, Pooled
from model.state.stream import Queries
from model.state.view import View
from model.training.older import NO_OLDER, OlderEvents
from model.training.streaming import Batch, StreamObjective
from model.training.trainer import Step

FUSION_SHARE, FEWEST_FUSION_STEPS = 0.2, 10  # of fine-tuning's steps, in which EIE's fusion learns
FEWEST_STEPS_AFTER_PRETRAINING = 20


def link_loss(logits: Tensor) -> Tensor:
    """Eq. 16. Column 0 is the true destination, and the negatives together weigh as much as it does."""
    logits = logits.float()
    return F.softplus(-logits[:, 0]).mean() + F.softplus(logits[:, 1:]).mean()


class LinkObjective[LossInputs](StreamObjective[LossInputs]):
    """Predicts the destinations of the `targets` among `events`."""

    def __init__(self, predictor: Predictor, events: Events, targets: Array, older: OlderEvents = NO_OLDER) -> None:
        start = int(np.searchsorted(events.time, events.time[targets[0]]))
        super().__init__(predictor, events[: targets[-1] + 1], start, len(targets), older)
        self.targets, self.destinations = targets, distinct(self.stream.ends[:, 1])
        self.codes = predictor.description.kinds.codes(events)[targets]
        if len(self.destinations) < 2:
            raise TrainingError(
                f"every event in {self.stage} has the same destination, so there is nothing to tell apart"
            )

    def queries(self, random: np.random.Generator) -> Queries:
        ends = self.stream.ends[self.targets]
        _, true_destinations = ends.T
        count = self.predictor.config.trainer.negatives
        negatives = other_destinations(self.destinations, true_destinations, count, random)
        kinds = self.predictor.description.kinds.asked_about(self.codes, random)
        return self.stream.queries_before(np.hstack([ends, negatives]), self.stream.time[self.targets], kinds)


class Pretraining(LinkObjective[Pooled]):
    """The link loss, plus the temporal and the structural contrast."""

    stage = "pre-training"
    link_loss = staticmethod(link_loss)

    def __init__(self, predictor: Predictor, events: Events, targets: Array, older: OlderEvents = NO_OLDER) -> None:
        super().__init__(predictor, events, targets, older)
        self.config = predictor.config.pretrain
        self.contrasts = Contrasts(self.config, predictor.memory.width, self.stream, len(self.table.host))

    def draw(self, asked: slice, random: np.random.Generator) -> Drawn:
        return self.contrasts.draw(self.contrasts.sample(self.targets[asked], random), self.predictor.device)

    def prepare(self, drawn: Drawn) -> Pooled:
        return self.contrasts.pool(self.table.shown[self.table.scratch :], drawn)

    def loss_of(self, view: View, loss_inputs: Pooled) -> Tensor:
        enhanced, nodes_a_query = self.predictor.links.enhanced(view), view.states.shape[1]
        sources = enhanced.embedding[::nodes_a_query]
        return self.link_loss(self.predictor.link(view, enhanced)) + self.contrasts.loss(sources, loss_inputs)

    def end_epoch(self) -> None:
        """Algorithm 1 takes its checkpoints here."""
        if self.config.checkpoint_schedule == "epoch":
            taken = [*self.carried.get("checkpoints", ()), take_checkpoint(self.predictor, self.table)]
            self.carried["checkpoints"] = torch.stack(taken[-self.config.checkpoints :])

    def checkpoints_by_epoch(self) -> Checkpoints:
        memory = self.carried["checkpoints"]
        return Checkpoints(memory, np.full(len(memory), self.stream.time[-1]))


class FineTuning(LinkObjective[Tensor | None]):
    """The link loss, on EIE-enhanced embeddings."""

    stage = "fine-tuning"
    slack = 0.03  # A few hundred lists are a noisy measure, and a later epoch is usually the better one.

    def __init__(
        self,
        predictor: Predictor,
        events: Events,
        targets: Array,
        checkpoints: Checkpoints,
        validation: LinkEvaluator,
        older: OlderEvents = NO_OLDER,
    ) -> None:
        super().__init__(predictor, events, targets, older)
        config, self.checkpoints, self.validation = predictor.config, checkpoints, validation
        downstream = in_field(events, config.data.finetune_field)[: len(self.stream.time)]
        if len(own := distinct(self.stream.ends[downstream, 1])) > 1:  # Another field's would be too easy.
            self.destinations = own
        if config.pretrain.pretrain_epochs:
            self.fewest_steps = FEWEST_STEPS_AFTER_PRETRAINING
        self.steps_an_epoch = math.ceil(self.size / self.batch_size)
        all_steps = config.finetune.finetune_epochs * self.steps_an_epoch
        self.fusion_steps = max(FEWEST_FUSION_STEPS, FUSION_SHARE * all_steps)

    def start_epoch(self, epoch: int) -> None:
        super().start_epoch(epoch)
        self.steps_before = epoch * self.steps_an_epoch

    def steps(self, random: np.random.Generator) -> Iterator[Step[Batch[Tensor | None]]]:
        """Fusing costs as much as all else in a step. So once it has learned, a batch brings EI from a table."""
        tabulated = None
        for taken, step in enumerate(super().steps(random), self.steps_before + 1):
            if taken > self.fusion_steps and tabulated is None:
                tabulated = self.checkpoints.all_fused(self.predictor.links)
            fused = None if tabulated is None else tabulated.index_select(0, step.batch.view.known.flatten())
            yield Step(step.batch._replace(loss_inputs=fused), step.examples)

    def loss_of(self, view: View, loss_inputs: Tensor | None) -> Tensor:
        fused = self._fuse(view.known.flatten()) if loss_inputs is None else loss_inputs
        return link_loss(self.predictor.link(view, self.predictor.links.enhanced(view, fused)))

    def _fuse(self, known: Tensor) -> Tensor | None:
        """EI for these nodes. On a GPU, finding the distinct ones would cost more than it saves."""
        if not known.is_cpu:
            return self.checkpoints.fused(self.predictor.links, known)
        each_once, inverse = known.unique(return_inverse=True)
        fused = self.checkpoints.fused(self.predictor.links, each_once)
        return None if fused is None else fused.index_select(0, inverse)

    def validate(self) -> float | None:
        self.release_table()
        self.checkpoints.freeze(self.predictor.links)
        return self.validation.lists.figures(self.validation.move_to_cut(self.older.state(self.predictor))).quality
