"""Lets training take a node's newest memory step again, this time with gradients."""

from typing import NamedTuple

import torch
from torch import Tensor

from model.backbone.memory import Memory


class StepInputs(NamedTuple):
    states: Tensor
    edges: Tensor
    place: Tensor  # 0 in a slot that no noted step has made
    vector: Tensor
    features: Tensor


class LastSteps:
    """The inputs of the step that made each slot of a table."""

    def __init__(self, slots: int) -> None:
        self.slots = slots
        self.inputs: list[Tensor] = []

    def note(self, inputs: StepInputs) -> None:
        self.inputs = self.inputs or [part.new_zeros(self.slots, *part.shape[1:]) for part in inputs]
        for kept, part in zip(self.inputs, inputs, strict=True):
            kept[: len(part)] = part

    def redo(self, memory: Memory, slots: Tensor, states: Tensor) -> Tensor:
        stored = torch.embedding(states, slots)
        if not self.inputs:
            return stored
        step = StepInputs(*(kept.index_select(0, slots.flatten()) for kept in self.inputs))
        context = memory.context(step.edges, step.features, step.vector)
        made = memory(step.states, context, step.edges, step.place.clamp(min=1))
        if step.features.shape[1]:
            made = torch.cat([made, step.features], dim=1)
        return torch.lerp(stored.flatten(0, 1), made.float(), step.place.clamp(max=1)).view_as(stored)
