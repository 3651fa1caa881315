"""Retrains one classifier over a version's frozen memory. Links and the other classifiers stay as they are."""

import time
from typing import Any

from model.config import Config
from model.content.contents import Contents
from model.errors import TrainingError
from model.evaluation.splits import PRETRAIN_SHARE
from model.events import Dataset, Events
from model.inference import GraphState
from model.pace import without_strays
from model.predictor import Predictor
from model.pretrain.checkpoints import NO_CHECKPOINTS, Checkpoints, checkpoints_along
from model.training.callbacks import Progress, TrainingCallback
from model.training.classes import ClassTraining
from model.training.content import fit_encoder
from model.training.pipeline import as_rival
from model.training.reporting import comparison_report, effort_report, task_reports
from model.training.resuming import TrainingLog
from model.training.start import without_task
from model.training.task_choice import choose_tasks, why_unlearnable
from model.training.trained import TrainedModel


def train_one_task(
    log: Dataset,
    config: Config,
    name: str,
    base: Predictor,
    base_report: dict[str, Any],
    *,
    serving: Predictor | None = None,
    callback: TrainingCallback | None = None,
) -> TrainedModel:
    """`base` is the model whose other parts are kept, and `serving` is a model to compare with."""
    began, callback = time.perf_counter(), callback or TrainingCallback()
    callback.on_progress(Progress("preparing"))
    log = log.in_time_order()
    if not len(log.events):
        raise TrainingError("the log has no events")
    data = without_strays(log)
    assigned, wanted = choose_tasks(config, log.labels, base.description)
    config = config.with_task(name, assigned.tasks[name])
    if reason := why_unlearnable(data, config, name, None):
        raise TrainingError(f"the log gives {reason}")

    encoder = base.contents.encoder or fit_encoder(data, data.events, config)
    predictor = without_task(base, config, name, Contents.of_history(encoder, data.described))
    untrained = base.description.untrained_tasks
    predictor.describe(untrained_tasks={task: untrained[task] for task in wanted if task in untrained and task != name})
    classifier = ClassTraining(predictor, name, data, None, _checkpoints(predictor, data.events, callback))
    figures, comparison = classifier.fit_head(as_rival(serving, predictor, data), callback)
    tested = base_report["tasks"] | {name: figures}
    # Any shared settings were for this run alone, and must not carry over to the next full training.
    predictor.describe(config=base.config.with_task(name, config.tasks[name]))
    state = GraphState(predictor)
    state.update(log)

    report: dict[str, Any] = {
        part: base_report[part]
        for part in ("link", "recommend", "within", "kinds", "attributes", "no_links", "events")
        if part in base_report
    }
    report |= task_reports(predictor, tested) | effort_report(predictor, began, TrainingLog(), TrainingLog())
    report["retrained_task"] = name
    if serving:
        report["comparison"] = comparison_report(predictor, {name: comparison})
    return TrainedModel(predictor, None, state, report)


def _checkpoints(predictor: Predictor, events: Events, callback: TrainingCallback) -> Checkpoints:
    """A model file keeps no checkpoints, so they are taken again along the share of the log that pre-training has."""
    config, description = predictor.config, predictor.description
    seen = events[len(events.before(description.memory_since)) :].before(description.trained_through + 1)
    upstream = seen[: int(PRETRAIN_SHARE * len(seen))]
    if config.network.eie == "none" or not config.pretrain.pretrain_epochs or description.no_links or not len(upstream):
        return NO_CHECKPOINTS
    callback.on_progress(Progress("checkpoints"))
    return checkpoints_along(predictor, upstream)
