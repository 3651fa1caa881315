"""Checks the CUDA path against the CPU's, and times it beside the peer on the same card.

It needs only model/, NumPy, Numba, scikit-learn, LightGBM, xxhash, safetensors and PyTorch Geometric.
It makes its own data, and runs each case with and without `cuda_graphs`. With --device cpu it checks itself.

    python -m benchmarks.gpu
"""

import argparse
import copy
import json
from collections.abc import Iterator

import numpy as np
import torch

from benchmarks.skewed import skewed
from benchmarks.training import our_rates, peer_rate
from model.config import BACKBONES, Config
from model.evaluation.splits import PAPER_SHARES
from model.events import Dataset, Events, Labels
from model.inference import GraphState
from model.predictor import Predictor
from model.training.pipeline import train


def scores(predictor: Predictor, events: Events) -> np.ndarray:
    logits = GraphState(predictor).backtest(events, events.ends[-2000:], events.time[-2000:])
    return torch.from_numpy(logits).sigmoid().numpy()


def check(backbone: str, device: str) -> Iterator[dict[str, float]]:
    """Yields a result without `cuda_graphs`, and then one with it."""
    events = skewed(20_000, 2000)
    data = Dataset(events, Labels.of_events(events, np.where(events.dst % 3 == 0, "a", "b").astype(object)))
    settings = {"backbone": backbone, "pretrain_epochs": 2, "class_epochs": 1, "batch_size": 200, "from_base": False}
    ap_on_cpu = train(data, Config.of(**settings, device="cpu"), PAPER_SHARES).report["link"]["ap"]
    for graphed in (False, True):
        trained = train(data, Config.of(**settings, device=device, cuda_graphs=graphed), PAPER_SHARES)
        model, ap = trained.predictor, trained.report["link"]["ap"]
        difference = float(np.abs(scores(model, events) - scores(copy.deepcopy(model).cpu(), events)).max())
        result = {"cuda_graphs": graphed, "largest_score_difference": difference, "ap": ap, "ap_on_cpu": ap_on_cpu}
        assert difference < 1e-4 and abs(ap - ap_on_cpu) < 0.02, result
        yield result


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--events", type=int, default=1_000_000)
    given = parser.parse_args()
    for name in BACKBONES:
        for checked in check(name, given.device):
            print(json.dumps({"backbone": name, **checked}), flush=True)
    for skew in (1.5, 3):
        stream = skewed(given.events, given.events // 10, skew=skew)
        print(json.dumps({"skew": skew, "pyg": peer_rate(stream, given.device)}), flush=True)
        for graphed in (False, True):
            pretrain, finetune = our_rates(stream, device=given.device, cuda_graphs=graphed)
            print(
                json.dumps({"skew": skew, "cuda_graphs": graphed, "pretrain": pretrain, "finetune": finetune}),
                flush=True,
            )
