"""bfloat16 for optimiser steps. State, and every score that is reported or served, stay float32."""

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor


def low_precision(device: torch.device) -> torch.autocast:
    """On only where the hardware has it."""
    native = torch.cuda.is_bf16_supported(False) if device.type == "cuda" else torch.cpu._is_avx512_bf16_supported()
    return torch.autocast(device.type, torch.bfloat16, enabled=native)


def _is_low() -> bool:
    return torch.is_autocast_enabled("cpu") or torch.is_autocast_enabled("cuda")


def full_precision(device: torch.device) -> AbstractContextManager[object]:
    return torch.autocast(device.type, enabled=False) if _is_low() else nullcontext()


def join(parts: list[Tensor]) -> Tensor:
    """Concatenate the inputs of a layer. Left to itself, torch.cat takes a very slow path for mixed types."""
    if _is_low():
        parts = [part.bfloat16() for part in parts]
    return torch.cat(parts, dim=-1)
