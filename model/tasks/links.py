"""The link task: how likely a source is to meet each of its candidates.

Shapes: Q queries, N nodes a query (a source and its candidates).
"""

from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from model.backbone.messages import CONTEXT
from model.config import NetworkConfig
from model.eie import EIE_WIDTH
from model.inputs.layout import InputLayout
from model.precision import join
from model.state.view import View
from model.tasks.embedding import Standardise, Task


class LinkHead(nn.Module):
    """Eq. 15, on the enhanced embeddings of Eq. 19."""

    def __init__(self, config: NetworkConfig, pair_inputs: int) -> None:
        super().__init__()
        width, hidden = config.width, 2 * config.width
        self.reads_inputs = config.traces
        self.node = nn.Linear(width + EIE_WIDTH + (CONTEXT if config.vectors else 0), width)
        with torch.no_grad():  # Pre-training has no EIE, and fine-tuning must start where it stopped.
            self.node.weight[:, width : width + EIE_WIDTH] = 0
        self.source = nn.Linear(width, width)
        if self.reads_inputs:
            self.standardise = Standardise(pair_inputs)
        self.mlp = nn.Sequential(
            nn.Linear(3 * width + (pair_inputs if self.reads_inputs else 0), hidden),
            nn.ReLU(inplace=True),
            nn.Linear(hidden, width),
            nn.ReLU(inplace=True),
            nn.Linear(width, 1),
        )

    def forward(self, nodes: list[Tensor], pair_inputs: Tensor) -> tuple[Tensor, Tensor]:
        """`nodes` are the parts of each node's embedding, each [Q * N, *].

        Returns the last hidden layer, [Q, N - 1, width], and the logits, [Q, N - 1].
        """
        queries, candidates, _ = pair_inputs.shape
        hidden = self.node(join(nodes)).view(queries, candidates + 1, -1)
        src, dst = hidden.split([1, candidates], dim=1)
        _, *layers, out = self.mlp
        first = cast(nn.Linear, self.mlp[0])
        of_source, of_pair, of_inputs = first.weight.tensor_split([hidden.shape[2], 3 * hidden.shape[2]], dim=1)
        # The first layer is applied by parts: a source counts once for all its candidates, and inputs need no gradient.
        hidden = F.linear(join([dst.relu(), self.source(src) * dst]), of_pair) + F.linear(
            src.relu(), of_source, first.bias
        )
        if self.reads_inputs:
            hidden = hidden + F.linear(self.standardise(pair_inputs), of_inputs)
        for layer in layers:
            hidden = layer(hidden)
        return hidden, out(hidden).squeeze(2)


class LinkTask(Task):
    def __init__(self, config: NetworkConfig, layout: InputLayout, features: int, known: int) -> None:
        super().__init__(config, len(layout.node_inputs), features, known)
        self.head = LinkHead(config, len(layout.pair_inputs))

    def standardise_by(self, sample: View) -> None:
        self.encoder.standardise.fit(sample.node_inputs)
        self.head.standardise.fit(sample.pair_inputs)
