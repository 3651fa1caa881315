"""A second opinion on a link's logit, from a small network that has learned to order whole lists of candidates.

Shapes: Q queries, C candidates a query.
"""

import torch
from torch import Tensor, nn

from model.inputs.layout import InputLayout
from model.state.view import View
from model.tasks.embedding import Standardise

HIDDEN = 64
HEAD_SHARE = 0.5  # It starts from this much of the link head's logit, which helps where it has few lists to learn from.


class Ranker(nn.Module):
    """It reads the link head's last layer and logit, both nodes' inputs, and the ranker inputs, such as taste.

    The pair's other inputs reach it only through the link head. Given them directly, it did worse on validation.
    """

    trust: Tensor  # its share in the final logit

    def __init__(self, width: int, layout: InputLayout) -> None:
        super().__init__()
        inputs = width + 2 * len(layout.node_inputs) + len(layout.ranker_inputs) + 1
        self.standardise = Standardise(inputs)
        self.linear = nn.Linear(inputs, 1)
        self.mlp = nn.Sequential(
            nn.Linear(inputs, HIDDEN),
            nn.ReLU(inplace=True),
            nn.Linear(HIDDEN, HIDDEN // 2),
            nn.ReLU(inplace=True),
            nn.Linear(HIDDEN // 2, 1),
        )
        nn.init.zeros_(self.linear.weight)
        self.register_buffer("trust", torch.zeros(()))

    @staticmethod
    def inputs(view: View, hidden: Tensor, logits: Tensor) -> Tensor:
        """All that it reads, with the link head's logit last: [Q, C, *]."""
        source, candidates = view.node_inputs.split([1, logits.shape[1]], dim=1)
        parts = [hidden, source.expand_as(candidates), candidates, view.ranker_inputs, logits[..., None]]
        return torch.cat(parts, dim=2)

    @staticmethod
    def input_names(layout: InputLayout) -> list[str]:
        """The names of those that follow the link head's layer."""
        of_nodes = [f"{name}.of_{node}" for node in ("source", "candidate") for name in layout.node_inputs]
        return [*of_nodes, *layout.ranker_inputs, "logit"]

    def scale_new_inputs(self, sample: Tensor) -> None:
        """Fit the scaling of each input that it has yet to learn from. The others keep the one that they had."""
        before, is_new = (self.standardise.shift, self.standardise.scale), ~self.linear.weight[0].bool()
        self.standardise.fit(sample)
        for fitted, old in zip((self.standardise.shift, self.standardise.scale), before, strict=True):
            fitted.copy_(fitted.where(is_new, old))

    def forward(self, inputs: Tensor) -> Tensor:
        """Its own logits: [Q, C]."""
        head_logits, inputs = inputs[..., -1], self.standardise(inputs)
        learned = torch.add(self.mlp(inputs), self.linear(inputs), alpha=0.3).squeeze(2)
        return torch.add(learned, head_logits, alpha=HEAD_SHARE)
