"""One memory step: a message, then a cell. Holds weights only; the states live in `model.state`."""

import copy
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from model.backbone.cells import CELLS, Aggregated, Cell, GruCell
from model.backbone.edges import EDGE_INPUTS, FIRST_NEIGHBOUR, OWN, PARTNER
from model.backbone.gru_chain import gru_chain
from model.backbone.messages import CONTEXT, MESSAGES, IdentityMessage
from model.config import NetworkConfig
from model.events import Array


class StepInputs(NamedTuple):
    """What memory steps take besides states. Shapes: S steps, F feature columns."""

    edges: Tensor  # [S, 1 + reach, EDGE_INPUTS]: the node's own gap, and then the ages of its partner's neighbours
    place: Tensor  # [S, 1] the message's number within its aggregator interval
    vector: Tensor  # [S] the partner's learned vector
    features: Tensor  # [S, F]


class Memory(nn.Module):
    """Makes a node's next state. A state is the cell's state, followed by the features of the node's newest event.

    A step reads the states of the node, of its partner, and of `reach` of the partner's neighbours, in that order.
    """

    def __init__(self, config: NetworkConfig, features: int, vectors: int) -> None:
        super().__init__()
        self.width, self.neighbours = config.width, config.neighbours
        self.message = MESSAGES[config.parts.message](config)
        self.reach = self.message.reach
        self.cell: Cell = CELLS[config.parts.cell](self.message.outputs, config.width)
        if config.aggregator != "none":
            self.cell = Aggregated(self.cell, self.message.outputs, mean=config.aggregator == "mean")
        self.size = self.cell.size + features
        self.timing = nn.Linear(EDGE_INPUTS, CONTEXT)
        self.features = nn.Parameter(torch.randn(features, CONTEXT) * 0.3 / max(features, 1) ** 0.5)
        self.vectors = nn.Parameter(torch.randn(1 + vectors, CONTEXT) * 0.05)
        self.vector_dropout = config.vector_dropout

    def for_steps(self) -> "Memory":
        """The weights that take a table's steps: these, or a copy on the host if these are on a GPU.

        A busy node's steps form a long chain, and a GPU would need several kernels for each link of it.
        """
        return self if self.vectors.is_cpu else copy.deepcopy(self).cpu().eval()

    def vector(self, known: Tensor) -> Tensor:
        """The learned vectors of these rows of the per-node tables. Rare nodes share row 0."""
        shown = known < len(self.vectors)
        if self.training:
            shown &= torch.rand(known.shape, device=known.device) >= self.vector_dropout
        return torch.embedding(self.vectors, known * shown)

    def context(self, steps: StepInputs) -> Tensor:
        """The part of each message that does not depend on memory: [S, CONTEXT]."""
        context = self.timing(steps.edges[:, OWN]) + self.vector(steps.vector)
        return context + steps.features @ self.features if len(self.features) else context

    def forward(self, read: Tensor, context: Tensor, edges: Tensor, place: Tensor) -> Tensor:
        """From the states that each step reads, [S, 2 + reach, size], make the new cell states, [S, cell.size]."""
        own, partner, neighbours = read[:, OWN], read[:, PARTNER], read[:, FIRST_NEIGHBOUR:]
        tokens = torch.cat([neighbours[..., : self.width], edges[:, 1:]], dim=2) if self.reach else None
        message = self.message.forward(own[:, : self.width], partner[:, : self.width], context, tokens)
        return self.cell.forward(message, own[:, : self.cell.size], place)

    def run_steps(self, states: Tensor, reads: Tensor, level_ends: Array, steps: StepInputs) -> None:
        """Write the result of step s into states[s]. The steps of one level do not read each other."""
        context = self.context(steps)
        states[: len(reads), self.cell.size :] = steps.features
        if isinstance(self.cell, GruCell) and isinstance(self.message, IdentityMessage):
            gru_chain(states.numpy(), reads.numpy(), context.numpy(), *self.cell.transposed_weights())
            return
        sizes = np.diff(level_ends, prepend=0).tolist()
        columns = (reads, context, steps.edges, steps.place, states[: len(reads), : self.cell.size])
        for slots, *inputs, result in zip(*(column.split(sizes) for column in columns), strict=True):
            result.copy_(self.forward(torch.embedding(states, slots), *inputs))
