"""Msg of Eq. 2. Each takes the node's and its partner's memory, the event's context, and the partner's neighbours."""

from torch import Tensor, nn

from model.backbone.attention import NeighbourAttention
from model.config import NetworkConfig
from model.precision import join

CONTEXT = 32  # the size of the part of a message that describes the event


class IdentityMessage(nn.Module):
    """The partner's memory and the context. The node's own memory is left out, since the cell reads it anyway."""

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self.outputs, self.reach = config.width + CONTEXT, 0

    def forward(self, own: Tensor, other: Tensor, context: Tensor, tokens: Tensor | None) -> Tensor:
        return join([other, context])


class MlpMessage(nn.Module):
    """A small network over both memories and the context."""

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self.outputs, self.reach = config.width, 0
        self.mlp = nn.Sequential(
            nn.Linear(2 * config.width + CONTEXT, config.width), nn.ReLU(), nn.Linear(config.width, config.width)
        )

    def forward(self, own: Tensor, other: Tensor, context: Tensor, tokens: Tensor | None) -> Tensor:
        return self.mlp(join([own, other, context]))


class AttentionMessage(nn.Module):
    """DyRep: a node hears of its partner's neighbourhood."""

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self.attention = NeighbourAttention(config.width, config.width, config.heads)
        self.outputs, self.reach = config.width + CONTEXT + self.attention.outputs, config.neighbours

    def forward(self, own: Tensor, other: Tensor, context: Tensor, tokens: Tensor | None) -> Tensor:
        return join([other, context, self.attention(own, tokens)])


Message = IdentityMessage | MlpMessage | AttentionMessage
MESSAGES: dict[str, type[Message]] = {"identity": IdentityMessage, "mlp": MlpMessage, "attention": AttentionMessage}
