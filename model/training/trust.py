"""Chooses the ranker's share in a link's logit, on validation.

The ranker has learned from few random negatives, so on its own it can blur /score where that is nearly perfect. Its
share is the highest that leaves AP where it was, unless the lists gain far more than AP loses.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from model.evaluation.comparison import lists_are_clearly_worse
from model.evaluation.links import LinkEvaluator
from model.events import Array
from model.inference import GraphState
from model.predictor import Predictor
from model.state.view import View
from model.training.ranks import agreed

TRUSTS = (0.0, 0.25, 0.5, 0.75, 1.0)
FREE_DROP = 0.0003  # in AP
DROP_FOR_GAIN = 0.005  # AP may fall by this much more, times the share by which NDCG rises.


def choose_trust(predictor: Predictor, validation: LinkEvaluator, state: GraphState) -> dict[str, Any]:
    """Set the trust, and return the figures on validation. The state moves on from the cut."""
    ranker = predictor.ranker if predictor.taste else None

    def for_each_trust(view: View) -> Tensor:
        hidden, logits = predictor.link_head(view)
        if ranker is None:
            return logits[..., None]
        own = ranker(ranker.inputs(view, hidden, logits))
        return torch.stack([torch.lerp(logits, own, trust) for trust in TRUSTS], dim=2)

    ndcg = []
    if len(validation.lists.sources):
        candidates, logits = validation.lists.scored(state, for_each_trust)
        ndcg = [validation.lists.grade(candidates, each).ndcg for each in np.moveaxis(logits, 2, 0)]
    ap = [validation.average_precision(each) for each in np.moveaxis(validation.logits(state, for_each_trust), 2, 0)]

    chosen = agreed(_best(ndcg, ap)) if ranker else 0
    if ranker:
        ranker.trust.fill_(TRUSTS[chosen])
    quality = float(ndcg[chosen].mean()) if ndcg else None
    return {"validation_ap": ap[chosen], "validation_ndcg": quality, "ranker_trust": TRUSTS[chosen]}


def _best(ndcg: list[Array], ap: list[float]) -> int:
    """The position of the highest of TRUSTS that keeps AP, and whose lists are not clearly worse than another's."""
    gains = np.clip([each.mean() / (ndcg[0].mean() or 1) - 1 for each in ndcg], 0, 1)
    allowed = [at for at, gain in enumerate(gains) if ap[0] - ap[at] <= FREE_DROP + DROP_FOR_GAIN * gain]
    best = max(allowed, key=lambda at: ndcg[at].mean())
    return max(at for at in allowed if not lists_are_clearly_worse(ndcg[at], ndcg[best]))
