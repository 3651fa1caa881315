"""Fits the base model to a log. That takes a clock and taste from it, and no gradient step."""

import time
from dataclasses import replace

from model.clock import Clock
from model.config import Config
from model.content.contents import Contents
from model.content.encoder import NO_ENCODER
from model.errors import TrainingError
from model.evaluation.links import LinkEvaluator
from model.evaluation.splits import MIN_EVENTS, Shares, Split, serving_shares
from model.events import DAY, DEFAULT_TASK, NO_EVENTS, NOTHING, SECOND, Dataset
from model.features import FeatureEncoder
from model.files import load_base
from model.inference import GraphState
from model.inputs.layout import shared_blocks
from model.kinds import Kinds
from model.lookup import distinct
from model.pace import without_strays
from model.predictor import Predictor
from model.training.adoption import copy_weights
from model.training.content import fit_encoder
from model.training.log_profile import set_to_log
from model.training.reporting import effort_report, input_report, task_reports
from model.training.resuming import TrainingLog
from model.training.start import DESTINATION_SAMPLE, first_description
from model.training.taste import fit_taste
from model.training.trained import TrainedModel

EMPTY_CLOCK = Clock(unit=SECOND, span=DAY, interval=SECOND, step=SECOND)
NO_CLASSIFIER = (
    "it is the base model, and a classifier is learned from your own labels, or for churn from a label_horizon"
)


def fit_base(log: Dataset, config: Config, base: Predictor | None = None) -> Predictor:
    """The log must be in time order, and may be empty. `base` is an earlier fit, to use in place of the package's.

    The weights read no feature, kind or attribute. Kinds and attributes still shape candidates and similar nodes.
    """
    events = log.events
    base = base or set_to_log(load_base(), events)
    if changed := config.network.differences_from(base.config.network):
        raise TrainingError(f"the base model's {', '.join(changed)} cannot change: train with another preset")
    kinds = Kinds.fit(events, config.data.target_kinds)
    contents = Contents.of_history(fit_encoder(log, events, config) if len(events) else NO_ENCODER, log.described)
    clock, blocks = Clock.fit(events) if len(events) else EMPTY_CLOCK, shared_blocks(config, kinds, [])
    description = first_description(config, clock, FeatureEncoder.fit(NO_EVENTS), kinds, contents, blocks)
    predictor = Predictor(description, NOTHING, distinct(events.dst)[:DESTINATION_SAMPLE], 0, contents.encoder)
    copy_weights(base, predictor)
    predictor.contents = contents
    no_links = "the events have no destination" if len(events) and (events.src == events.dst).all() else ""
    predictor.describe(bipartite=log.bipartite, no_links=no_links, untrained_tasks={DEFAULT_TASK: NO_CLASSIFIER})
    if predictor.ranker and len(events):
        predictor.taste = fit_taste(events, kinds, contents)
    return predictor.eval()


def base_version(log: Dataset, config: Config) -> TrainedModel:
    """The base model with the memory of the whole log. Its report has no test figures."""
    began, log = time.perf_counter(), log.in_time_order()
    data = without_strays(log)
    predictor = fit_base(data, config)
    state = GraphState(predictor)
    state.update(log)
    report = task_reports(predictor, {}) | input_report(predictor.description, (), 0)
    if reason := predictor.description.no_links:
        report["no_links"] = reason
    report["events"] = {"finetune": 0, "validation": 0, "test": 0, "strays": len(log.events) - len(data.events)}
    report["base"] = {"events": len(log.events)}
    return TrainedModel(predictor, None, state, report | effort_report(predictor, began, TrainingLog(), TrainingLog()))


def tested_base_version(log: Dataset, config: Config, shares: Shares | None) -> TrainedModel:
    """The same, with the figures that a fit to the earlier events gets on the test part.

    Without `shares` it is for serving, and a log that is too small to divide goes untested.
    """
    began, version, data = time.perf_counter(), base_version(log, config), without_strays(log)
    events = data.events
    if version.predictor.description.no_links or (not shares and len(distinct(events.time)) < MIN_EVENTS):
        return version
    split = Split.of(events, shares or serving_shares(len(events), pretrains=True), config)
    earlier = split.visible_of(events) if len(split.held_out) else events[: split.test[0]]
    fitted = GraphState(fit_base(replace(data, events=earlier), config))
    tested = LinkEvaluator(events, split.test, config).report(fitted, earlier)
    version.report.update(tested, link=tested["link"] | {"validation_ap": None})
    version.report["events"]["test"], version.report["speed"]["seconds"] = len(split.test), time.perf_counter() - began
    return version
