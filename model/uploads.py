"""Moves arrays between the host and the model's device. No copy makes its caller wait for a GPU."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from model.events import Array
from model.paging import paged_zeros


def upload(array: Array, device: torch.device) -> Tensor:
    """On the CPU, the tensor shares the array's memory. A copy to a GPU starts from pinned memory, so nothing waits."""
    tensor = torch.from_numpy(array)
    if device.type == "cpu":
        return tensor
    if device.type != "cuda":
        return tensor.to(device)
    with torch.cuda.device(device):  # A new thread would otherwise take memory on the first GPU too.
        pinned = torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=True)
        np.copyto(pinned.numpy(), array)  # torch's own copy would start a team of threads in each caller's thread
        return pinned.to(device, non_blocking=True)


def zeros_on(device: torch.device, shape: tuple[int, ...], dtype: torch.dtype = torch.float32) -> Tensor:
    """A tensor that is paged if it is on the host."""
    if device.type != "cpu" or not math.prod(shape):
        return torch.zeros(shape, dtype=dtype, device=device)
    return torch.from_numpy(paged_zeros(math.prod(shape) * dtype.itemsize, np.uint8)).view(dtype).view(shape)


def start_copy(targets: list[Tensor], sources: list[Tensor]) -> Callable[[], None]:
    """Begin to copy tensors. The targets may be read once the function that this returns has been called."""
    if targets[0].device == sources[0].device:
        torch._foreach_copy_(targets, sources)
        return lambda: None
    pinned = [torch.empty(source.shape, dtype=source.dtype, pin_memory=True) for source in sources]
    for staged, source in zip(pinned, sources, strict=True):
        staged.copy_(source, non_blocking=True)
    arrived = torch.cuda.Event()
    arrived.record()

    def finish() -> None:
        arrived.synchronize()
        torch._foreach_copy_(targets, pinned)

    return finish
