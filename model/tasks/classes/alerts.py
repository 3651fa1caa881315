"""The threshold that keeps a classifier's alerts within their budget. A case's *risk* is 1 less its usual class's."""

import numpy as np

from model.description import TaskSpec
from model.events import NO_EVENT, Array, Events
from model.lookup import distinct
from model.tasks.classes.examples import RECENT, Cases, Examples

MOST_CASES, FEWEST_EVENTS, NEWEST_SHARE = 20_000, 2000, 0.1


def event_cases(task: TaskSpec, events: Events, positions: Array) -> Cases:
    """What a task on events is asked about those at these positions."""
    times = events.time[positions]
    after = positions + 1 if task.at_event else np.searchsorted(np.maximum.accumulate(events.time), times)
    return Cases(events.src[positions], times, after)


def recent_cases(task: TaskSpec, events: Events, gone: Array, seed: int, memory_since: int) -> Examples:
    """What the task would be asked at the end of these events. It needs no labels, so it need not wait for them.

    The nodes in `gone` have their class already, and take none of the budget.
    """
    random = np.random.default_rng(seed)
    if task.on_events:
        in_memory = np.arange(len(events.before(memory_since)), len(events))
        newest = in_memory[-max(FEWEST_EVENTS, int(NEWEST_SHARE * len(in_memory))) :]
        node, time, after = event_cases(task, events, np.sort(random.permutation(newest)[:MOST_CASES]))
    else:
        everyone = distinct(events.src if task.learned_sources else events.dst)
        left = np.setdiff1d(everyone, gone)
        node = random.permutation(left if len(left) else everyone)[:MOST_CASES]
        time, after = np.full(len(node), events.time[-1] + 1), np.full(len(node), len(events))
    value, part, event = (np.full(len(node), each) for each in (np.array(task.classes[0], object), RECENT, NO_EVENT))
    return Examples(node, time, after, value, part, event)


def threshold_for(risks: Array, budget: float) -> float:
    """A threshold that at most this share of the risks reach. It lies between two of them, so rounding moves none."""
    if budget >= 1:
        return 0.0
    highest_left_out = np.sort(risks)[::-1][int(budget * len(risks))]
    above = risks[risks > highest_left_out]
    lowest_alert = above.min() if len(above) else min(1.0, 1.01 * highest_left_out)
    return float(lowest_alert + highest_left_out) / 2
