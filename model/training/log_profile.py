"""A few figures that tell the base model what sort of log it is in, such as how often pairs meet again.

A trained model has a learned vector for each frequent node. The base model instead has one for each of these figures,
and their weighted sum is the vector that all of a log's nodes share.
"""

import numpy as np
import torch
from torch import nn

from model.evaluation.negatives import pair_codes
from model.events import Array, Events
from model.index import KeyIndex
from model.lookup import distinct, newest_before
from model.predictor import Predictor

MOST_EVENTS = 500_000
PRIOR = 20  # A share is drawn toward a third, as if by so many more events.
PROFILE_SIZE = 16


def profile_of(events: Events) -> Array:
    """Each figure lies roughly between -1 and 1, and the first is always 1. Shares are of the newer half's events."""
    events = events[-MOST_EVENTS:]
    ends, positions = KeyIndex().add(events.ends), np.arange(len(events))
    (src, dst), pairs = np.ascontiguousarray(ends.T), pair_codes(ends)
    by_source, by_destination, by_pair = (newest_before(column, column, positions) for column in (src, dst, pairs))
    answered = newest_before(pairs, pair_codes(ends[:, ::-1]), positions)
    is_newer, is_first = positions >= len(events) // 2, by_pair < 0

    def share(which: Array, among: Array | bool = True) -> float:
        counted = is_newer & among
        return float(2 * np.sqrt(((which & counted).sum() + PRIOR / 3) / (counted.sum() + PRIOR)) - 1)

    def size(count: float, usual: float) -> float:
        return float(np.clip(np.log((1 + count) / usual) / 3, -1, 1))

    destinations = len(distinct(dst))
    idle = np.where(by_destination < 0, np.inf, positions - by_destination) / max(destinations, 1)
    return np.array(
        [
            1,
            share(~is_first),
            share(by_pair == by_source, ~is_first),
            share(by_source < 0),
            share(by_destination < 0, by_source < 0),
            share(by_destination < 0, is_first & (by_source >= 0)),
            share(answered >= 0),
            share(answered >= 0, is_first),
            share(np.isin(dst, src)),
            share(events.time[by_source] == events.time, by_source >= 0),
            share(by_pair == by_source, (by_source >= 0) & (events.time[by_source] == events.time)),
            share(idle < 0.02, is_first),
            share(idle < 0.2, is_first),
            share(idle > 2, is_first & (by_destination >= 0)),
            size(len(events) / max(len(distinct(src)), 1), 20),
            size(len(events) / max(destinations, 1), 20),
        ],
        np.float32,
    )


def set_to_log(base: Predictor, events: Events) -> Predictor:
    """Replace the base model's vectors, in place, with the one that they give for this log."""
    vector = torch.from_numpy(profile_of(events)) @ base.memory.vectors.detach()
    base.memory.vectors = nn.Parameter(vector[None])
    return base
