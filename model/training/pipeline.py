"""From a log to a tested model: pre-training, fine-tuning for links, then classes."""

import time
from dataclasses import dataclass
from typing import Any

import numpy as np

from model.config import Config
from model.devices import unused_gpu
from model.errors import TrainingError
from model.evaluation.links import LinkExam
from model.evaluation.splits import MIN_EVENTS, Shares, Split, recent, serving_shares
from model.events import SECOND, Array, Dataset, Events
from model.labels.examples import TEST, Cuts, NothingToLearnError, duration
from model.labels.known import apply_log, in_effect, replayed
from model.labels.selection import choose_lesson
from model.pace import without_strays
from model.predictor import Taught
from model.state.table import Table
from model.training.classes import Classification
from model.training.fit import Fit, Fitted
from model.training.links import FineTuning
from model.training.ranks import rank_count
from model.training.start import new_predictor
from model.training.transfer import Start, start_from
from model.training.watch import Progress, Watch

MIXED_SHARE = 0.002  # If fewer events than this come from a node that is also a destination, the log has two sides.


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
    whole = data.in_time_order()
    data = without_strays(whole)
    if isinstance(source, Events):
        source = without_strays(Dataset.unlabelled(source).in_time_order()).events
    events = _mature(data.events, config) if shares else data.events
    no_links = _why_no_links(events)
    pretrains = bool(config.pretrain_epochs) or isinstance(source, Taught)
    split = Split.of(events, shares or serving_shares(int(recent(events, config).sum()), pretrains=pretrains), config)
    visible = events[split.visible] if config.protocol == "dyglib" else events[: int(split.visible.sum())]

    def cuts(finetune: Array) -> Cuts | None:
        starts = (part[0] if len(part) else 0 for part in (finetune, split.validation, split.test))
        return Cuts(*(int(events.time[start]) for start in starts)) if shares else None

    if no_links or (shares and _asks_for_classes(config)):
        _require_classes(data, config, cuts(split.finetune), no_links)
    if no_links:
        start = Start(new_predictor(config, visible), split.finetune)
    else:
        start = start_from(events, visible, split, config, source, watch)
    predictor = start.predictor
    predictor.no_links, predictor.two_sided = no_links, bool(np.isin(events.src, events.dst).mean() < MIXED_SHARE)

    classification = None
    report: dict[str, Any] = {}
    try:
        classification = Classification(predictor, data, cuts(start.targets), start.checkpoints)
    except NothingToLearnError as reason:
        report["no_classifier"] = predictor.no_classifier = str(reason)
    if classification and config.class_encoder:
        classification.fit_encoder(watch)
    targets = start.targets[-max(1, round(len(start.targets) * config.finetune_share)) :]
    finetuned = Fitted() if no_links else _fine_tune(start, events, visible, split, targets, watch)
    if classification:
        report["classify"] = classification.fit_head(watch)

    watch.note(Progress("testing"))
    table = None
    if no_links:
        report["no_links"] = no_links
    else:
        links, table = LinkExam(events, split.test, config).report(predictor, visible)
        report["link"] = {**links, "validation_ap": finetuned.best_score}
    if table is not None and len(events) == len(whole.events):  # The test has replayed all the events already.
        apply_log(predictor, table, events[:0], in_effect(predictor, whole.labels, int(events.time[-1])))
    else:
        del table
        table = replayed(predictor, predictor.table(), whole)

    pretraining = start.fitted or Fitted()
    sizes = {"finetune": len(targets), "validation": len(split.validation), "test": len(split.test)}
    report |= {
        "events": sizes | {"strays": len(whole.events) - len(data.events)},
        "losses": {"pretrain": pretraining.losses, "finetune": finetuned.losses},
        "speed": {
            "pretrain_events_per_s": pretraining.rate,
            "finetune_events_per_s": finetuned.rate,
            "seconds": time.perf_counter() - began,
            "device": predictor.nodes.device.type,
            "ranks": rank_count(),
            "unused_gpu": unused_gpu() if config.device == "auto" else None,
        },
    }
    if serving:
        watch.note(Progress("comparing"))
        rival = serving.predictor.copy().to(predictor.nodes.device)
        unseen = split.test[events.time[split.test] > serving.through]
        comparable = len(unseen) and not no_links and not rival.no_links
        report["comparison"] = {
            "link": LinkExam(events, unseen, config).compare(predictor, rival) if comparable else None,
            "classify": classification.compare(rival) if classification else None,
        }
    through = int(events.time[targets[-1] if len(targets) else 0])
    return Trained(Taught(predictor, through), start.pretrained, table, report)


def _fine_tune(start: Start, events: Events, visible: Events, split: Split, targets: Array, watch: Watch) -> Fitted:
    predictor, config = start.predictor, start.predictor.config
    tuned = [*predictor.links.parameters(), *predictor.link_head.parameters()]
    if not (predictor.question and config.class_encoder):  # Memory that labels have trained must stay as it is.
        tuned += predictor.memory.parameters()
    positions = np.cumsum(split.visible)[targets] - 1
    objective = FineTuning(predictor, visible, positions, start.checkpoints, LinkExam(events, split.validation, config))
    return Fit(predictor, objective, tuned, config.finetune_epochs, config.finetune_rate, watch).run()


def _why_no_links(events: Events) -> str:
    """Empty when there are destinations to tell apart. An event with no destination is a self-loop."""
    destinations = events.dst[events.dst != events.src]
    if not len(destinations):
        return "the events have no destination" if len(events) else ""
    return "every event has the same destination" if (destinations == destinations[0]).all() else ""


def _asks_for_classes(config: Config) -> bool:
    return bool(config.class_epochs and (config.default_label or config.label_delay or config.label_horizon))


def _mature(events: Events, config: Config) -> Events:
    """The events that a backtest divides. With a default class, the classes of the newest are not yet known."""
    if not config.class_epochs or not config.default_label or config.label_horizon or not len(events):
        return events
    mature = events.before(int(events.time[-1] - config.label_delay * SECOND) + 1)
    if len(mature) < MIN_EVENTS <= len(events):
        raise TrainingError(
            f"only {len(mature)} events are older than the label_delay of {duration(config.label_delay)}, "
            f"and {MIN_EVENTS} are needed: shorten it, or add older events"
        )
    return mature


def _require_classes(data: Dataset, config: Config, cuts: Cuts | None, no_links: str) -> None:
    """Refuse before any training, when a classifier is the point of the run and the labels cannot give one."""
    try:
        lesson, _ = choose_lesson(data, config, cuts)
    except NothingToLearnError as reason:
        cause = f"{no_links}, so there are no links to learn, and" if no_links else "this split gives"
        raise TrainingError(f"{cause} no classifier: {reason}") from None
    if cuts and not np.any(lesson.examples.part == TEST):
        raise TrainingError("no label falls in the test part: give it a larger share of the split")
