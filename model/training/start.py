"""The model that training starts from: a new one, a pre-trained one moved onto another log, or a serving one."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from model.clock import Clock
from model.config import ENCODER_SETTINGS, Config
from model.description import ModelDescription
from model.devices import pick_device
from model.errors import TrainingError
from model.evaluation.negatives import other_destinations
from model.events import Events
from model.features import FeatureEncoder
from model.inputs.layout import InputLayout, shared_blocks
from model.predictor import Predictor
from model.state.reading import VECTOR_AFTER
from model.state.replay import replay
from model.state.view import View

SCALING_EVENTS = 200_000
SCALING_QUERIES = 5000
DESTINATION_SAMPLE = 10_000  # Keys are hashes, so the lowest are a random sample.


def _blank(config: Config, events: Events, clock: Clock, blocks: list[str]) -> Predictor:
    """A model of these events, with random weights."""
    description = ModelDescription(
        config=config,
        clock=clock,
        features=FeatureEncoder.fit(events),
        blocks=blocks,
        bipartite=False,
        trained_through=int(events.time[0]),
        sides=[],
        two_sided=None,
        no_links="",
        tasks={},
        untrained_tasks={},
    )
    nodes, counts = np.unique(events.ends, return_counts=True)
    vectors = min(config.network.vectors, int((counts >= VECTOR_AFTER).sum()))
    nodes, destinations = nodes[np.argsort(-counts, kind="stable")], np.unique(events.dst)[:DESTINATION_SAMPLE]
    torch.manual_seed(config.trainer.seed)
    return Predictor(description, nodes, destinations, vectors)


def new_predictor(config: Config, events: Events) -> Predictor:
    predictor = _blank(config, events, Clock.fit(events, config.network.interval), shared_blocks(config))
    if config.network.traces:
        _standardise_inputs(predictor, events[-SCALING_EVENTS:])
    return predictor.eval().to(pick_device(config))


def _standardise_inputs(predictor: Predictor, events: Events) -> None:
    """Fit the link task's scaling on a sample of true and false links."""
    table = predictor.table()
    stream = table.stream(events)
    sample = stream.cut(slice(None, None, len(events) // SCALING_QUERIES + 1))
    pool, random = np.union1d(stream.ends[:, 1], [0]), np.random.default_rng(predictor.config.trainer.seed)
    nodes = np.hstack([sample.ends, other_destinations(pool, sample.ends[:, 1], 1, random)])
    view = View.join(list(replay(table, stream, stream.queries_before(nodes, sample.time))))
    predictor.links.encoder.standardise.fit(view.node_inputs)
    predictor.links.head.standardise.fit(view.pair_inputs)


def shares_nodes(pretrained: Predictor, events: Events) -> bool:
    return bool(pretrained.known.find(events.ends).any())


@torch.no_grad()
def adopt(pretrained: Predictor, config: Config, events: Events) -> Predictor:
    """A model of these events, with a pre-trained model's memory, link encoder and link head.

    Feature columns and nodes that both know keep their weights. A new feature starts at zero weight.
    """
    ours, theirs = config.network, pretrained.config.network
    if changed := [name for name in ENCODER_SETTINGS if getattr(ours, name) != getattr(theirs, name)]:
        raise TrainingError(f"fine-tuning cannot change {', '.join(changed)} of a pre-trained model: train in full")
    clock, old = Clock.fit(events, ours.interval), pretrained.description
    if shares_nodes(pretrained, events):  # The weights have learned this graph's time scales, so those stay.
        clock = old.clock if ours.interval == theirs.interval else replace(old.clock, interval=clock.interval)
    kept, wanted = pretrained.layout.names_before_ranking(), InputLayout(shared_blocks(config))
    for_ranker = [name for name in wanted.names_for(None) if name not in wanted.names_before_ranking()]
    predictor = _blank(config, events, clock, [*kept, *for_ranker])

    def by_feature(weights: Tensor) -> Tensor:
        row_of = dict(zip(old.features.columns, weights.cpu(), strict=True))
        moved = torch.zeros(len(predictor.description.features.columns), weights.shape[1])
        for row, column in zip(moved, predictor.description.features.columns, strict=True):
            row.copy_(row_of.get(column, row))
        return moved

    old_vectors = pretrained.memory.vectors
    rows = np.append(0, pretrained.known.find(predictor.nodes.numpy()[: len(predictor.memory.vectors) - 1]))
    vectors = old_vectors.cpu()[np.where(rows < len(old_vectors), rows, 0)]
    _copy(pretrained.memory, predictor.memory, features=by_feature(pretrained.memory.features), vectors=vectors)
    encoder = pretrained.links.encoder
    _copy(encoder, predictor.links.encoder, **{"features": by_feature(encoder.features)} if ours.traces else {})
    _copy(pretrained.links.head, predictor.links.head)
    return predictor.eval().to(pick_device(config))


def without_task(serving: Predictor, config: Config, name: str) -> Predictor:
    """A copy of a model with the same memory, links and other classifiers, but without this task's."""
    old = serving.description
    kept = {task: spec for task, spec in old.tasks.items() if task != name}
    description = replace(
        old,
        config=config,
        blocks=serving.layout.names_for(None, *kept),
        tasks=kept,
    )
    nodes, destinations = serving.nodes.cpu().numpy(), serving.destinations.cpu().numpy()
    predictor = Predictor(description, nodes, destinations, len(serving.memory.vectors) - 1)
    _copy(serving.memory, predictor.memory)
    _copy(serving.links, predictor.links)
    if serving.ranker and predictor.ranker:
        _copy(serving.ranker, predictor.ranker)
        predictor.taste = serving.taste
    for task in kept:
        _copy(serving.classifier(task), predictor.classifier(task))
        predictor.classifier(task).trees = serving.classifier(task).trees
    return predictor.eval().to(pick_device(config))


def _copy(source: nn.Module, target: nn.Module, **replaced: Tensor) -> None:
    target.load_state_dict(source.state_dict() | replaced)
