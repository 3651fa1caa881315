"""From a log to a tested model: pre-training, fine-tuning for links, then classes."""

import copy
import time
from dataclasses import dataclass
from typing import Any

import numpy as np

from model.config import Config
from model.errors import TrainingError
from model.evaluation.links import LinkExam
from model.evaluation.splits import MIN_EVENTS, Shares, Split, in_field, recent, serving_shares
from model.events import Array, Dataset, Events
from model.labels.examples import Cuts, NothingToLearnError
from model.labels.known import reports
from model.predictor import Predictor
from model.pretrain.checkpoints import NO_CHECKPOINTS, Checkpoints, along_stream
from model.state.replay import apply
from model.state.stream import NO_EVENTS
from model.state.table import Table
from model.training.classes import Classification
from model.training.fit import Fit, Fitted
from model.training.links import FineTuning, Pretraining
from model.training.ranks import rank_count
from model.training.start import adopt, new_predictor, shares_nodes
from model.training.watch import Progress, Watch


@dataclass(frozen=True)
class Taught:
    predictor: Predictor
    through: int  # the time of the newest event that it learned from


@dataclass(frozen=True)
class Trained:
    model: Taught
    pretrained: Taught | None
    table: Table  # the state after every event and label
    report: dict[str, Any]


@dataclass(frozen=True)
class Start:
    """Where fine-tuning begins."""

    predictor: Predictor
    targets: Array
    checkpoints: Checkpoints = NO_CHECKPOINTS
    pretrained: Taught | None = None
    fitted: Fitted | None = None


def train(
    data: Dataset,
    config: Config,
    shares: Shares | None = None,
    *,
    source: Events | Taught | None = None,
    serving: Taught | None = None,
    watch: Watch | None = None,
) -> Trained:
    """With `shares` this is a backtest; without, it holds back as little as it can, for serving.

    `source` is another log to pre-train on, or a model that is pre-trained already.
    `serving` is a model to compare with.
    """
    began, watch = time.perf_counter(), watch or Watch()
    watch.note(Progress("preparing"))
    data = data.in_time_order()
    events = data.events
    pretrains = bool(config.pretrain_epochs) or isinstance(source, Taught)
    split = Split.of(events, shares or serving_shares(int(recent(events, config).sum()), pretrains=pretrains), config)
    visible = events[split.visible] if config.protocol == "dyglib" else events[: int(split.visible.sum())]
    start = _start(events, visible, split, config, source, watch)
    predictor = start.predictor

    tuned = [*predictor.links.parameters(), *predictor.link_head.parameters()]
    cuts = Cuts(*(int(events.time[part[0]]) for part in (start.targets, split.validation, split.test)))
    classification = None
    classes: dict[str, Any] = {}
    try:
        classification = Classification(predictor, data, cuts if shares else None, start.checkpoints)
    except NothingToLearnError as reason:
        classes["no_classifier"] = predictor.no_classifier = str(reason)
    if classification and config.class_encoder:
        classification.fit_encoder(watch)  # the link task must then make do with the memory that this leaves
    else:
        tuned += predictor.memory.parameters()
    targets = start.targets[-max(1, round(len(start.targets) * config.finetune_share)) :]
    positions = np.cumsum(split.visible)[targets] - 1
    objective = FineTuning(predictor, visible, positions, start.checkpoints, LinkExam(events, split.validation, config))
    finetuned = Fit(predictor, objective, tuned, config.finetune_epochs, config.finetune_rate, watch).run()
    del objective

    if classification:
        classes = {"classify": classification.fit_head(watch)}
    watch.note(Progress("testing"))
    links, table = LinkExam(events, split.test, config).report(predictor, visible)
    apply(predictor, table, NO_EVENTS._replace(reports=reports(predictor, table, data.labels)))
    pretraining = start.fitted or Fitted()
    report = {
        "link": {**links, "validation_ap": finetuned.best_score},
        **classes,
        "events": {"finetune": len(targets), "validation": len(split.validation), "test": len(split.test)},
        "losses": {"pretrain": pretraining.losses, "finetune": finetuned.losses},
        "speed": {
            "pretrain_events_per_s": pretraining.rate,
            "finetune_events_per_s": finetuned.rate,
            "seconds": time.perf_counter() - began,
            "device": predictor.nodes.device.type,
            "ranks": rank_count(),
        },
    }
    if serving:
        watch.note(Progress("comparing"))
        rival = copy.deepcopy(serving.predictor).to(predictor.nodes.device)
        unseen = split.test[events.time[split.test] > serving.through]
        report["comparison"] = {
            "link": LinkExam(events, unseen, config).compare(predictor, rival) if len(unseen) else None,
            "classify": classification.compare(rival) if classification else None,
        }
    return Trained(Taught(predictor, int(events.time[targets[-1]])), start.pretrained, table, report)


def _start(
    events: Events, visible: Events, split: Split, config: Config, source: Events | Taught | None, watch: Watch
) -> Start:
    """Wherever pre-training shares nodes with the downstream events, it ends before their first query."""
    targets, downstream = split.finetune, in_field(events, config.finetune_field)
    if not len(targets):
        raise TrainingError("no event is left for fine-tuning: give it a larger share of the split")
    if isinstance(source, Taught):
        if shares_nodes(source.predictor, events):
            targets = targets[events.time[targets] > source.through]
        if not len(targets):
            raise TrainingError(
                "the pre-trained model has seen all the fine-tuning events: add newer ones, or train in full"
            )
        predictor, earlier = adopt(source.predictor, config, visible), visible.before(events.time[targets[0]])
        return Start(predictor, targets, _checkpoints(predictor, earlier, watch), source)
    if not config.pretrain_epochs:
        return Start(new_predictor(config, visible), targets)

    if source is not None:
        upstream = Dataset.unlabelled(source).in_time_order().events
    elif config.transfer == "time":
        upstream = visible
    else:
        wanted = in_field(events, config.pretrain_field) & ~downstream
        upstream = events[wanted & split.visible if config.transfer == "time+field" else wanted]
    elsewhere = source is not None or config.transfer == "field"
    apart = elsewhere and not np.isin(upstream.ends, events[downstream].ends).any()
    if apart:  # nothing can leak, so the split's first share is free to join fine-tuning
        targets = np.flatnonzero(downstream & split.visible & recent(events, config))
    else:
        upstream = upstream.before(events.time[targets[0]])
    taught = np.flatnonzero(
        upstream.time >= (events.time[recent(events, config)][0] if source is None else upstream.time[:1])
    )
    if len(taught) < MIN_EVENTS // 2:
        raise TrainingError(
            f"only {len(taught)} pre-training events come before fine-tuning starts, and {MIN_EVENTS // 2} are "
            "needed: give pre-training a larger share of the split, or set pretrain_epochs=0"
        )

    own_log = source is None and not apart
    pretrained = new_predictor(config, visible if own_log else upstream)
    objective = Pretraining(pretrained, upstream, taught)
    fitted = Fit(
        pretrained, objective, pretrained.parameters(), config.pretrain_epochs, config.learning_rate, watch
    ).run()
    predictor = copy.deepcopy(pretrained) if own_log else adopt(pretrained, config, visible)
    if config.checkpoint_schedule == "epoch":
        checkpoints = objective.checkpoints().under(pretrained, predictor)
    else:
        del objective
        checkpoints = NO_CHECKPOINTS if apart else _checkpoints(predictor, upstream, watch)
    return Start(predictor, targets, checkpoints, Taught(pretrained, int(upstream.time[-1])), fitted)


def _checkpoints(predictor: Predictor, events: Events, watch: Watch) -> Checkpoints:
    if predictor.config.eie == "none" or not len(events):
        return NO_CHECKPOINTS
    watch.note(Progress("checkpoints"))
    return along_stream(predictor, events)
