"""Training on several ranks, under torchrun. With one process, all of this does nothing.

Every rank walks the whole stream, so that its memory is exact, and takes its share of each step's queries.
"""

from collections.abc import Callable
from typing import Any

import torch.distributed as distributed
from torch import Tensor, nn


def rank_count() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def my_share(part: slice) -> slice:
    """This rank's share of some consecutive queries. With fewer than there are ranks, each takes them all."""
    if not 1 < rank_count() <= part.stop - part.start:
        return part
    return slice(part.start + distributed.get_rank(), part.stop, rank_count())


def agreed[T](value: T) -> T:
    """Rank 0's value, so that all ranks take the same turn."""
    values = [value]
    if distributed.is_initialized():
        distributed.broadcast_object_list(values)
    return values[0]


class _Loss(nn.Module):
    def __init__(self, loss: Callable[[Any], Tensor], parameters: list[nn.Parameter]) -> None:
        super().__init__()
        self.loss, self.trained = loss, nn.ParameterList(parameters)

    def forward(self, batch: Any) -> Tensor:
        return self.loss(batch)


def over_ranks(loss: Callable[[Any], Tensor], parameters: list[nn.Parameter]) -> Callable[[Any], Tensor]:
    """The same loss, with a backward pass that averages the gradients over the ranks."""
    if distributed.is_initialized():
        return nn.parallel.DistributedDataParallel(_Loss(loss, parameters), find_unused_parameters=True)
    return loss
