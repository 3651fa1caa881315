"""Pre-trains, and sets up fine-tuning. Where the two share nodes, pre-training ends before the first query."""

from dataclasses import dataclass, field, replace

import numpy as np

from model.config import Config
from model.content.contents import Contents
from model.errors import TrainingError
from model.evaluation.splits import MIN_EVENTS, Split, in_field
from model.events import Array, Events
from model.predictor import Predictor
from model.pretrain.checkpoints import NO_CHECKPOINTS, Checkpoints, checkpoints_along
from model.training.callbacks import Progress, TrainingCallback
from model.training.links import Pretraining
from model.training.older import OlderEvents
from model.training.resuming import TrainingLog
from model.training.start import adopt, first_predictor, shares_nodes
from model.training.trainer import Trainer


@dataclass(frozen=True)
class FinetuneSetup:
    """Where fine-tuning begins."""

    predictor: Predictor
    targets: Array  # the positions of the events that it learns from
    checkpoints: Checkpoints = NO_CHECKPOINTS
    pretrained: Predictor | None = None
    pretraining: TrainingLog = field(default_factory=TrainingLog)


def set_up_finetuning(
    events: Events,
    split: Split,
    config: Config,
    source: Events | Predictor | None,
    contents: Contents,
    older: OlderEvents,
    callback: TrainingCallback,
) -> FinetuneSetup:
    """`source` is another log to pre-train on, or a pre-trained model. Without one, it pre-trains on these events."""
    visible = split.visible_of(events)
    if not len(split.finetune):
        raise TrainingError("no event is left for fine-tuning: give it a larger share of the split")
    if not config.pretrain.pretrain_epochs and not isinstance(source, Predictor):
        return FinetuneSetup(first_predictor(config, visible, contents, older), split.finetune)

    downstream = in_field(events, config.data.finetune_field)
    upstream = source if isinstance(source, Events) else _upstream(events, split, config, downstream)
    if isinstance(source, Predictor):
        disjoint = not shares_nodes(source, events)
    else:
        is_elsewhere = source is not None or config.data.transfer == "field"
        disjoint = is_elsewhere and not np.isin(upstream.ends, events[downstream].ends).any()
    if disjoint:  # Nothing can leak, so the split's first share is free to join fine-tuning.
        targets = np.flatnonzero(downstream & split.visible & config.data.is_recent(events.time))
    else:
        targets = _unseen_by(source, events, split.finetune) if isinstance(source, Predictor) else split.finetune
        upstream = upstream.before(events.time[targets[0]])

    log, by_epoch = TrainingLog(), None
    if isinstance(source, Predictor):
        pretrained, predictor = source, adopt(source, config, visible, contents, older)
    else:
        is_same_graph = source is None and not disjoint
        since = events.time[config.data.is_recent(events.time)][0] if source is None else None
        learned_from = _pretraining_targets(upstream[len(older) :], since)
        pretrained = (
            first_predictor(config, visible, contents, older)
            if is_same_graph
            else first_predictor(_for_any_kind(config), upstream)
        )
        log, by_epoch = _pretrain(pretrained, upstream[len(older) :], learned_from, older, callback)
        predictor = pretrained.copy() if is_same_graph else adopt(pretrained, config, visible, contents)

    checkpoints = NO_CHECKPOINTS
    if by_epoch:
        checkpoints = by_epoch.renumbered(pretrained, predictor)
    elif not disjoint and config.network.eie != "none" and len(upstream):
        callback.on_progress(Progress("checkpoints"))
        checkpoints = checkpoints_along(predictor, upstream[len(older) :], older.table(predictor))
    return FinetuneSetup(predictor, targets, checkpoints, pretrained, log)


def _for_any_kind(config: Config) -> Config:
    """Another log need not have the kinds that are this one's targets."""
    return replace(config, data=replace(config.data, target_kinds=[]))


def _upstream(events: Events, split: Split, config: Config, downstream: Array) -> Events:
    """The events of this log that pre-training may use."""
    if config.data.transfer == "time":
        return split.visible_of(events)
    has_held_out_node = np.isin(events.ends, split.held_out).any(axis=1)
    allowed = split.visible if config.data.transfer == "time+field" else ~has_held_out_node
    return events[in_field(events, config.data.pretrain_field) & ~downstream & allowed]


def _unseen_by(pretrained: Predictor, events: Events, targets: Array) -> Array:
    if not len(unseen := targets[events.time[targets] > pretrained.description.trained_through]):
        raise TrainingError(
            "the pre-trained model has seen all the fine-tuning events: add newer ones, or train in full"
        )
    return unseen


def _pretrain(
    predictor: Predictor, upstream: Events, targets: Array, older: OlderEvents, callback: TrainingCallback
) -> tuple[TrainingLog, Checkpoints | None]:
    """Returns the log, and the checkpoints if they were taken at the ends of epochs."""
    config, objective = predictor.config.pretrain, Pretraining(predictor, upstream, targets, older)
    trainer = Trainer(
        predictor, objective, predictor.parameters(), config.pretrain_epochs, config.learning_rate, callback
    )
    log = trainer.fit()
    predictor.describe(trained_through=int(upstream.time[-1]))
    return log, objective.checkpoints_by_epoch() if config.checkpoint_schedule == "epoch" else None


def _pretraining_targets(upstream: Events, since: int | None) -> Array:
    """The positions of the events that pre-training learns from. Those before `since` only warm the memory."""
    targets = np.arange(0 if since is None else np.searchsorted(upstream.time, since), len(upstream))
    if len(targets) < MIN_EVENTS // 2:
        raise TrainingError(
            f"only {len(targets)} pre-training events come before fine-tuning starts, and {MIN_EVENTS // 2} are "
            "needed: give pre-training a larger share of the split, or set pretrain_epochs=0"
        )
    return targets
