"""One memory step: a message, then a cell. Holds weights only; the states live in `model.state`."""

import torch
from torch import Tensor, nn

from model.backbone.cells import CELLS, Aggregated, Cell
from model.backbone.messages import CONTEXT, MESSAGES
from model.config import Config
from model.state.sweep import EDGE_INPUTS


class Memory(nn.Module):
    """A node's state is its cell's state, followed by the features of its newest event.

    Shapes: S steps, R = 2 + reach states read by each, F feature columns.
    """

    def __init__(self, config: Config, features: int, vectors: int) -> None:
        super().__init__()
        _, message, cell = config.parts
        self.width, self.neighbours = config.width, config.neighbours
        self.message = MESSAGES[message](config)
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

    def context(self, edges: Tensor, features: Tensor, partner: Tensor) -> Tensor:
        """The part of each message that does not depend on memory: [S, CONTEXT]."""
        return torch.addmm(self.timing(edges[:, 0]) + self.vector(partner), features, self.features)

    def forward(self, states: Tensor, context: Tensor, edges: Tensor, place: Tensor) -> Tensor:
        """[S, R, size] -> the new cell states, [S, cell.size]."""
        width = self.width
        tokens = torch.cat([states[:, 2:, :width], edges[:, 1:]], dim=2) if self.message.reach else None
        message = self.message.forward(states[:, 0, :width], states[:, 1, :width], context, tokens)
        return self.cell.forward(message, states[:, 0, : self.cell.size], place)
