"""Msg of Eq. 2. Each takes the node's and its partner's memory, the event's context, and the partner's neighbours."""

import torch
from torch import Tensor, nn

from model.backbone.attention import NeighbourAttention
from model.config import Config

CONTEXT = 32


class IdentityMessage(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.outputs, self.reach = 2 * config.width + CONTEXT, 0

    def forward(self, own: Tensor, other: Tensor, context: Tensor, tokens: Tensor | None) -> Tensor:
        return torch.cat([own, other, context], dim=1)


class MlpMessage(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.outputs, self.reach = config.width, 0
        self.mlp = nn.Sequential(
            nn.Linear(2 * config.width + CONTEXT, config.width), nn.ReLU(), nn.Linear(config.width, config.width)
        )

    def forward(self, own: Tensor, other: Tensor, context: Tensor, tokens: Tensor | None) -> Tensor:
        return self.mlp(torch.cat([own, other, context], dim=1))  # type: ignore[no-any-return]


class AttentionMessage(nn.Module):
    """DyRep: a node hears of its partner's neighbourhood."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.attention = NeighbourAttention(config.width, config.width, config.heads)
        self.outputs, self.reach = 2 * config.width + CONTEXT + self.attention.outputs, config.neighbours

    def forward(self, own: Tensor, other: Tensor, context: Tensor, tokens: Tensor | None) -> Tensor:
        return torch.cat([own, other, context, self.attention(other, tokens)], dim=1)


Message = IdentityMessage | MlpMessage | AttentionMessage
MESSAGES: dict[str, type[Message]] = {"identity": IdentityMessage, "mlp": MlpMessage, "attention": AttentionMessage}
