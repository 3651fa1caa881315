"""Training on several ranks, under torchrun. With one process, all of this does nothing.

Every rank walks the whole stream, so that its memory is exact, and takes its share of each step's queries.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

import torch.distributed as distributed
from torch import Tensor, nn

T = TypeVar("T")


class Step(NamedTuple):
    loss: Tensor
    examples: int  # that all ranks together took for it


def rank_count() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def my_share(part: slice) -> slice:
    """This rank's share of some consecutive queries. With fewer than there are ranks, each takes them all."""
    if not 1 < rank_count() <= part.stop - part.start:
        return part
    return slice(part.start + distributed.get_rank(), part.stop, rank_count())


def agreed(value: T) -> T:
    """Rank 0's value, so that all ranks take the same turn."""
    values = [value]
    if distributed.is_initialized():
        distributed.broadcast_object_list(values)
    return values[0]


class _Stepper(nn.Module):
    def __init__(self, parameters: list[nn.Parameter]) -> None:
        super().__init__()
        self.trained = nn.ParameterList(parameters)

    def forward(self, losses: Iterator[Step]) -> Step | None:
        return next(losses, None)


def stepper(parameters: list[nn.Parameter]) -> Callable[[Iterator[Step]], Step | None]:
    """Takes the next loss in such a way that its backward pass averages gradients over the ranks."""
    module = _Stepper(parameters)
    if distributed.is_initialized():
        return nn.parallel.DistributedDataParallel(module, find_unused_parameters=True)
    return module
