"""Learns how to weigh the evidence that two items go together."""

import numpy as np
import torch
from torch import nn

from model.events import Array, Events
from model.inference import Anchor, GraphState, Scope, Trending
from model.similar.scoring import USUAL_WEIGHTS
from model.tasks.classes.calibration import minimise
from model.training.companions import baskets_of
from model.weighted import is_among

MOST_ANCHORS, FEWEST_ANCHORS = 1000, 30
PRIOR = 1.0  # how strongly the weights are drawn to the usual ones


def similarity_weights(state: GraphState, trending: Trending, later: Events, session_gap: int) -> Array:
    """Learn them from the baskets that come just after the state."""
    order, bounds, _ = baskets_of(later, state.description.kinds, session_gap)
    items, basket_of = later.dst[order], np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))
    (lines,) = np.nonzero((np.diff(bounds)[basket_of] > 1) & (state.roles(items) > 0))
    lines, search = np.random.default_rng(0).permutation(lines)[:MOST_ANCHORS], state.search(trending, Scope())

    inputs, are_mates = [], []
    for line, basket in zip(lines, basket_of[lines], strict=True):
        similarity = state.similarity(Anchor(int(items[line]), is_source=False), search)
        inputs.append(similarity.inputs(keys := similarity.candidates()))
        are_mates.append(is_among(keys, items[bounds[basket] : bounds[basket + 1]]))
    return _logistic_weights(inputs, are_mates)


def _logistic_weights(inputs: list[Array], are_mates: list[Array]) -> Array:
    """Each anchor has an array of both. One with many mates counts less, as any guess would do in a huge basket."""
    usual = torch.tensor(list(USUAL_WEIGHTS.values()), dtype=torch.double)
    if sum(each.any() for each in are_mates) < FEWEST_ANCHORS:
        return usual.numpy()
    shares = [np.full(len(each), (1 + each.sum()) ** -0.5) for each in are_mates]
    rows, truth, share = (torch.from_numpy(np.concatenate(part)).double() for part in (inputs, are_mates, shares))
    weights = nn.Parameter(usual.clone())

    def loss() -> torch.Tensor:
        misfit = nn.functional.binary_cross_entropy_with_logits(rows @ weights, truth, share, reduction="sum")
        return (misfit + PRIOR * (weights - usual).square().sum()) / len(inputs)

    minimise(loss, [weights])
    return weights.detach().numpy()
