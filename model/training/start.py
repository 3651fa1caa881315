"""The model that training starts from: a new one, a pre-trained one moved onto another log, or a serving one."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from model.clock import Clock
from model.config import ENCODER_SETTINGS, Config
from model.content.contents import NO_CONTENTS, Contents
from model.description import ModelDescription
from model.devices import pick_device
from model.errors import TrainingError
from model.evaluation.negatives import other_destinations
from model.events import Events
from model.features import FeatureEncoder
from model.inputs.layout import shared_blocks
from model.kinds import Kinds
from model.predictor import Predictor
from model.state.reading import VECTOR_AFTER
from model.state.replay import replay
from model.state.view import View

SCALING_EVENTS = 200_000
SCALING_QUERIES = 5000
DESTINATION_SAMPLE = 10_000  # Keys are hashes, so the lowest are a random sample.


def _blank(
    config: Config, events: Events, clock: Clock, kinds: Kinds, contents: Contents, blocks: list[str]
) -> Predictor:
    """A model of these events, with random weights."""
    description = ModelDescription(
        config=config,
        clock=clock,
        features=FeatureEncoder.fit(events),
        kinds=kinds,
        attributes=contents.encoder.attributes,
        longest_window=0,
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
    predictor = Predictor(description, nodes, destinations, vectors, contents.encoder)
    predictor.contents = contents
    return predictor


def new_predictor(config: Config, events: Events, contents: Contents = NO_CONTENTS) -> Predictor:
    kinds = Kinds.fit(events, config.data.target_kinds)
    blocks = shared_blocks(config, kinds, contents.encoder.attributes)
    predictor = _blank(config, events, Clock.fit(events, config.network.interval), kinds, contents, blocks)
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
    kinds = predictor.description.kinds
    masks = kinds.asked_about(kinds.codes(events)[:: len(events) // SCALING_QUERIES + 1], random)
    view = View.join(list(replay(table, stream, stream.queries_before(nodes, sample.time, masks))))
    predictor.links.encoder.standardise.fit(view.node_inputs)
    predictor.links.head.standardise.fit(view.pair_inputs)


def shares_nodes(pretrained: Predictor, events: Events) -> bool:
    return bool(pretrained.known.find(events.ends).any())


@torch.no_grad()
def adopt(pretrained: Predictor, config: Config, events: Events, contents: Contents) -> Predictor:
    """A model of these events, with a pre-trained model's memory, link encoder and link head.

    Feature columns and nodes that both know keep their weights. A new feature or input starts at zero weight.
    """
    ours, theirs = config.network, pretrained.config.network
    if changed := [name for name in ENCODER_SETTINGS if getattr(ours, name) != getattr(theirs, name)]:
        raise TrainingError(f"fine-tuning cannot change {', '.join(changed)} of a pre-trained model: train in full")
    clock, old = Clock.fit(events, ours.interval), pretrained.description
    if shares_nodes(pretrained, events):  # The weights have learned this graph's time scales, so those stay.
        clock = old.clock if ours.interval == theirs.interval else replace(old.clock, interval=clock.interval)
    kinds = Kinds.fit(events, config.data.target_kinds)
    has_same_kinds = set(kinds.names) == set(old.kinds.names)
    kinds = replace(kinds, names=old.kinds.names) if has_same_kinds else kinds
    kept = [name for name in pretrained.layout.names_before_ranking() if name != "kinds" or has_same_kinds]
    blocks = list(dict.fromkeys([*kept, *shared_blocks(config, kinds, contents.encoder.attributes)]))
    predictor = _blank(config, events, clock, kinds, contents, blocks)
    if set(predictor.layout.names_before_ranking()) - set(kept) and ours.traces:
        _standardise_inputs(predictor, events[-SCALING_EVENTS:])

    def by_feature(weights: Tensor) -> Tensor:
        blank = torch.zeros(len(predictor.description.event_columns), weights.shape[1])
        return _by_name(weights, old.event_columns, predictor.description.event_columns, blank)

    def by_input(
        theirs: nn.Module, ours: nn.Module, layer: str, before: Sequence[str], now: Sequence[str]
    ) -> dict[str, Tensor]:
        """The scaling of some named inputs, and the weights of the layer whose last columns read them."""
        before, (old_parts, parts) = (
            [name if name.partition(".")[0] in kept else "" for name in before],
            (theirs.state_dict(), ours.state_dict()),
        )
        others, weights = old_parts[layer].cpu().split([old_parts[layer].shape[1] - len(before), len(before)], dim=1)
        moved = _by_name(weights.T, before, now, torch.zeros(len(now), len(weights))).T
        scaling = {
            name: _by_name(old_parts[name], before, now, parts[name])
            for name in ("standardise.shift", "standardise.scale")
        }
        return scaling | {layer: torch.cat([others, moved], dim=1)}

    old_vectors = pretrained.memory.vectors
    rows = np.append(0, pretrained.known.find(predictor.nodes.numpy()[: len(predictor.memory.vectors) - 1]))
    vectors = old_vectors.cpu()[np.where(rows < len(old_vectors), rows, 0)]
    _copy(pretrained.memory, predictor.memory, features=by_feature(pretrained.memory.features), vectors=vectors)
    encoders, heads = (pretrained.links.encoder, predictor.links.encoder), (pretrained.links.head, predictor.links.head)
    of_encoder, of_head, before, now = {}, {}, pretrained.layout, predictor.layout
    if ours.traces:
        of_encoder = by_input(*encoders, "inputs.weight", list(before.node_inputs), list(now.node_inputs))
        of_encoder["features"] = by_feature(pretrained.links.encoder.features)
        of_head = by_input(*heads, "mlp.0.weight", list(before.pair_inputs), list(now.pair_inputs))
    _copy(*encoders, **of_encoder)
    _copy(*heads, **of_head)
    return predictor.eval().to(pick_device(config))


def _by_name(rows: Tensor, before: Sequence[str], now: Sequence[str], others: Tensor) -> Tensor:
    """Rows that have these names before, in the order of their names now. A new name gets its row of `others`."""
    row_of, moved = dict(zip(before, rows.cpu(), strict=True)), others.clone()
    for at, name in enumerate(now):
        moved[at] = row_of.get(name, moved[at])
    return moved


def without_task(serving: Predictor, config: Config, name: str, contents: Contents) -> Predictor:
    """A copy of a model with the same memory, links and other classifiers, but without this task's."""
    old = serving.description
    kept = {task: spec for task, spec in old.tasks.items() if task != name}
    description = replace(
        old,
        config=config,
        blocks=serving.layout.names_for(None, *kept),
        attributes=contents.encoder.attributes,
        tasks=kept,
    )
    nodes, destinations = serving.nodes.cpu().numpy(), serving.destinations.cpu().numpy()
    predictor = Predictor(description, nodes, destinations, len(serving.memory.vectors) - 1, contents.encoder)
    predictor.contents, predictor.similarity_weights = contents, serving.similarity_weights
    _copy(serving.memory, predictor.memory)
    _copy(serving.links, predictor.links)
    if serving.ranker and predictor.ranker:
        _copy(serving.ranker, predictor.ranker)
        predictor.taste = serving.taste
    if serving.meetings and predictor.meetings:
        _copy(serving.meetings, predictor.meetings)
    for task in kept:
        _copy(serving.classifier(task), predictor.classifier(task))
        predictor.classifier(task).trees = serving.classifier(task).trees
    return predictor.eval().to(pick_device(config))


def _copy(source: nn.Module, target: nn.Module, /, **replaced: Tensor) -> None:
    target.load_state_dict(source.state_dict() | replaced)
