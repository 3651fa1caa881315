"""From a log to a tested model: pre-training, fine-tuning for links, and then each classifier."""

import time
from dataclasses import replace
from typing import Any

import numpy as np

from model.config import Config
from model.content.contents import Contents
from model.errors import TrainingError
from model.evaluation.links import LinkEvaluator
from model.evaluation.splits import MIN_EVENTS, Shares, Split, in_field, serving_shares
from model.events import DEFAULT_TASK, Array, Dataset, Events
from model.index import KeyIndex
from model.inference import GraphState, Trending
from model.lookup import distinct
from model.pace import without_strays
from model.predictor import Predictor
from model.tasks.classes.examples import NothingToLearnError, SplitTimes, duration
from model.taste.fitted import Taste
from model.training.base import fit_base, tested_base_version
from model.training.callbacks import Progress, TrainingCallback
from model.training.classes import ClassTraining
from model.training.content import fit_encoder
from model.training.links import FineTuning
from model.training.meetings import train_meeting_rates
from model.training.older import NO_OLDER, OlderEvents
from model.training.ranking import train_ranker
from model.training.reporting import comparison_report, effort_report, input_report, task_reports
from model.training.resuming import TrainingLog
from model.training.similar import similarity_weights
from model.training.start import first_predictor
from model.training.task_choice import choose_tasks, why_unlearnable
from model.training.taste import fit_taste
from model.training.trained import Tested, TrainedModel
from model.training.trainer import Trainer
from model.training.transfer import FinetuneSetup, set_up_finetuning
from model.training.trust import choose_trust
from model.weighted import is_among

MIXED_SHARE = 0.002  # If fewer events than this come from a node that is also a destination, the log has two sides.


def train(
    log: Dataset,
    config: Config,
    shares: Shares | None = None,
    *,
    source: Events | Predictor | None = None,
    serving: Predictor | None = None,
    callback: TrainingCallback | None = None,
    needs_classifier: bool = False,
) -> TrainedModel:
    """With `shares` this is a backtest. Without, it holds back as little as it can, for serving.

    `source` is another log to pre-train on, or a model that is pre-trained already.
    `serving` is a model to compare with.
    """
    began, callback = time.perf_counter(), callback or TrainingCallback()
    callback.on_progress(Progress("preparing"))
    log = log.in_time_order()
    if config.pretrain.base_only:
        if source is not None or needs_classifier:
            raise TrainingError(
                "the base preset learns nothing, so it takes no other model or log, and has no classifier"
            )
        return tested_base_version(log, config, shares)
    data = without_strays(log)
    config, tasks = choose_tasks(config, log.labels, serving.description if serving else None)
    if isinstance(source, Events):
        source = without_strays(Dataset(source).in_time_order()).events

    is_backtest = shares is not None
    events = mature_events(data.events, config) if is_backtest else data.events
    pretrains = bool(config.pretrain.pretrain_epochs) or isinstance(source, Predictor)
    shares = shares or serving_shares(int(config.data.is_recent(events.time).sum()), pretrains=pretrains)
    split = Split.of(events, shares, config)
    no_links = _why_no_links(events)
    split_times = times_of(events, split, split.finetune) if is_backtest else None
    _refuse_if_pointless(data, config, tasks, split_times, no_links)
    if needs_classifier and all(reasons := [why_unlearnable(data, config, name, split_times) for name in tasks]):
        raise TrainingError(f"predictions are a classifier's, and the log gives {reasons[0]}")

    contents = Contents.of_history(fit_encoder(data, split.visible_of(events), config), data.described)
    older = NO_OLDER if isinstance(source, Events) else OlderEvents.of(events, config)
    if no_links:
        setup = FinetuneSetup(first_predictor(config, split.visible_of(events), contents, older), split.finetune)
    else:
        setup = set_up_finetuning(events, split, config, source, contents, older, callback)
    predictor = setup.predictor
    newest_targets = setup.targets[-max(1, round(len(setup.targets) * config.finetune.finetune_share)) :]
    predictor.describe(
        bipartite=log.bipartite,
        trained_through=int(events.time[newest_targets[-1] if len(newest_targets) else 0]),
        sides=_sides(log),
        two_sided=bool(np.mean(is_among(events.src, distinct(events.dst))) < MIXED_SHARE),
        no_links=no_links,
    )

    split_times = times_of(events, split, setup.targets) if is_backtest else None
    classifiers = _add_classifiers(setup, data, tasks, split_times, older)
    for classifier in classifiers:
        if classifier.config.class_encoder:
            classifier.fit_encoder(callback)
    finetuning, validated = TrainingLog(), dict[str, Any]()
    if not no_links:
        finetuning, validated = _learn_links(setup, events, split, newest_targets, older, callback)
    rival, figures, comparisons = as_rival(serving, predictor, data), {}, {}
    for classifier in classifiers:
        figures[classifier.name], comparisons[classifier.name] = classifier.fit_head(rival, callback)
    report = task_reports(predictor, figures) | input_report(
        predictor.description, data.described, int(split.visible_of(events).time[-1])
    )

    callback.on_progress(Progress("testing"))
    state, applied = older.state(predictor, of_everyone=True), len(older)
    if no_links:
        report["no_links"] = no_links
    else:
        if predictor.taste and not len(split.held_out):
            predictor.taste = _taste_of(predictor, events.before(int(events.time[split.test[0]])))
            state.use_taste(predictor.taste)
        tested, applied = LinkEvaluator(events, split.test, config).report(state, split.visible_of(events)), len(events)
        report |= tested | {"link": tested["link"] | validated}
    if len(events) < len(log.events):  # Strays or the newest events were left out.
        state, applied = GraphState(predictor), 0
    state.update(replace(log, events=log.events[applied:]))

    sizes = {"finetune": len(newest_targets), "validation": len(split.validation), "test": len(split.test)}
    report["events"] = sizes | {"strays": len(log.events) - len(data.events)}
    report |= effort_report(predictor, began, setup.pretraining, finetuning)
    if rival:
        callback.on_progress(Progress("comparing"))
        links = _compare_links(predictor, rival, events[len(older) :], split.test - len(older))
        report["comparison"] = comparison_report(predictor, comparisons) | links
    if predictor.taste and not is_backtest:
        predictor.taste = _taste_of(predictor, data.events)
        state.use_taste(predictor.taste)
    cases = {classifier.name: classifier.tested for classifier in classifiers}
    return TrainedModel(predictor, setup.pretrained, state, report, Tested(data, cases))


def as_rival(serving: Predictor | None, predictor: Predictor, data: Dataset) -> Predictor | None:
    """A copy of the serving model, on the same device and with the same attributes to read."""
    if not serving:
        return None
    if serving.config.pretrain.base_only:  # It would soon have been fitted to this log anyway.
        return fit_base(data, serving.config, serving).to(predictor.device)
    rival = serving.copy().to(predictor.device)
    rival.contents = Contents.of_history(serving.contents.encoder, data.described)
    return rival


def _taste_of(predictor: Predictor, events: Events) -> Taste:
    return fit_taste(events, predictor.description.kinds, predictor.contents)


def mature_events(events: Events, config: Config) -> Events:
    """The events that a backtest divides. With a default class, the classes of the newest are not yet known."""
    defaulting = (task for task in config.tasks.values() if task.class_epochs and task.default_label)
    slowest = max((task for task in defaulting if not task.label_horizon), key=lambda task: task.delay, default=None)
    if not slowest or not len(events):
        return events
    mature = events.before(int(events.time[-1]) - slowest.delay + 1)
    if len(mature) < MIN_EVENTS <= len(events):
        raise TrainingError(
            f"only {len(mature)} events are older than the label_delay of {duration(slowest.label_delay)}, "
            f"and {MIN_EVENTS} are needed: shorten it, or add older events"
        )
    return mature


def _why_no_links(events: Events) -> str:
    """Empty when there are destinations to tell apart. An event with no destination is a self-loop."""
    destinations = events.dst[events.dst != events.src]
    if not len(destinations):
        return "the events have no destination"
    return "every event has the same destination" if (destinations == destinations[0]).all() else ""


def _sides(log: Dataset) -> list[str]:
    """What reasons call a source and a destination. An event with no destination is a self-loop."""
    if (log.events.src == log.events.dst).all():
        return [log.sides[0] or "node"] * 2
    usual = ("user", "item") if log.bipartite else ("source", "destination")
    return list(log.sides if all(log.sides) and len(set(log.sides)) > 1 else usual)


def times_of(events: Events, split: Split, finetune: Array) -> SplitTimes:
    firsts = (part[0] if len(part) else 0 for part in (finetune, split.validation, split.test))
    return SplitTimes(*(int(events.time[first]) for first in firsts))


def _refuse_if_pointless(
    data: Dataset, config: Config, names: list[str], split: SplitTimes | None, no_links: str
) -> None:
    """Refuse before any training, when a classifier is the point of the run and the labels cannot give one."""
    if no_links and all(reasons := [why_unlearnable(data, config, name, split) for name in names]):
        raise TrainingError(f"{no_links}, so there are no links to learn, and {reasons[0]}")
    for name in names if split else ():
        task = config.tasks[name]
        is_asked_for = task.class_epochs and (task.states_a_question or name != DEFAULT_TASK)
        if is_asked_for and (reason := why_unlearnable(data, config, name, split)):
            raise TrainingError(f"this split gives {reason}")


def _add_classifiers(
    setup: FinetuneSetup, data: Dataset, names: list[str], split: SplitTimes | None, older: OlderEvents
) -> list[ClassTraining]:
    """Give the model each classifier that the labels allow, and tell it why it has none for the other tasks."""
    predictor, added, untrained = setup.predictor, [], {}
    for name in names:
        try:
            added.append(ClassTraining(predictor, name, data, split, setup.checkpoints, older))
        except NothingToLearnError as reason:
            untrained[name] = str(reason)
    predictor.describe(untrained_tasks=untrained)
    return added


def _learn_links(
    setup: FinetuneSetup, events: Events, split: Split, targets: Array, older: OlderEvents, callback: TrainingCallback
) -> tuple[TrainingLog, dict[str, Any]]:
    """Fine-tune, and train the layers over the link head. Returns fine-tuning's log, and the figures on validation."""
    predictor, config = setup.predictor, setup.predictor.config
    parameters = list(predictor.links.parameters())
    if not any(config.tasks[name].class_encoder for name in predictor.description.tasks):
        parameters += predictor.memory.parameters()  # Memory that labels have trained must stay as it is.
    visible, among_visible = split.visible_of(events), np.cumsum(split.visible)[targets] - 1
    pool = KeyIndex(events.dst[in_field(events, config.data.finetune_field)]).keys()[1:]
    first = len(older)  # Only the ranker looks at the events before this.
    validation = LinkEvaluator(events[first:], split.validation - first, config)
    objective = FineTuning(predictor, visible[first:], among_visible - first, setup.checkpoints, validation, older)
    epochs, rate = config.finetune.finetune_epochs, config.finetune.finetune_rate
    log = Trainer(predictor, objective, parameters, epochs, rate, callback).fit()
    del objective
    if len(validation.lists.sources):  # Without any, there would be no way to tell whether a ranker helps.
        train_ranker(predictor, visible, among_visible, pool, older, callback)
    callback.on_progress(Progress("validating"))
    state, later = (
        validation.move_to_cut(older.state(predictor)),
        events[first + len(validation.lists.before) : split.test[0]],
    )
    predictor.similarity_weights = similarity_weights(
        state, Trending.after(visible[first:]), later, int(predictor.taste.session_gap[0])
    )
    validated = choose_trust(predictor, validation, state)
    del state
    untested = visible if len(split.held_out) else events[first : split.test[0]]
    train_meeting_rates(predictor, untested, older, callback)
    return log, validated


def _compare_links(predictor: Predictor, rival: Predictor, events: Events, test: Array) -> dict[str, Any]:
    """Compare on the test events that the rival's weights did not learn from. It changes the rival."""
    unseen = test[events.time[test] > rival.description.trained_through]
    if not len(unseen) or predictor.description.no_links or rival.description.no_links:
        return {}
    if rival.taste and rival.taste.through[0] >= events.time[unseen[0]]:  # It was fitted to the answers.
        rival.taste = _taste_of(rival, events.before(int(events.time[test[0]])))
    return LinkEvaluator(events, unseen, predictor.config).compare(predictor, rival)
