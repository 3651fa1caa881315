"""Link scores that need no training, to show what a model is worth."""

import numpy as np

from model.compiled import kernel
from model.evaluation.negatives import pair_codes
from model.events import Array
from model.lookup import newest_before

POPULARITY_MEMORY = 1 / 50  # of the log's span


def latest_repeat(ends: Array, times: Array, pairs: Array, after: Array) -> Array:
    """When each pair last met among the first `after` events, counted from just before the log; 0 if never."""
    newest = newest_before(pair_codes(ends), pair_codes(pairs), after)
    return np.where(newest >= 0, times[newest] - times[0] + 1, 0)


def popularity(ends: Array, times: Array, pairs: Array, asked: Array, after: Array) -> Array:
    """Each destination's count of events, decayed with their age."""
    rate = 1 / (POPULARITY_MEMORY * (times[-1] - times[len(times) // 50]) + 1)
    newest = newest_before(ends[:, 1], pairs[:, 1], after)
    counts = _decayed_counts(ends[:, 1].copy(), times, rate)
    return np.where(newest >= 0, counts[newest] * np.exp(-rate * (asked - times[newest]).clip(0)), 0)


def rule_scores(ends: Array, times: Array, pairs: Array, asked: Array) -> dict[str, Array]:
    after = np.searchsorted(times, asked)
    repeat, popular = latest_repeat(ends, times, pairs, after), popularity(ends, times, pairs, asked, after)
    since = asked - times[0] + 1 - repeat
    recency = np.where(repeat > 0, 1 / np.log(2.0 + since), 0)
    both = np.where(repeat > 0, 1 + recency, popular / (1 + popular))
    return {"repeat": recency, "popularity": popular, "repeat_then_popularity": both}


@kernel
def _decayed_counts(nodes: Array, times: Array, rate: float) -> Array:
    counts, previous = np.ones(len(nodes)), np.full(nodes.max() + 1, -1)
    for e in range(len(nodes)):
        before = previous[nodes[e]]
        if before >= 0:
            counts[e] += counts[before] * np.exp(-rate * (times[e] - times[before]))
        previous[nodes[e]] = e
    return counts
