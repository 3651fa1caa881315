"""Sums the stored periods into what /status, the metrics and the console show, and tells drift from chance."""

import itertools
import math
from collections.abc import Iterable, Sequence

from app.events.times import iso
from app.status import PeriodFigures, Rates, TaskWatch
from app.watching.periods import BANDS, RECENT_PERIODS, Outcomes, Tally
from app.watching.records import Stored
lazy from model.description import ModelDescription

SURE = 3  # standard errors
FEWEST_POSITIVES = 20  # predicted or observed


def _share(part: float, whole: float) -> float | None:
    return part / whole if whole else None


def _total(periods: Iterable[Stored]) -> Outcomes:
    return Outcomes(*map(sum, zip(*(each.outcomes for each in periods), strict=True)))


def _newest(periods: Iterable[Stored]) -> list[Stored]:
    periods = list(periods)
    starts = sorted({each.period.start for each in periods})[-RECENT_PERIODS:]
    return [each for each in periods if each.period.start in starts]


def _rates(tally: Tally, outcomes: Outcomes, has_threshold: bool) -> Rates:
    return {
        "scored": round(sum(tally.bands)),
        "alert_rate": _share(tally.alerts, sum(tally.bands)) if has_threshold else None,
        "matured": round(outcomes.cases),
        "precision": _share(outcomes.caught, outcomes.alerts),
        "recall": _share(outcomes.caught, outcomes.positives) if has_threshold else None,
        "predicted_rate": _share(outcomes.predicted, outcomes.cases),
        "observed_rate": _share(outcomes.positives, outcomes.cases),
    }


def task_watch(model: ModelDescription, name: str, stored: Sequence[Stored]) -> TaskWatch:
    """The figures of all the versions that answered the question that this one does."""
    task = model.tasks[name]
    periods = [each for each in stored if (each.period.task, each.period.question) == (name, task.question)]
    history, has_threshold = [], task.threshold is not None
    for start, group in itertools.groupby(periods, lambda each: each.period.start):
        together = list(group)
        rates = _rates(sum((each.tally for each in together), Tally()), _total(together), has_threshold)
        history.append(PeriodFigures(start=iso(start), **rates))
    tally = sum((each.tally for each in _newest(periods)), Tally())
    return {
        "threshold": task.threshold,
        "alert_budget": model.config.tasks[name].alert_budget,
        **_rates(tally, _total(_newest(each for each in periods if each.outcomes.cases)), has_threshold),
        "scores": {
            f"{edge:g}": _share(count, sum(tally.bands)) or 0 for edge, count in zip(BANDS, tally.bands, strict=True)
        },
        "history": history,
    }


def drifted(stored: Sequence[Stored], version: str | None, factor: float) -> list[Stored]:
    """The newest period of each task whose observed rate is off this version's predicted one by over the factor."""
    matured, found = [each for each in stored if each.period.version == version and each.outcomes.cases], []
    for task in sorted({each.period.task for each in matured}):
        periods = _newest(each for each in matured if each.period.task == task)
        total = _total(periods)
        lower, higher = sorted([total.predicted, total.positives])
        if higher >= max(FEWEST_POSITIVES, factor * lower, lower + SURE * math.sqrt(total.variance)):
            found.append(periods[-1])
    return found
