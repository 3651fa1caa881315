"""A tensor left on the CPU fails against one on the meta device, just as it would against one on a GPU."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode

from model.pretrain.checkpoints import Checkpoints
from model.state.advance import look
from model.tasks.classes.selection import choose_examples
from model.training.class_objectives import HeadTuning, Targets, ViewedExamples
from model.training.links import FineTuning, Pretraining
from tests.model.graphs import SHOP, untrained

META = torch.device("meta")


class OneDevice(TorchFunctionMode):
    """Stricter than the meta kernels, which let some mixtures pass."""

    def __torch_function__(self, function, types, arguments=(), options=None):
        flat = [part for each in arguments for part in (each if isinstance(each, list | tuple) else [each])]
        devices = {part.device for part in flat if isinstance(part, torch.Tensor) and part.ndim}
        assert len(devices) <= 1, f"{function} mixes {devices}"
        return function(*arguments, **options or {})


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"backbone": "dyrep", "eie": "attn", "readout": "weighted"},
        {"backbone": "jodie", "eie": "mean", "aggregator": "mean", "readout": "max"},
    ],
    ids=str,
)
def test_every_objective_keeps_its_tensors_on_the_models_device(settings, monkeypatch):
    monkeypatch.setattr("model.training.streaming.prefetched", lambda items, between: items)  # a mode covers one thread
    predictor, events = untrained(batch_size=20, **settings).requires_grad_(True).to(META).train(), SHOP.events[:40]
    spec, _ = choose_examples(SHOP, predictor.config, "default", None)
    task = predictor.add_classifier(replace(spec, inputs=list(predictor.layout.class_inputs)))
    checkpoints = Checkpoints(torch.zeros(3, len(predictor.links.evolved), 8, device=META), np.arange(3))
    with OneDevice():
        objectives = [
            Pretraining(predictor, events, np.arange(40)),
            FineTuning(predictor, events, np.arange(20, 40), checkpoints, None),
        ]
        view = look(objectives[0].table, np.ones((30, 1), np.int64), np.arange(30))
        viewed = ViewedExamples(
            view, Targets(*torch.ones(2, 30, dtype=torch.long, device=META), torch.zeros(2, device=META))
        )
        for objective in [*objectives, HeadTuning(task, checkpoints, viewed, viewed)]:
            objective.start_epoch(0)
            for batch, _ in objective.steps(np.random.default_rng(0)):
                objective.loss(batch).backward()
        checkpoints.freeze(predictor.links)
    assert predictor.memory.timing.weight.grad.device == task.head.out.weight.grad.device == META
