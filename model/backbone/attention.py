"""Attention over a node's recent events, for TGN's embedding and DyRep's message."""

import torch
from torch import Tensor, nn

from model.backbone.edges import EDGE_INPUTS, PRESENT
from model.precision import full_precision


class NeighbourAttention(nn.Module):
    """Multi-head attention of a node over its neighbours.

    The key projection is folded into the query, and the value projection into the layer that reads the result, so
    there is no matrix product for each neighbour.

    Shapes: M nodes, K neighbours, H heads, D the width of memory, T = D + EDGE_INPUTS.
    """

    def __init__(self, inputs: int, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.width, self.token = heads, width, width + EDGE_INPUTS
        self.outputs = heads * self.token
        self.query = nn.Linear(inputs, self.outputs)

    def forward(self, own: Tensor, tokens: Tensor) -> Tensor:
        """[M, inputs], [M, K, T] -> [M, H * T]. A node with no neighbours gets zeros, as all its tokens are zero."""
        query = self.queries(own)
        with full_precision(tokens.device):  # these small products are slower in bfloat16
            return torch.bmm(self.weights(query, tokens), tokens).flatten(1)

    def queries(self, own: Tensor) -> Tensor:
        return self.query(own).view(-1, self.heads, self.token).float()

    def weights(self, query: Tensor, tokens: Tensor) -> Tensor:
        """The share of its attention that each head gives each neighbour: [M, H, K]."""
        absent = (tokens[:, None, :, self.width + PRESENT] - 1) * 1e4
        scores = torch.add(absent, torch.bmm(query, tokens.mT), alpha=self.token**-0.5)
        # Softmax runs many times faster along the leading dimension than along a short last one.
        return scores.permute(2, 0, 1).softmax(0).permute(1, 2, 0).contiguous()
