"""All that the model is shown about some queries."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor


class View(NamedTuple):
    """Records as of each query's time. Training windows and live queries both give one.

    Shapes: Q queries, N nodes a query (a source, then its candidates), K neighbours.
    """

    states: Tensor  # [Q, N, Memory.size]
    edges: Tensor  # [Q, N, K, EDGE_INPUTS] of the node's newest events
    tokens: Tensor  # [Q, N, K, width + EDGE_INPUTS] what attention reads: each partner's memory and edge
    known: Tensor  # [Q, N] each node's row in the model's per-node tables, or 0
    vectors: Tensor  # [Q, N] its row among the learned vectors, or 0
    node_inputs: Tensor  # [Q, N, *] in the order of the InputLayout's names
    pair_inputs: Tensor  # [Q, N - 1, *]
    class_inputs: Tensor  # [Q, *] when N is 1
    ranker_inputs: Tensor  # [Q, N - 1, *], with no column while the model has no taste

    def select(self, queries: Tensor | slice) -> "View":
        return View(*(part[queries] for part in self))

    @staticmethod
    def join(views: Sequence["View"]) -> "View":
        return View(*(torch.cat(parts) for parts in zip(*views, strict=True)))
