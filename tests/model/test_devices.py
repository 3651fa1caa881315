"""A tensor left on the CPU fails against one on the meta device, just as it would against one on a GPU."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from benchmarks.skewed import skewed
from model.backbone.memory import Memory
from model.config import Config
from model.pretrain.checkpoints import Checkpoints
from model.state.advance import look
from model.tasks.classes.selection import choose_examples
from model.training.class_objectives import HeadTuning, Targets, ViewedExamples
from model.training.links import FineTuning, Pretraining
from model.training.start import new_predictor
from model.training.streaming import StreamObjective
from tests.model.graphs import SHOP, untrained

META = torch.device("meta")


class OneDevice(TorchFunctionMode):
    """Stricter than the meta kernels, which let some mixtures pass."""

    def __torch_function__(self, function, types, arguments=(), options=None):
        flat = [part for each in arguments for part in (each if isinstance(each, list | tuple) else [each])]
        devices = {part.device for part in flat if isinstance(part, torch.Tensor) and part.ndim}
        assert len(devices) <= 1, f"{function} mixes {devices}"
        return function(*arguments, **options or {})


@pytest.fixture
def on_meta(monkeypatch):
    """Moves a model to the meta device. No weights can be copied back from there, so the host's stay as they were."""
    monkeypatch.setattr(
        StreamObjective, "steps", steps_on_host
    )  # That also keeps them in the thread that a mode covers.

    def move(predictor):
        on_host = copy.deepcopy(predictor.memory).eval()
        monkeypatch.setattr(Memory, "for_steps", lambda _: on_host)
        return predictor.requires_grad_(True).to(META).train()

    return move


def steps_on_host(objective, random):
    return objective.batches(objective.predictor.memory.for_steps(), random)


class Operations(TorchDispatchMode):
    """Counts those that would launch a kernel on the device."""

    count = 0

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        self.count += not function.is_view and any(getattr(each, "is_meta", False) for each in tree_leaves(arguments))
        return function(*arguments, **options or {})


@pytest.mark.parametrize("backbone", ["tgn", "jodie", "dyrep"])
def test_a_step_has_fixed_shapes_and_few_operations_whatever_its_hubs_and_its_size(backbone, on_meta):
    counts = set()
    for skew, size in ((1, 50), (8, 400)):
        events, shapes = skewed(4 * size, 500, skew=skew), set()
        predictor = on_meta(new_predictor(Config.of(backbone=backbone, width=8, batch_size=size), events))
        (objective := Pretraining(predictor, events, np.arange(len(events)))).start_epoch(0)
        steps = objective.steps(np.random.default_rng(0))
        next(steps)  # The first one allocates.
        for _ in range(3):
            predictor.zero_grad()
            with Operations() as operations:
                objective.loss(batch := next(steps).batch).backward()
            counts.add(operations.count)
            shapes.add(tuple(leaf.shape for leaf in tree_leaves(batch)))
        assert len(shapes) == 1
    assert len(counts) == 1 and 100 < min(counts) < 400


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"backbone": "dyrep", "eie": "attn", "readout": "weighted"},
        {"backbone": "jodie", "eie": "mean", "aggregator": "mean", "readout": "max"},
    ],
    ids=str,
)
def test_every_objective_keeps_its_tensors_on_the_models_device(settings, on_meta):
    predictor, events = on_meta(untrained(batch_size=20, **settings)), SHOP.events[:40]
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
