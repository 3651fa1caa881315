"""Chooses which lists the ranker learns from: for whom, when, and about which kinds of event."""

import math
from typing import NamedTuple

import numpy as np

from model.events import NOTHING, Array, Events

EARLY_SHARE = 0.4  # of lists that are asked for some time before their source acts, as an export's are
# These shares of the other lists for a basket are asked when some of it has come, as a session's are.
MIDWAY_SHARE, VISITOR_SHARE = 0.15, 0.15
EVENNESS = 0.7  # At 1, every source would have as many early lists, and at 0 every occasion.
HORIZON = 0.08  # how far such a list looks ahead, as a share of the log's events
TARGET_SHARE = 0.6  # of lists that ask about the target kinds. The rest ask about each kind alone.
# So many further lists show only withheld items, as if they were new to the log. From those the ranker learns to order
# new items by their attributes, with no false idea of how often they win against the rest.
COLD_SHARE = 0.1


class Requests(NamedTuple):
    """In time order. Each is answered by its source's targets between two positions of the log."""

    source: Array
    start: Array  # the number of events that it sees
    time: Array
    end: Array
    is_early: Array
    kinds: Array  # a mask of the kinds that it asks about
    is_cold: Array
    is_visitor: Array  # Its source is shown as one with no history, who has had only some of its basket.


def draw_requests(
    events: Events,
    by_mask: dict[int, Array],
    target_mask: int,
    withheld: Array,
    count: int,
    random: np.random.Generator,
) -> Requests:
    """`by_mask` has the targets of each mask of kinds that can be asked about. Rare kinds get more than their share."""
    weights = {mask: len(targets) ** 0.5 for mask, targets in by_mask.items()}
    shares = {mask: (1 - TARGET_SHARE) * weight / sum(weights.values()) for mask, weight in weights.items()}
    shares[target_mask if target_mask in shares else min(shares)] += TARGET_SHARE
    parts = [
        _requests(events, targets, min(math.ceil(shares[mask] * count), 2 * len(targets)), mask, random)
        for mask, targets in by_mask.items()
    ]
    wanted = by_mask.get(target_mask, NOTHING)
    if len(cold := wanted[np.isin(events.dst[wanted], withheld)]):
        further = _requests(events, cold, min(math.ceil(COLD_SHARE * count), len(cold)), target_mask, random)
        parts.append(further._replace(is_cold=~further.is_cold, is_visitor=further.is_cold))
    joined = Requests(*map(np.concatenate, zip(*parts, strict=True)))
    return Requests(*(column[np.argsort(joined.start, kind="stable")] for column in joined))


def _requests(events: Events, targets: Array, count: int, mask: int, random: np.random.Generator) -> Requests:
    """An occasion is all that a source does at one time.

    A request just before an occasion comes from busy sources more often, as live ones do. An early one does not.
    """
    ordered = targets[np.lexsort((events.src[targets], events.time[targets]))]
    begins = (np.diff(events.time[ordered], prepend=events.time[0]) != 0) | (
        np.diff(events.src[ordered], prepend=0) != 0
    )
    occasions, early = ordered[begins], int(EARLY_SHARE * count)
    _, source_of, occasions_of = np.unique(events.src[occasions], return_inverse=True, return_counts=True)
    shares = occasions_of[source_of] ** -EVENNESS
    drawn = random.choice(len(occasions), early, p=shares / shares.sum())
    chosen = np.append(drawn, np.resize(random.permutation(len(occasions)), count - early))
    occasions = occasions[chosen]
    is_early, horizon = np.arange(count) < early, max(1, int(HORIZON * len(events)))

    asked = np.where(is_early, random.integers(np.maximum(occasions - horizon, targets[0]), occasions + 1), occasions)
    start, after = (np.searchsorted(events.time, events.time[asked], side) for side in ("left", "right"))
    end = np.where(is_early, np.maximum(asked + horizon + 1, after), after)
    sizes = np.diff(np.flatnonzero(begins), append=len(ordered))[chosen]
    lot = np.where(~is_early & (sizes > 1), random.random(count), 1)
    is_midway, is_visitor = lot < MIDWAY_SHARE, (lot >= MIDWAY_SHARE) & (lot < MIDWAY_SHARE + VISITOR_SHARE)
    given = np.floor(sizes ** random.random(count)).astype(np.int64)
    start = np.where(is_midway, ordered[np.flatnonzero(begins)[chosen] + given * is_midway], start)
    time = events.time[start] + (is_midway | is_visitor)
    return Requests(
        events.src[occasions], start, time, end, is_early, np.full(count, mask), np.zeros(count, bool), is_visitor
    )
