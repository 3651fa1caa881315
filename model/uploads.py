"""Moves arrays to the model's device."""

import numpy as np
import torch
from torch import Tensor

from model.events import Array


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
