"""One memory step: a message, then a cell. Holds weights only; the states live in `model.state`."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from model.backbone.cells import CELLS, Aggregated, Cell, GruCell
from model.backbone.gru_chain import gru_chain
from model.backbone.messages import CONTEXT, MESSAGES, IdentityMessage
from model.config import Config
from model.events import Array
from model.state.sweep import EDGE_INPUTS


class StepInputs(NamedTuple):
    """What memory steps take besides states. `model.state.sweep.Steps` describes them."""

    edges: Tensor
    place: Tensor
    vector: Tensor
    features: Tensor


class Memory(nn.Module):
    """A node's state is its cell's state, followed by the features of its newest event.

    Shapes: S steps, R = 2 + reach states read by each, F feature columns.
    """

    def __init__(self, config: Config, features: int, vectors: int) -> None:
        super().__init__()
        _, message, cell = config.parts
        self.width, self.neighbours = config.width, config.neighbours
        self.message = MESSAGES[message](config)
        self.reach = self.message.reach
        self.cell: Cell = CELLS[cell](self.message.outputs, config.width)
        if config.aggregator != "none":
            self.cell = Aggregated(self.cell, self.message.outputs, mean=config.aggregator == "mean")
        self.size = self.cell.size + features
        self.timing = nn.Linear(EDGE_INPUTS, CONTEXT)
        self.features = nn.Parameter(torch.randn(features, CONTEXT) * 0.3 / max(features, 1) ** 0.5)
        self.vectors = nn.Parameter(torch.randn(1 + vectors, CONTEXT) * 0.05)
        self.vector_dropout = config.vector_dropout

    def vector(self, known: Tensor) -> Tensor:
        """The learned vectors of these rows of the per-node tables. Rare nodes share row 0."""
        shown = known < len(self.vectors)
        if self.training:
            shown &= torch.rand(known.shape, device=known.device) >= self.vector_dropout
        return self.vectors.index_select(0, (known * shown).flatten()).view(*known.shape, CONTEXT)

    def context(self, steps: StepInputs) -> Tensor:
        """The part of each message that does not depend on memory: [S, CONTEXT]."""
        context = self.timing(steps.edges[:, 0]) + self.vector(steps.vector)
        return context + steps.features @ self.features if len(self.features) else context

    def forward(self, read: Tensor, context: Tensor, edges: Tensor, place: Tensor) -> Tensor:
        """[S, R, size] -> the new cell states, [S, cell.size]."""
        width = self.width
        tokens = torch.cat([read[:, 2:, :width], edges[:, 1:]], dim=2) if self.reach else None
        message = self.message.forward(read[:, 0, :width], read[:, 1, :width], context, tokens)
        return self.cell.forward(message, read[:, 0, : self.cell.size], place)

    def fill(self, states: Tensor, reads: Tensor, levels: Array, steps: StepInputs) -> None:
        """Write step s into states[s]. The steps of one level do not read each other, so they go as one batch."""
        context = self.context(steps)
        states[: len(reads), self.cell.size :] = steps.features
        if states.is_cpu and isinstance(self.cell, GruCell) and isinstance(self.message, IdentityMessage):
            gru = self.cell.cell
            arrays = (states, reads, context, gru.weight_ih.T, gru.bias_ih, gru.weight_hh.T, gru.bias_hh)
            gru_chain(*(array.detach().contiguous().numpy() for array in arrays))
            return
        sizes = np.diff(levels, prepend=0).tolist()
        parts = (reads, context, steps.edges, steps.place, states[: len(reads), : self.cell.size])
        for slots, *rest, made in zip(*(part.split(sizes) for part in parts), strict=True):
            made.copy_(self.forward(torch.embedding(states, slots), *rest))
