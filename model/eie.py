"""Evolution information: fuses a node's memory checkpoints (Eq. 18) and maps them for the task (Eq. 19)."""

import torch
from torch import Tensor, nn

from model.precision import full_precision

EIE_WIDTH = 16


class MeanFusion(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.outputs = width

    def forward(self, checkpoints: Tensor, usable: Tensor) -> Tensor:
        return (checkpoints * usable[..., None]).sum(0) / usable.sum(0).clamp(min=1)[:, None]


class AttentionFusion(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.outputs = width
        self.score = nn.Sequential(nn.Linear(width, EIE_WIDTH), nn.Tanh(), nn.Linear(EIE_WIDTH, 1))

    def forward(self, checkpoints: Tensor, usable: Tensor) -> Tensor:
        weights = self.score(checkpoints).masked_fill(~usable[..., None], -1e4).softmax(0)
        return (weights * checkpoints).sum(0)


class GruFusion(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.outputs = EIE_WIDTH
        self.gru = nn.GRU(width, EIE_WIDTH)

    def forward(self, checkpoints: Tensor, usable: Tensor) -> Tensor:
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):  # or a GPU would round to three digits
            states, _ = self.gru(checkpoints)
        newest = (usable.sum(0) - 1).clamp(min=0)
        return states.gather(0, newest[None, :, None].expand(1, -1, EIE_WIDTH))[0]


FUSIONS: dict[str, type[MeanFusion | AttentionFusion | GruFusion]] = {
    "mean": MeanFusion,
    "attn": AttentionFusion,
    "gru": GruFusion,
}


class Evolution(nn.Module):
    """The EIE layers of one task: a fusion, and then an MLP. Shapes: L checkpoints, M nodes, D the width."""

    def __init__(self, kind: str, width: int) -> None:
        super().__init__()
        self.fusion = FUSIONS[kind](width)
        self.mlp = nn.Sequential(nn.Linear(self.fusion.outputs, EIE_WIDTH), nn.ReLU(), nn.Linear(EIE_WIDTH, EIE_WIDTH))
        self.default = nn.Parameter(torch.zeros(EIE_WIDTH))

    def fuse(self, checkpoints: Tensor, taken: Tensor) -> Tensor:
        """Compute EI for each node m from its first taken[m] checkpoints: [L, M, D] -> [M, *].

        A later checkpoint would hold the future. The result is all zeros for a node that they do not know.
        """
        usable = torch.arange(len(checkpoints), device=taken.device)[:, None] < taken
        seen = (taken > 0) & checkpoints[taken - 1, torch.arange(len(taken), device=taken.device)].any(dim=1)
        with full_precision(taken.device):  # M differs from step to step, and bfloat16 compiles code for each shape
            return self.fusion(checkpoints.float(), usable) * seen[:, None]

    def forward(self, fused: Tensor) -> Tensor:
        return torch.where(fused.any(dim=1, keepdim=True), self.mlp(fused), self.default)
