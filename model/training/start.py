"""The model that training starts from: a new one, a pre-trained one moved onto another log, or a serving one."""

from dataclasses import replace

import numpy as np
import torch

from model.clock import Clock
from model.config import Config
from model.content.contents import NO_CONTENTS, Contents
from model.description import ModelDescription
from model.devices import pick_device
from model.errors import TrainingError
from model.evaluation.negatives import other_destinations
from model.events import Events
from model.features import FeatureEncoder
from model.files import load_base
from model.inputs.layout import shared_blocks
from model.kinds import Kinds
from model.lookup import distinct
from model.predictor import Predictor
from model.state.reading import VECTOR_AFTER
from model.state.replay import replay
from model.state.view import View
from model.times import EARLIEST
from model.training.adoption import copy_part, copy_weights
from model.training.log_profile import set_to_log
from model.training.older import NO_OLDER, OlderEvents

SCALING_EVENTS = 200_000
SCALING_QUERIES = 5000
# From this size a log fits its own scaling of the inputs and its own ranker. On validation, keeping those of the base
# model cost large shops up to 7% of NDCG, and helped only on logs of a few thousand events.
SELF_SUFFICIENT_EVENTS = 10_000
MOST_KNOWN = 100_000  # Only the most frequent nodes get EIE, so that a model does not grow with its graph.
DESTINATION_SAMPLE = 10_000  # Keys are hashes, so the lowest are a random sample.


def first_description(
    config: Config, clock: Clock, features: FeatureEncoder, kinds: Kinds, contents: Contents, blocks: list[str]
) -> ModelDescription:
    """That of a model which has learned nothing from its log yet."""
    return ModelDescription(
        config=config,
        clock=clock,
        features=features,
        kinds=kinds,
        attributes=contents.encoder.attributes,
        longest_window=0,
        blocks=blocks,
        bipartite=False,
        trained_through=EARLIEST,
        memory_since=EARLIEST,
        sides=[],
        two_sided=None,
        no_links="",
        tasks={},
        untrained_tasks={},
    )


def _blank(
    config: Config,
    events: Events,
    clock: Clock,
    kinds: Kinds,
    contents: Contents,
    blocks: list[str],
    older: OlderEvents,
) -> Predictor:
    """A model of these events, with random weights. Its memory begins after the `older` ones among them."""
    description = first_description(config, clock, FeatureEncoder.fit(events), kinds, contents, blocks)
    description = replace(description, memory_since=older.memory_since)
    nodes, counts = np.unique(events[len(older) :].ends, return_counts=True)
    vectors = min(config.network.vectors, int((counts >= VECTOR_AFTER).sum()))
    nodes = nodes[np.argsort(-counts, kind="stable")[: max(MOST_KNOWN, vectors)]]
    destinations = distinct(events.dst)[:DESTINATION_SAMPLE].copy()
    torch.manual_seed(config.trainer.seed)
    predictor = Predictor(description, nodes, destinations, vectors, contents.encoder)
    predictor.contents = contents
    return predictor


def new_predictor(
    config: Config, events: Events, contents: Contents = NO_CONTENTS, older: OlderEvents = NO_OLDER
) -> Predictor:
    kinds = Kinds.fit(events, config.data.target_kinds)
    blocks = shared_blocks(config, kinds, contents.encoder.attributes)
    predictor = _blank(config, events, Clock.fit(events, config.network.interval), kinds, contents, blocks, older)
    if config.network.traces:
        _standardise_inputs(predictor, events)
    return predictor.eval().to(pick_device(config))


def _standardise_inputs(predictor: Predictor, events: Events) -> None:
    predictor.links.standardise_by(sample_view(predictor, events[-SCALING_EVENTS:], SCALING_QUERIES))


def sample_view(predictor: Predictor, events: Events, count: int) -> View:
    """What the model is shown of about so many true links, each with a false one."""
    table, sampled = predictor.table(), slice(None, None, len(events) // count + 1)
    stream = table.stream(events)
    sample = stream.cut(sampled)
    pool, random = np.union1d(stream.ends[:, 1], [0]), np.random.default_rng(predictor.config.trainer.seed)
    nodes = np.hstack([sample.ends, other_destinations(pool, sample.ends[:, 1], 1, random)])
    kinds = predictor.description.kinds
    masks = kinds.asked_about(kinds.codes(events)[sampled], random)
    return View.join(list(replay(table, stream, stream.queries_before(nodes, sample.time, masks))))


def shares_nodes(pretrained: Predictor, events: Events) -> bool:
    return bool(pretrained.known.find(events.ends).any())


def adopt(
    pretrained: Predictor,
    config: Config,
    events: Events,
    contents: Contents,
    older: OlderEvents = NO_OLDER,
    *,
    keeps_scaling: bool = True,
) -> Predictor:
    """A model of these events, with a pre-trained model's weights, as `copy_weights` carries them over."""
    ours, theirs = config.network, pretrained.config.network
    if changed := ours.differences_from(theirs):
        raise TrainingError(f"fine-tuning cannot change {', '.join(changed)} of a pre-trained model: train in full")
    clock, old = Clock.fit(events, ours.interval), pretrained.description
    if shares_nodes(pretrained, events):  # The weights have learned this graph's time scales, so those stay.
        clock = old.clock if ours.interval == theirs.interval else replace(old.clock, interval=clock.interval)
    kinds = Kinds.fit(events, config.data.target_kinds)
    has_same_kinds = set(kinds.names) == set(old.kinds.names)
    kinds = replace(kinds, names=old.kinds.names) if has_same_kinds else kinds
    kept = [name for name in pretrained.layout.names_before_ranking() if name != "kinds" or has_same_kinds]
    blocks = list(dict.fromkeys([*kept, *shared_blocks(config, kinds, contents.encoder.attributes)]))
    predictor = _blank(config, events, clock, kinds, contents, blocks, older)
    if ours.traces and (not keeps_scaling or set(predictor.layout.names_before_ranking()) - set(kept)):
        _standardise_inputs(predictor, events)
    forgotten = () if has_same_kinds else ("kinds", "kind_taste")
    copy_weights(pretrained, predictor, forgotten, keeps_scaling=keeps_scaling)
    return predictor.eval().to(pick_device(config))


def first_predictor(
    config: Config, events: Events, contents: Contents = NO_CONTENTS, older: OlderEvents = NO_OLDER
) -> Predictor:
    """It has the base model's weights where the settings allow that, and otherwise random ones."""
    if config.pretrain.from_base and not config.network.differences_from((base := load_base()).config.network):
        is_small = len(events) < SELF_SUFFICIENT_EVENTS
        return adopt(set_to_log(base, events), config, events, contents, older, keeps_scaling=is_small)
    return new_predictor(config, events, contents, older)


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
    copy_part(serving.memory, predictor.memory)
    copy_part(serving.links, predictor.links)
    if serving.ranker and predictor.ranker:
        copy_part(serving.ranker, predictor.ranker)
        predictor.taste = serving.taste
    if serving.meetings and predictor.meetings:
        copy_part(serving.meetings, predictor.meetings)
    for task in kept:
        copy_part(serving.classifier(task), predictor.classifier(task))
        predictor.classifier(task).trees = serving.classifier(task).trees
    return predictor.eval().to(pick_device(config))
