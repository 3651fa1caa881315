"""Lets training take a node's newest memory step again, this time with gradients."""

import torch
from torch import Tensor

from model.backbone.memory import Memory, StepInputs
from model.uploads import zeros_on


class LastSteps:
    """Keeps the inputs of the step that made each slot of a table.

    `kept` has the states that the step read, and then its StepInputs. `place` is 0 where no noted step made the slot.
    """

    def __init__(self, slots: int) -> None:
        self.slots = slots
        self.kept: list[Tensor] = []
        self.recalled: list[Tensor] = []  # for the nodes of the newest view

    def note(self, read: Tensor, inputs: StepInputs) -> None:
        parts = (read, *inputs)
        self.kept = self.kept or [zeros_on(part.device, (self.slots, *part.shape[1:]), part.dtype) for part in parts]
        for kept, part in zip(self.kept, parts, strict=True):
            kept[: len(part)] = part

    def recall(self, slots: Tensor) -> None:
        self.recalled = [kept.index_select(0, slots.flatten()) for kept in self.kept]


def redo(memory: Memory, stored: Tensor, recalled: list[Tensor]) -> Tensor:
    """Compute a view's states again from their last steps, so that gradients reach the weights."""
    if not recalled:
        return stored
    read, *inputs = recalled
    step = StepInputs(*inputs)
    made = memory(read, memory.context(step), step.edges, step.place.clamp(min=1)).float()
    if step.features.shape[1]:
        made = torch.cat([made, step.features], dim=1)
    has_a_step = step.place.clamp(max=1)
    return torch.lerp(stored.flatten(0, 1), made, has_a_step).view_as(stored)
