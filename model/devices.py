"""Chooses the device to train on, and says why a GPU that is there cannot be used."""

import warnings
from pathlib import Path

import torch

from model.config import Config
from model.errors import TrainingError


def has_driver() -> bool:
    return Path("/dev/nvidiactl").exists()


def usable_gpus() -> int:
    """How many GPUs torch can use. By itself, torch also counts cards whose driver is too old."""
    with warnings.catch_warnings(action="ignore"):
        return torch.cuda.device_count() if torch.cuda.is_available() else 0


def unused_gpu() -> str | None:
    """Why this machine's GPU cannot be used. It is None if it can, or if there is none."""
    if usable_gpus() or not (has_driver() or torch.cuda.device_count()):
        return None
    if not torch.version.cuda:
        return "this machine has a GPU, but its torch was built without CUDA: install a CUDA build"
    return (
        f"this machine has a GPU, but torch cannot use it. Its CUDA {torch.version.cuda} needs a recent NVIDIA driver "
        "(580 or later for CUDA 13): update the driver, or install a torch built for an older CUDA"
    )


def pick_device(config: Config) -> torch.device:
    if config.trainer.device == "cuda" and not usable_gpus():
        raise TrainingError(f"device=cuda, but {unused_gpu() or 'torch finds no GPU: use device=auto or device=cpu'}")
    on_gpu = config.trainer.device != "cpu" and usable_gpus()
    return torch.device("cuda", torch.cuda.current_device()) if on_gpu else torch.device("cpu")


def check_ranks(device: str, wanted: int) -> None:
    """Each rank needs a GPU of its own. Ranks on the CPU are not limited."""
    gpus = usable_gpus() if device != "cpu" else 0
    if 0 < gpus < wanted:
        raise TrainingError(
            f"CPDG_TRAINER_RANKS is {wanted}, but this machine has {gpus} usable GPU{'s' * (gpus > 1)}: lower it"
        )
