"""What fine-tuning starts from. Where pre-training shares nodes with it, it ends before the first query."""

from dataclasses import dataclass

import numpy as np

from model.config import Config
from model.errors import TrainingError
from model.evaluation.splits import MIN_EVENTS, Split, in_field, recent
from model.events import Array, Events
from model.predictor import Predictor, Taught
from model.pretrain.checkpoints import NO_CHECKPOINTS, Checkpoints, along_stream
from model.training.fit import Fit, Fitted
from model.training.links import Pretraining
from model.training.start import adopt, new_predictor, shares_nodes
from model.training.watch import Progress, Watch


@dataclass(frozen=True)
class Start:
    """Where fine-tuning begins."""

    predictor: Predictor
    targets: Array
    checkpoints: Checkpoints = NO_CHECKPOINTS
    pretrained: Taught | None = None
    fitted: Fitted | None = None


def start_from(
    events: Events, visible: Events, split: Split, config: Config, source: Events | Taught | None, watch: Watch
) -> Start:
    if not len(targets := split.finetune):
        raise TrainingError("no event is left for fine-tuning: give it a larger share of the split")
    if not config.pretrain_epochs and not isinstance(source, Taught):
        return Start(new_predictor(config, visible), targets)
    downstream = in_field(events, config.finetune_field)
    upstream = source if isinstance(source, Events) else _upstream(events, visible, split, config, downstream)
    if isinstance(source, Taught):
        apart = not shares_nodes(source.predictor, events)
    else:
        elsewhere = source is not None or config.transfer == "field"
        apart = elsewhere and not np.isin(upstream.ends, events[downstream].ends).any()

    if apart:  # nothing can leak, so the split's first share is free to join fine-tuning
        targets = np.flatnonzero(downstream & split.visible & recent(events, config))
    else:
        if isinstance(source, Taught) and not len(targets := targets[events.time[targets] > source.through]):
            raise TrainingError(
                "the pre-trained model has seen all the fine-tuning events: add newer ones, or train in full"
            )
        upstream = upstream.before(events.time[targets[0]])

    fitted, by_epoch = None, None
    if isinstance(source, Taught):
        pretrained, predictor = source, adopt(source.predictor, config, visible)
    else:
        own_log = source is None and not apart
        since = events.time[recent(events, config)][0] if source is None else None
        pretrained, fitted, by_epoch = _pretrain(config, visible if own_log else upstream, upstream, since, watch)
        predictor = pretrained.predictor.copy() if own_log else adopt(pretrained.predictor, config, visible)
    checkpoints = NO_CHECKPOINTS
    if by_epoch:
        checkpoints = by_epoch.under(pretrained.predictor, predictor)
    elif not apart and config.eie != "none" and len(upstream):
        watch.note(Progress("checkpoints"))
        checkpoints = along_stream(predictor, upstream)
    return Start(predictor, targets, checkpoints, pretrained, fitted)


def _upstream(events: Events, visible: Events, split: Split, config: Config, downstream: Array) -> Events:
    if config.transfer == "time":
        return visible
    allowed = split.visible if config.transfer == "time+field" else ~np.isin(events.ends, split.held_out).any(axis=1)
    return events[in_field(events, config.pretrain_field) & ~downstream & allowed]


def _pretrain(
    config: Config, known: Events, upstream: Events, since: int | None, watch: Watch
) -> tuple[Taught, Fitted, Checkpoints | None]:
    """`known` gives the model its time scales and vocabularies. Events before `since` only warm the memory."""
    taught = np.arange(0 if since is None else np.searchsorted(upstream.time, since), len(upstream))
    if len(taught) < MIN_EVENTS // 2:
        raise TrainingError(
            f"only {len(taught)} pre-training events come before fine-tuning starts, and {MIN_EVENTS // 2} are "
            "needed: give pre-training a larger share of the split, or set pretrain_epochs=0"
        )
    predictor = new_predictor(config, known)
    objective = Pretraining(predictor, upstream, taught)
    fitted = Fit(
        predictor, objective, predictor.parameters(), config.pretrain_epochs, config.learning_rate, watch
    ).run()
    by_epoch = objective.checkpoints() if config.checkpoint_schedule == "epoch" else None
    return Taught(predictor, int(upstream.time[-1])), fitted, by_epoch
