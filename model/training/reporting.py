"""Puts together the parts of a report that every kind of run has. model/reports.py gives their shape."""

import time
from collections.abc import Sequence
from typing import Any

from model.attributes import Described
from model.description import ModelDescription
from model.devices import unused_gpu
from model.predictor import Predictor
from model.training.ranks import rank_count
from model.training.resuming import TrainingLog


def task_reports(predictor: Predictor, tested: dict[str, Any]) -> dict[str, Any]:
    """Each task's figures, or the reason that it has none. The main task's stand at the top level too."""
    main, untrained = predictor.description.main_task, predictor.description.untrained_tasks
    report: dict[str, Any] = {"tasks": tested, "untrained_tasks": untrained}
    if main in tested:
        report["classify"] = tested[main]
    elif main in untrained:
        report["no_classifier"] = untrained[main]
    return report


def input_report(model: ModelDescription, described: Sequence[Described], through: int) -> dict[str, Any]:
    """The kinds of event and the attributes that the model reads, where the log has any.

    It names the attributes that no node had by the time `through`, since a user would expect those to be read.
    """
    kinds = {
        "targets": model.kinds.targets,
        "others": [name for name in model.kinds.names if name not in model.kinds.targets],
    }
    attributes = {each.name: each.type for each in model.attributes}
    earlier, later = (
        {name for each in described if (each.since > through) == is_late for name in each.attributes}
        for is_late in (False, True)
    )
    report = {
        "kinds": model.kinds.names and kinds,
        "attributes": attributes,
        "late_attributes": sorted(later - earlier),
    }
    return {name: part for name, part in report.items() if part}


def effort_report(
    predictor: Predictor, began: float, pretraining: TrainingLog, finetuning: TrainingLog
) -> dict[str, Any]:
    return {
        "losses": {"pretrain": pretraining.losses, "finetune": finetuning.losses},
        "speed": {
            "pretrain_events_per_s": pretraining.rate,
            "finetune_events_per_s": finetuning.rate,
            "seconds": time.perf_counter() - began,
            "device": predictor.device.type,
            "ranks": rank_count(),
            "unused_gpu": unused_gpu() if predictor.config.trainer.device == "auto" else None,
        },
    }


def comparison_report(predictor: Predictor, tasks: dict[str, Any]) -> dict[str, Any]:
    """`tasks` has each classifier's comparison. A run that learns links fills in the rest."""
    return {
        "link": None,
        "recommend": None,
        "classify": tasks.get(predictor.description.main_task or ""),
        "tasks": tasks,
    }
