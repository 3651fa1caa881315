"""Whether a new model is clearly worse than the one that serves."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.metrics import average_precision_score, roc_auc_score

from model.events import Array

FEWEST = 10  # of each kind of case
TOLERATED_DROP = 0.01
TOLERATED_SHARE = 0.03  # of NDCG, whose scale differs tenfold between logs
RESAMPLES = 50
METRICS: dict[str, Callable[..., float]] = {"ap": average_precision_score, "auc": roc_auc_score}


def compare(metric: str, truth: Array, new: Array, serving: Array) -> dict[str, Any] | None:
    """Compare two models' scores for the same cases. Returns None if there are too few to judge by.

    Clearly worse is a drop of over 0.01 that is also over two bootstrap standard errors.
    """
    if min(truth.sum(), (~truth).sum()) < FEWEST:
        return None
    measure, random = METRICS[metric], np.random.default_rng(0)
    ours, theirs = float(measure(truth, new)), float(measure(truth, serving))
    if worse := theirs - ours > TOLERATED_DROP:
        weights = (random.exponential(size=len(truth)) for _ in range(RESAMPLES))
        drops = [measure(truth, serving, sample_weight=w) - measure(truth, new, sample_weight=w) for w in weights]
        worse = bool(theirs - ours > 2 * np.std(drops))
    return {"metric": metric, "new": ours, "serving": theirs, "cases": len(truth), "clearly_worse": worse}


def lists_are_clearly_worse(ndcg: Array, other: Array) -> bool:
    """Whether the mean drops by over 3% of the other's, and by over two standard errors. Both are of the same lists."""
    drops = other - ndcg
    return bool(drops.mean() > max(TOLERATED_SHARE * other.mean(), 2 * drops.std() / np.sqrt(len(drops))))


def compare_lists(new: Array, serving: Array) -> dict[str, Any] | None:
    """Compare two models' NDCG for the same lists. Returns None if there are too few to judge by."""
    if len(new) < FEWEST:
        return None
    means = {"new": float(new.mean()), "serving": float(serving.mean())}
    return {"metric": "ndcg", **means, "cases": len(new), "clearly_worse": lists_are_clearly_worse(new, serving)}
