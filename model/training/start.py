"""The model that training starts from: a new one, or a pre-trained one moved onto another log."""

from dataclasses import replace

import numpy as np
import torch

from model.clock import Clock
from model.config import ENCODER_SETTINGS, Config
from model.devices import pick_device
from model.errors import TrainingError
from model.evaluation.negatives import other_destinations
from model.events import Events
from model.features import FeatureEncoder
from model.predictor import Predictor
from model.state.replay import replay
from model.state.sweep import VECTOR_AFTER
from model.state.view import View

SCALING_EVENTS = 200_000
SCALING_QUERIES = 5000
DESTINATION_SAMPLE = 10_000  # keys are hashes, so the lowest are a random sample


def _blank(config: Config, events: Events, clock: Clock) -> Predictor:
    nodes, counts = np.unique(events.ends, return_counts=True)
    vectors = min(config.vectors, int((counts >= VECTOR_AFTER).sum()))
    torch.manual_seed(config.seed)
    nodes, destinations = nodes[np.argsort(-counts, kind="stable")], np.unique(events.dst)[:DESTINATION_SAMPLE]
    return Predictor(config, clock, FeatureEncoder.fit(events), nodes, destinations, vectors)


def new_predictor(config: Config, events: Events) -> Predictor:
    predictor = _blank(config, events, Clock.fit(events, config.interval))
    if config.traces:
        _scale_inputs(predictor, events[-SCALING_EVENTS:])
    return predictor.eval().to(pick_device(config))


def _scale_inputs(predictor: Predictor, events: Events) -> None:
    table = predictor.table()
    stream = predictor.stream(table, events)
    sample = stream.cut(slice(None, None, len(events) // SCALING_QUERIES + 1))
    pool = np.union1d(stream.ends[:, 1], [0])
    negatives = other_destinations(pool, sample.ends[:, 1], 1, np.random.default_rng(predictor.config.seed))
    queries = stream.before(np.hstack([sample.ends, negatives]), sample.time)
    view = View.join(list(replay(predictor, table, stream, queries)))
    predictor.links.encoder.standardise.fit(view.node_inputs)
    predictor.link_head.standardise.fit(view.pair_inputs)


def shares_nodes(pretrained: Predictor, events: Events) -> bool:
    return bool(pretrained.known.find(events.ends).any())


@torch.no_grad()
def adopt(pretrained: Predictor, config: Config, events: Events) -> Predictor:
    """Pre-trained weights in a model of these events.

    Feature columns and nodes that both know keep their weights. A new feature starts at zero weight.
    """
    if changed := [name for name in ENCODER_SETTINGS if getattr(config, name) != getattr(pretrained.config, name)]:
        raise TrainingError(f"fine-tuning cannot change {', '.join(changed)} of a pre-trained model: train in full")
    clock = Clock.fit(events, config.interval)
    if shares_nodes(pretrained, events):  # The weights have learned this graph's time scales, so those stay.
        same_interval = config.interval == pretrained.config.interval
        clock = pretrained.clock if same_interval else replace(pretrained.clock, interval=clock.interval)
    predictor = _blank(config, events, clock)
    weights, old_columns = predictor.state_dict(), pretrained.features.columns
    for name, old in pretrained.state_dict().items():
        if name.endswith(".features"):
            for at, column in enumerate(predictor.features.columns):
                weights[name][at] = old[old_columns.index(column)].cpu() if column in old_columns else 0
        elif name == "memory.vectors":
            rows = np.append(0, pretrained.known.find(predictor.nodes.numpy()[: len(weights[name]) - 1]))
            weights[name].copy_(old.cpu()[np.where(rows < len(old), rows, 0)])
        elif name not in ("nodes", "destinations") and not name.startswith(("links.evol", "class")):
            weights[name].copy_(old)
    return predictor.eval().to(pick_device(config))
