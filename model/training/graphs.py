"""Replays an optimiser step as a CUDA graph. Launched one by one, its small kernels would leave the GPU mostly idle."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_unflatten

REPEATS_BEFORE_CAPTURE = 3


class Graphed:
    """Wraps a function of a batch, which is any nesting of tuples and lists with tensors or None in it.

    Once several batches in a row have the same shapes, the function is captured, and replayed for each later batch
    with those shapes. So it must launch the same kernels for them all, and never wait for the GPU.
    """

    def __init__(self, function: Callable[[Any], Tensor]) -> None:
        self.function, self.stream = function, torch.cuda.Stream()
        self.captured_shapes: object = None
        self.last_shapes: object = None
        self.repeats = 0
        self.inputs: list[Tensor] = []  # that the graph reads

    def __call__(self, batch: Any) -> Tensor:
        """The result holds only until the next call."""
        leaves, nesting = tree_flatten(batch)
        shapes = (nesting, [None if leaf is None else leaf.shape for leaf in leaves])
        self.repeats, self.last_shapes = self.repeats + 1 if shapes == self.last_shapes else 1, shapes
        if shapes == self.captured_shapes:
            torch._foreach_copy_(self.inputs, _tensors(leaves))
            self.graph.replay()
            return self.output
        if self.repeats < REPEATS_BEFORE_CAPTURE:
            return self.function(batch)
        copies = [None if leaf is None else leaf.clone() for leaf in leaves]
        self.captured_shapes, self.inputs = shapes, _tensors(copies)
        return self._run_and_capture(tree_unflatten(copies, nesting))

    def _run_and_capture(self, batch: Any) -> Tensor:
        """A capture computes nothing. The run before it also lets the libraries set themselves up for its stream."""
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            result = self.function(batch)
        torch.cuda.current_stream().wait_stream(self.stream)
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph, stream=self.stream, capture_error_mode="thread_local"):
            self.output = self.function(batch)  # Other threads go on preparing batches meanwhile.
        return result


def _tensors(leaves: list[Tensor | None]) -> list[Tensor]:
    return [leaf for leaf in leaves if leaf is not None and leaf.numel()]
