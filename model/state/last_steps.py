"""Lets training take a node's newest memory step again, this time with gradients."""

import torch
from torch import Tensor

from model.backbone.memory import Memory, StepInputs


class LastSteps:
    """The inputs of the step that made each slot of a table. `place` is 0 in a slot that no noted step has made."""

    def __init__(self, slots: int) -> None:
        self.slots = slots
        self.kept: list[Tensor] = []
        self.recalled: list[Tensor] = []  # for the nodes of the newest view

    def note(self, read: Tensor, inputs: StepInputs) -> None:
        self.kept = self.kept or [part.new_zeros(self.slots, *part.shape[1:]) for part in (read, *inputs)]
        for kept, part in zip(self.kept, (read, *inputs), strict=True):
            kept[: len(part)] = part

    def recall(self, slots: Tensor) -> None:
        self.recalled = [kept.index_select(0, slots.flatten()) for kept in self.kept]


def redo(memory: Memory, stored: Tensor, recalled: list[Tensor]) -> Tensor:
    """A view's states, as a function of the weights."""
    if not recalled:
        return stored
    read, step = recalled[0], StepInputs(*recalled[1:])
    made = memory(read, memory.context(step), step.edges, step.place.clamp(min=1)).float()
    if step.features.shape[1]:
        made = torch.cat([made, step.features], dim=1)
    return torch.lerp(stored.flatten(0, 1), made, step.place.clamp(max=1)).view_as(stored)
