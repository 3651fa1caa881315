"""From a log to a tested model: pre-training, fine-tuning for links, then classes."""

import copy
import time
from dataclasses import dataclass
from typing import Any

import numpy as np

from model.config import Config
from model.evaluation.links import LinkExam
from model.evaluation.splits import Shares, Split, recent, serving_shares
from model.events import Dataset, Events
from model.labels.examples import Cuts, NothingToLearnError
from model.labels.known import reports
from model.predictor import Taught
from model.state.replay import apply
from model.state.stream import NO_EVENTS
from model.state.table import Table
from model.training.classes import Classification
from model.training.fit import Fit, Fitted
from model.training.links import FineTuning
from model.training.ranks import rank_count
from model.training.transfer import start_from
from model.training.watch import Progress, Watch


@dataclass(frozen=True)
class Trained:
    model: Taught
    pretrained: Taught | None
    table: Table  # the state after every event and label
    report: dict[str, Any]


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
    start = start_from(events, visible, split, config, source, watch)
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
