"""Metrics of link scores."""

import numpy as np
from sklearn.metrics import average_precision_score, roc_auc_score

from model.events import Array


def link_metrics(true: Array, false: Array, batch: int | None = None) -> dict[str, float]:
    """AUC and AP of true links against false ones: pooled, or averaged over consecutive batches."""
    step = batch or len(true)
    results = []
    for start in range(0, len(true), step):
        scores = np.concatenate([true[start : start + step], false[start : start + step]])
        truth = np.arange(len(scores)) < len(scores) // 2
        results.append((roc_auc_score(truth, scores), average_precision_score(truth, scores)))
    auc, ap = np.mean(results, axis=0).tolist()
    return {"auc": auc, "ap": ap}


def ranks(scores: Array) -> Array:
    """The rank of column 0 in each row. A tie counts as half a place."""
    true, others = scores[:, :1], scores[:, 1:]
    return 1 + ((others > true).sum(1) + (others >= true).sum(1)) / 2


def ranking_metrics(rank: Array) -> dict[str, float]:
    return {"mrr": float(np.mean(1 / rank)), "hits_at_10": float(np.mean(rank <= 10))}
