"""How soon two nodes will meet: a survival model over the link task, whose answers compare across sources.

The time to come is cut into windows, each twice as long as the one before. The network gives the expected number of
first meetings in each, so the probability of a meeting never falls as the time allowed grows.

Shapes: Q queries, C candidates a query, W windows.
"""

import numpy as np
import torch
from torch import Tensor, nn

from model.events import Array
from model.inputs.layout import InputLayout
from model.state.view import View
from model.tasks.embedding import Standardise

WINDOWS, HIDDEN = 16, 64


def window_ends(longest: int) -> Array:
    return longest / 2.0 ** np.arange(WINDOWS - 1, -1, -1)


def exposures(longest: int, spans: Array) -> Array:
    """The share of each window that lies within each of these lengths of time: [*, W]."""
    ends = window_ends(longest)
    lengths = np.diff(ends, prepend=0)
    return ((spans[..., None] - (ends - lengths)) / lengths).clip(0, 1).astype(np.float32)


class MeetingRates(nn.Module):
    def __init__(self, width: int, layout: InputLayout) -> None:
        super().__init__()
        inputs = width + 2 * len(layout.node_inputs) + len(layout.pair_inputs) + 1
        self.standardise = Standardise(inputs)
        self.linear = nn.Linear(inputs, 1, bias=False)
        self.mlp = nn.Sequential(
            nn.Linear(inputs, HIDDEN),
            nn.ReLU(inplace=True),
            nn.Linear(HIDDEN, HIDDEN),
            nn.ReLU(inplace=True),
            nn.Linear(HIDDEN, WINDOWS),
        )
        nn.init.zeros_(self.linear.weight)
        self.level = nn.Parameter(torch.zeros(WINDOWS))

    @staticmethod
    def inputs(view: View, hidden: Tensor, logits: Tensor) -> Tensor:
        """All that it reads, with the link's logit last: [Q, C, *]."""
        source, candidates = view.node_inputs.split([1, logits.shape[1]], dim=1)
        return torch.cat([hidden, source.expand_as(candidates), candidates, view.pair_inputs, logits[..., None]], dim=2)

    def forward(self, inputs: Tensor) -> Tensor:
        """The log of the expected number in each window: [Q, C, W]."""
        logits, inputs = inputs[..., -1:], self.standardise(inputs)
        return (self.mlp(inputs) + 0.3 * self.linear(inputs)).float() + 0.7 * logits + self.level
