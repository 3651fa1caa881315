"""f of Eq. 1: how each backbone reads a node's memory at a query's time."""

from torch import Tensor, nn

from model.backbone.attention import NeighbourAttention
from model.clock import GAP_INPUTS
from model.config import NetworkConfig
from model.precision import join


class IdentityEmbedding(nn.Module):
    """DyRep: the memory itself."""

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()

    def forward(self, memory: Tensor, edges: Tensor, tokens: Tensor) -> Tensor:
        return memory


class TimeEmbedding(nn.Module):
    """JODIE: memory, projected by the time since the node's last event."""

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self.drift = nn.Linear(GAP_INPUTS, config.width)

    def forward(self, memory: Tensor, edges: Tensor, tokens: Tensor) -> Tensor:
        return memory * (1 + self.drift(edges[:, 0, :GAP_INPUTS]))


class AttentionEmbedding(nn.Module):
    """TGN: one layer of attention over the memory of the node's recent partners."""

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self.attention = NeighbourAttention(config.width, config.width, config.heads)
        self.merge = nn.Linear(config.width + self.attention.outputs, config.width)

    def forward(self, memory: Tensor, edges: Tensor, tokens: Tensor) -> Tensor:
        return self.merge(join([memory, self.attention(memory, tokens)]))


Embedding = IdentityEmbedding | TimeEmbedding | AttentionEmbedding
EMBEDDINGS: dict[str, type[Embedding]] = {
    "identity": IdentityEmbedding,
    "time": TimeEmbedding,
    "attention": AttentionEmbedding,
}
