"""Tests whether meetings come as often as `within` says."""

from typing import Any

import numpy as np

from model.evaluation.negatives import pair_codes
from model.events import SECOND, Array, Events
from model.index import KeyIndex
from model.inference import GraphState

MOST_PAIRS = 5000


def meeting_report(state: GraphState, before: Events, later: Events, seed: int) -> dict[str, Any] | None:
    """For the pairs in a sample of the earlier events, over the time that the later ones span. They are the targets."""
    asked = state.newest + 1
    window = min(int(later.time[-1]) - asked, state.description.longest_window)
    if window <= 0:
        return None
    pairs = np.unique(before.ends[np.random.default_rng(seed).integers(len(before), size=MOST_PAIRS)], axis=0)
    predicted = state.meeting_probability(pairs, window / SECOND, np.full(len(pairs), asked))
    observed = have_met(pairs, later.before(asked + window + 1))
    rates = {"predicted_rate": float(predicted.mean()), "observed_rate": float(observed.mean())}
    return {"seconds": window / SECOND, "pairs": len(pairs), **rates}


def have_met(pairs: Array, events: Events) -> Array:
    index = KeyIndex()
    return np.isin(pair_codes(index.add(pairs)), pair_codes(index.add(events.ends)))
