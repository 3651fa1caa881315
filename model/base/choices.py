"""Chooses the destination of each generated event, for one of several reasons.

Destinations are numbered so that neighbours are alike. A *group* is a run of them, such as a category or a team.
"""

from typing import NamedTuple

import numpy as np

from model.compiled import kernel
from model.events import Array

REASONS = ("again", "habit", "routine", "successor", "group", "peer", "friend", "reply", "trend", "popular")
(
    AGAIN,  # one of the source's last few destinations
    HABIT,  # any of its earlier ones
    ROUTINE,  # the one that it took next, the last time that it had its newest
    SUCCESSOR,  # one that commonly follows its newest
    GROUP,  # one from the group of its newest, or from a group that it favours
    PEER,  # one of another source that has had one of its own
    FRIEND,  # a partner of one of its partners
    REPLY,  # The event is instead an answer to a recent one.
    TREND,  # that of a recent event
    POPULAR,
) = range(len(REASONS))

REMEMBERED = 128  # of each node's newest partners
TRIES = 30
NONE = -1


class Population(NamedTuple):
    """Moments and lifetimes are shares of the log's span."""

    cumulative_weight: Array
    arrival: Array
    lifetime: Array


class Behaviour(NamedTuple):
    reasons: Array  # the cumulative share of each
    is_one_sided: bool  # whether sources and destinations are the same nodes
    never_repeats: bool
    group_size: int
    loyalty: float  # the chance that a choice by group stays in that of the source's newest destination
    trend_reach: float  # in events


class Memories(NamedTuple):
    """The newest partners of each node, in a ring."""

    partners: Array
    total: Array  # that it has ever had


@kernel
def _note(memories: Memories, node: int, partner: int) -> None:
    memories.partners[node, memories.total[node] % REMEMBERED] = partner
    memories.total[node] += 1


@kernel
def _back(memories: Memories, node: int, places: int) -> int:
    """The partner so many places before the node's newest, or NONE."""
    if node == NONE or not 0 <= places < min(memories.total[node], REMEMBERED):
        return NONE
    return memories.partners[node, (memories.total[node] - 1 - places) % REMEMBERED]


@kernel
def _any(memories: Memories, node: int) -> int:
    """A random partner, where recent ones are likelier."""
    return _back(memories, node, int(np.random.random() ** 1.5 * min(memories.total[node], REMEMBERED)))


@kernel
def _places_since(memories: Memories, node: int, partner: int, skipped: int) -> int:
    for places in range(skipped, min(memories.total[node], REMEMBERED)):
        if _back(memories, node, places) == partner:
            return places
    return NONE


@kernel
def _by_weight(items: Population, first: int, size: int, moment: float) -> int:
    """One of a run of destinations, by its weight and by how much interest it has at this moment."""
    weights = items.cumulative_weight
    low, high = weights[first - 1] if first else 0.0, weights[min(first + size, len(weights)) - 1]
    for _ in range(TRIES):
        item = np.searchsorted(weights, low + np.random.random() * (high - low))
        age = moment - items.arrival[item]
        if age >= 0 and np.random.random() < 0.05 + np.exp(-age / items.lifetime[item]):
            return int(item)
    return NONE


@kernel
def _in_group(items: Population, behaviour: Behaviour, source: int, newest: int, moment: float) -> int:
    """Groups lie within wider ones, and each source favours a few."""
    member = newest
    if newest == NONE or np.random.random() > behaviour.loyalty:
        favourite = np.random.geometric(0.5) - 1
        member = (source + favourite * 7919 * (source + 1)) % len(items.arrival)
    size = behaviour.group_size * (1 if np.random.random() < 0.7 else 8)
    return _by_weight(items, member - member % size, size, moment)


@kernel
def _recent_event(event: int, reach: float) -> int:
    return event - 1 - int(reach ** np.random.random() * np.random.exponential())


@kernel
def choose_partners(
    actors: Array, moments: Array, items: Population, behaviour: Behaviour, sources: int, seed: int
) -> tuple[Array, Array]:
    """Each event's source and destination. The destination is NONE where no reason gave one."""
    np.random.seed(seed)
    size, src, dst = len(items.arrival), actors.copy(), np.full(len(actors), NONE, np.int64)
    sent = Memories(np.empty((sources, REMEMBERED), np.int32), np.zeros(sources, np.int64))
    received = Memories(np.empty((size, REMEMBERED), np.int32), np.zeros(size, np.int64))
    for event, moment in enumerate(moments):
        for attempt in range(TRIES):
            reason = np.searchsorted(behaviour.reasons, np.random.random()) if attempt < TRIES // 2 else POPULAR
            source, chosen = actors[event], NONE
            newest, earlier = _back(sent, source, 0), _recent_event(event, behaviour.trend_reach)
            if reason == AGAIN:
                chosen = _back(sent, source, np.random.geometric(0.6) - 1)
            elif reason == HABIT:
                chosen = _any(sent, source)
            elif reason == ROUTINE:
                chosen = _back(sent, source, _places_since(sent, source, newest, 1) - 1)
            elif reason == SUCCESSOR and newest != NONE:
                chosen = (newest + np.random.geometric(0.5)) % size
            elif reason == GROUP:
                chosen = _in_group(items, behaviour, source, newest, moment)
            elif reason == PEER:
                chosen = _any(sent, _any(received, _any(sent, source)))
            elif reason == FRIEND and behaviour.is_one_sided:
                chosen = _any(sent, _any(received if np.random.random() < 0.5 else sent, source))
            elif reason == REPLY and earlier >= 0 and dst[earlier] != NONE:
                source, chosen = dst[earlier], src[earlier]
            elif reason == TREND and earlier >= 0:
                chosen = src[earlier] if behaviour.is_one_sided and np.random.random() < 0.4 else dst[earlier]
            elif reason == POPULAR:
                chosen = _by_weight(items, 0, size, moment)

            is_itself = behaviour.is_one_sided and chosen == source
            is_barred = behaviour.never_repeats and _places_since(sent, source, chosen, 0) != NONE
            if chosen != NONE and not is_itself and not is_barred and items.arrival[chosen] <= moment:
                src[event], dst[event] = source, chosen
                _note(sent, source, chosen)
                _note(received, chosen, source)
                break
    return src, dst
