"""CPDG and LightGBM on the fraud and churn tests."""

import csv
import gzip
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import average_precision_score, roc_auc_score

from benchmarks import class_cases as cases
from benchmarks import class_rivals as rivals
from benchmarks.class_cases import Backtest, Deployed
from model.config import Config
from model.evaluation.splits import Split
from model.events import DEFAULT_TASK, Array, Dataset
from model.inference import GraphState
from model.predictor import Predictor
from model.tasks.classes.examples import TEST
from model.tasks.classes.selection import choose_examples
from model.training import pipeline

CARD_WEEKS = ("2018-07-25", "2018-08-01", "2018-08-08")
CARD_RIVALS = {"textbook": rivals.textbook, "with report counts": rivals.with_report_counts}
SPEND = {"recency, frequency, spend": rivals.recency_frequency_spend}
COUNTS = {"counts": rivals.activity_counts}

# For each test, how its cases are made, and the sets of hand-made features. The last set is also tuned.
TESTS: dict[str, tuple[Callable[[Path], Deployed | Backtest], dict[str, rivals.Features]]] = {
    **{f"Cards, week from {day}": (partial(cases.cards, day=day), CARD_RIVALS) for day in CARD_WEEKS},
    "Retail churn": (partial(cases.churn, name="retail", day="2011-10-10", days=60), SPEND),
    "Complete Journey churn": (partial(cases.churn, name="completejourney", day="2017-12-04", days=28), SPEND),
    "Bitcoin-OTC": (cases.bitcoin, {"counts and reports": rivals.counts_and_reports}),
    "MOOC, event labels": (partial(cases.event_labels, name="mooc"), COUNTS),
    "MOOC, seven-day horizon": (cases.drop_out, COUNTS),
    "Wikipedia, event labels": (partial(cases.event_labels, name="wikipedia"), COUNTS),
}

# How the simulator makes each kind of fraud, and the inputs that a true reason for it begins with.
SCENARIOS = {
    "1": ("amounts@amount.own.newest", "feature.amount"),  # a very large amount
    "2": ("label_runs:default.partner", "label_counts:default.partner"),  # a compromised terminal
    "3": (
        "amounts@amount.own",
        "feature.amount",
        "label_runs:default.own",
        "label_counts:default.own",
    ),  # a stolen card
}


def figures(truth: Array, risk: Array) -> dict[str, Any]:
    """`excess` is the predicted rate less the observed one, among the risks of 0.5 to 0.9."""
    likely = (risk >= 0.5) & (risk < 0.9)
    return {
        "auc": float(roc_auc_score(truth, risk)),
        "ap": float(average_precision_score(truth, risk)),
        "excess": float(np.mean(risk[likely] - truth[likely])) if likely.sum() >= 20 else np.nan,
    }


def ours(data: Path, seed: int, name: str) -> dict[str, Any]:
    test = TESTS[name][0](data)
    config = Config.of(seed=seed, **test.settings)
    if isinstance(test, Backtest):
        trained = pipeline.train(test.log, config, test.shares)
        assert trained.tested
        tested = trained.tested.cases[DEFAULT_TASK]
        truth = tested.value != trained.predictor.description.task().classes[0]
    else:
        trained, tested, truth = pipeline.train(test.known_at_the_cut(), config), test.cases, test.cases.value
    probabilities = GraphState(trained.predictor).classify_along(test.log, {DEFAULT_TASK: tested.cases})[DEFAULT_TASK]
    risk, task = 1 - probabilities[:, 0], trained.predictor.description.task()
    is_alert = risk >= task.threshold
    result = figures(truth, risk) | {"alert_rate": float(is_alert.mean()), "tree_share": task.tree_share}
    if name.startswith("Cards"):
        result["true_reasons"] = _true_reasons(data, trained.predictor, test.log, tested.event[truth & is_alert])
    return result


def _true_reasons(data: Path, predictor: Predictor, log: Dataset, caught: Array) -> float:
    """The share of these payments whose first reason is of the scenario that made them."""
    with gzip.open(data / "cards.csv.gz", "rt") as file:
        scenarios = [row["scenario"] for row in csv.DictReader(file)]
    state, applied, hits = GraphState(predictor), 0, []
    for at in caught.tolist():
        labels = log.labels[(log.labels.event >= applied) & (log.labels.event < at)]
        state.update(Dataset(log.events[applied:at], labels))
        applied, (explanation,) = at, state.what_ifs(Dataset(log.events[at : at + 1]), explain=True).explanations
        hits.append(explanation["reasons"][0]["input"].startswith(SCENARIOS[scenarios[at]]))
    return float(np.mean(hits))


def lightgbm(data: Path, seed: int, name: str, features: str, tuned: bool) -> dict[str, Any]:
    """It learns from the same examples as CPDG."""
    make, feature_sets = TESTS[name]
    test = make(data)
    config = Config.of(seed=seed, **test.settings)
    if isinstance(test, Backtest):
        events = pipeline.mature_events(test.log.events, config)
        split = Split.of(events, test.shares, config)
        task, examples = choose_examples(
            test.log, config, DEFAULT_TASK, pipeline.times_of(events, split, split.finetune)
        )
    else:
        task, examples = choose_examples(test.known_at_the_cut(), config, DEFAULT_TASK, None)
    examples = examples._replace(value=examples.value != task.classes[0])
    if isinstance(test, Backtest):
        examples, tested = examples.cut(examples.part != TEST), examples.of_part(TEST)
    else:
        tested = test.cases
    return figures(tested.value, rivals.boosted(feature_sets[features], test.log, examples, tested, tuned=tuned))
