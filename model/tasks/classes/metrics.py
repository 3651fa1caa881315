"""Metrics of class probabilities. Class 0 is the usual one; any other is worth an alert."""

from typing import Any

import numpy as np
from sklearn.metrics import average_precision_score, roc_auc_score

from model.events import Array

FEWEST = 10  # cases of a class, for its own AUC to mean anything
RELIABILITY_EDGES = [0, 0.001, 0.003, 0.01, 0.03, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 1]


def ranking(truth: Array, score: Array, weight: Array, budget: float) -> dict[str, Any]:
    """How well a score puts the true cases first. Every figure is None if all the cases are of one kind."""
    if truth.all() or not truth.any():
        return dict.fromkeys(("auc", "ap", "precision", "recall"))
    # Cases that tie at the edge of the budget share what is left of it.
    _, level = np.unique(-score, return_inverse=True)
    cases, hits = (np.append(0, np.bincount(level, weights).cumsum()) for weights in (weight, weight * truth))
    caught = float(np.interp(budget * cases[-1], cases, hits))
    return {
        "auc": float(roc_auc_score(truth, score, sample_weight=weight)),
        "ap": float(average_precision_score(truth, score, sample_weight=weight)),
        "precision": caught / float(budget * cases[-1]),
        "recall": caught / float(hits[-1]),
    }


def auc_interval(auc: float, positives: int, negatives: int) -> list[float]:
    """The 95% interval, from Hanley and McNeil's (1982) standard error."""
    spread = auc * (1 - auc) + (positives - 1) * (auc / (2 - auc) - auc**2)
    spread += (negatives - 1) * (2 * auc**2 / (1 + auc) - auc**2)
    error = 1.96 * (max(spread, 0) / (positives * negatives)) ** 0.5
    return [max(auc - error, 0), min(auc + error, 1)]


def reliability(truth: Array, probability: Array, weight: Array) -> list[dict[str, float]]:
    bins = np.searchsorted(RELIABILITY_EDGES[1:-1], probability, "right")
    return [
        {
            "from": RELIABILITY_EDGES[at],
            "to": RELIABILITY_EDGES[at + 1],
            "cases": float(weight[bins == at].sum()),
            "predicted": float(np.average(probability[bins == at], weights=weight[bins == at])),
            "observed": float(np.average(truth[bins == at], weights=weight[bins == at])),
        }
        for at in np.unique(bins).tolist()
    ]


def class_metrics(target: Array, probabilities: Array, weight: Array, budget: float) -> dict[str, Any]:
    alert, risk = target > 0, probabilities[:, 1:].sum(1)
    metrics = ranking(alert, risk, weight, budget)
    # With several common classes to alert on, AUC and AP are the mean over those, each against the rest.
    common = [at for at in range(1, probabilities.shape[1]) if FEWEST <= np.sum(target == at) < len(target)]
    if len(common) > 1:
        each = [ranking(target == at, probabilities[:, at], weight, budget) for at in common]
        metrics |= {name: float(np.mean([one[name] for one in each])) for name in ("auc", "ap")}
    elif metrics["auc"] is not None:
        metrics["auc_interval"] = auc_interval(metrics["auc"], int(alert.sum()), int((~alert).sum()))
    table = reliability(alert, risk, weight)
    given = probabilities[np.arange(len(target)), target]
    return {
        **metrics,
        "examples": len(target),
        "positives": int(alert.sum()),
        "observed_rate": float(np.average(alert, weights=weight)),
        "predicted_rate": float(np.average(risk, weights=weight)),
        "log_loss": float(np.average(-np.log(given.clip(1e-12)), weights=weight)),
        "calibration_error": sum(abs(row["predicted"] - row["observed"]) * row["cases"] for row in table)
        / float(weight.sum()),
        "reliability": table,
    }
