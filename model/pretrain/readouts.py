"""Eq. 9: pools the memory of each subgraph's nodes."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from model.pretrain.samplers import Subgraphs
from model.uploads import upload


class Bags(NamedTuple):
    """Subgraphs as `embedding_bag` takes them."""

    nodes: Tensor
    offsets: Tensor
    weights: Tensor | None  # for each subgraph in a mean, and for each node in a weighted mean


def bags_of(subgraphs: Subgraphs, kind: str, device: torch.device) -> Bags:
    """`weighted` is a mean in which the root and each hop have equal shares."""
    ends, weights = subgraphs.hop_ends, None
    sizes = np.diff(ends.ravel(), prepend=0).reshape(ends.shape)
    if kind == "mean":
        weights = 1 / sizes.sum(1, keepdims=True, dtype=np.float32)
    elif kind == "weighted":
        shares = 1 / (sizes.clip(1) * np.count_nonzero(sizes, axis=1, keepdims=True))
        weights = np.repeat(shares.ravel().astype(np.float32), sizes.ravel())
    offsets = (ends[:, 0] - 1).astype(subgraphs.nodes.dtype)
    return Bags(
        upload(subgraphs.nodes, device), upload(offsets, device), None if weights is None else upload(weights, device)
    )


def readout(states: Tensor, bags: Bags, kind: str) -> Tensor:
    nodes, offsets, weights = bags
    if kind == "min":
        rows, nodes = nodes.unique(return_inverse=True)
        return -F.embedding_bag(nodes, -states[rows], offsets.long(), mode="max")
    if weights is None:
        return F.embedding_bag(nodes, states, offsets, mode="max")
    if kind == "mean":  # a sum has a faster path in torch
        return F.embedding_bag(nodes, states, offsets, mode="sum") * weights
    return F.embedding_bag(nodes, states, offsets, mode="sum", per_sample_weights=weights)
