"""A task's own embedding of a node: z of Eq. 1, and the evolution information that enhances it (Eq. 19).

Shapes: Q queries, N nodes a query.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from model.backbone.embeddings import EMBEDDINGS, AttentionEmbedding
from model.config import NetworkConfig
from model.eie import EIE_WIDTH, Evolution
from model.state.view import View


class Standardise(nn.Module):
    """Shifts and scales each input by what a sample showed."""

    shift: Tensor
    scale: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("shift", torch.zeros(size))
        self.register_buffer("scale", torch.ones(size))

    def fit(self, sample: Tensor) -> None:
        sample = sample.flatten(0, -2)
        self.scale = 1 / (sample.std(0, correction=0) + 0.05).clamp(min=0.1)
        self.shift = -sample.mean(0) * self.scale

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.addcmul(self.shift, inputs, self.scale)


class Encoder(nn.Module):
    """Computes z for every node of a view: [Q * N, width]."""

    def __init__(self, config: NetworkConfig, node_inputs: int, features: int) -> None:
        super().__init__()
        self.width, self.reads_inputs = config.width, config.traces
        self.embedding = EMBEDDINGS[config.parts.embedding](config)
        if self.reads_inputs:
            self.standardise = Standardise(node_inputs)
            self.inputs = nn.Linear(node_inputs, config.width)
            self.features = nn.Parameter(torch.zeros(features, config.width))

    def own(self, view: View) -> Tensor:
        """Each node's memory, with its inputs and the features of its newest event added."""
        states = view.states.flatten(0, 1)
        if not self.reads_inputs:
            return states[:, : self.width]
        own = states[:, : self.width] + self.inputs(self.standardise(view.node_inputs.flatten(0, 1)))
        return torch.addmm(own, states[:, -len(self.features) :], self.features) if len(self.features) else own

    def forward(self, view: View) -> Tensor:
        return self.embedding(self.own(view), view.edges.flatten(0, 1), view.tokens.flatten(0, 1))

    def attention_weights(self, view: View) -> Tensor | None:
        """The weight of each node's neighbours, as a mean over the heads. None for a backbone with no attention."""
        if not isinstance(self.embedding, AttentionEmbedding):
            return None
        attention = self.embedding.attention
        return attention.weights(attention.queries(self.own(view)), view.tokens.flatten(0, 1)).mean(1)


class Enhanced(NamedTuple):
    """The two halves of Eq. 19, each [Q * N, *]."""

    embedding: Tensor
    evolution: Tensor


class Task(nn.Module):
    """The layers that every task has over the shared memory."""

    evolved: Tensor  # MLP(EI) of each known node, which is constant once training is over

    def __init__(self, config: NetworkConfig, node_inputs: int, features: int, known: int) -> None:
        super().__init__()
        self.encoder = Encoder(config, node_inputs, features)
        self.evolution = None if config.eie == "none" else Evolution(config.eie, config.width)
        self.register_buffer("evolved", torch.zeros(1 + known, EIE_WIDTH))

    def enhanced(self, view: View, fused: Tensor | None = None) -> Enhanced:
        """Training passes each node's EI as `fused`, so that the evolution layers get gradients."""
        if fused is None or self.evolution is None:
            return Enhanced(self.encoder(view), torch.embedding(self.evolved, view.known.flatten()))
        return Enhanced(self.encoder(view), self.evolution(fused))
