"""Examples for "will it happen within the horizon?": every source, idle or not, at regular times."""

from collections import Counter

import numpy as np

from model.config import TaskConfig
from model.events import NO_EVENT, NOTHING, SECOND, Array, Dataset, Events, Labels
from model.lookup import distinct, first_from, newest_before
from model.pace import SHORTEST_LEAP
from model.tasks.classes.examples import (
    FEWEST_CASES,
    FOREVER,
    SPARE,
    TEST,
    TRAIN,
    VALIDATION,
    Examples,
    LabelledExamples,
    NothingToLearnError,
    SplitTimes,
    duration,
)
from model.tasks.classes.labels import standing

TIMES_A_HORIZON = 7
MOST_TIMES = 2000
MOST_OUTAGES = 3  # Long silences that come more often than this are the log's own rhythm.
MOST_EXAMPLES = 500_000
VALIDATION_PERCENT, TEST_PERCENT = 15, 10  # of the nodes, where they are divided by lot
ACTIVE, QUIET, NONE = "active", "quiet", "none"


def horizon_examples(data: Dataset, task: TaskConfig, split: SplitTimes | None, seed: int) -> LabelledExamples:
    """Validation takes a share of the training period's nodes, as few logs are long enough for three horizons."""
    events, horizon = data.events, int(task.label_horizon * SECOND)
    train_times, test_times, step = _example_times(events, task, split)

    random = np.random.default_rng(seed)
    # The horizons of these reach into the test period, so only a last fit for serving may learn from them.
    spare_times = np.arange(train_times[-1] + step, test_times[0], step) if len(test_times) and not split else NOTHING
    node, time = _everyone(data, np.concatenate([train_times, spare_times, test_times]), random)
    is_spare = np.isin(time, spare_times)
    is_late = (time > train_times[-1]) & ~is_spare
    time = time - np.where(is_late, 0, random.integers(step, size=len(time)))  # Training sees every time of day.
    after = np.searchsorted(events.time, time)
    lot = (node >> 8) % 100  # Keys are hashes.
    is_test = is_late if len(test_times) else lot >= 100 - TEST_PERCENT
    part = np.select([is_spare, is_test, lot < VALIDATION_PERCENT], [SPARE, TEST, VALIDATION], TRAIN)
    keep = (newest_before(events.src, node, after) >= 0) & ~_meets_an_outage(events.time, time, horizon)

    within = duration(task.label_horizon)
    if task.churn:
        next_event = np.append(events.time, FOREVER)[first_from(events.src, node, after)]
        value, usual = np.where(next_event >= time + horizon, QUIET, ACTIVE).astype(object), ACTIVE
        question = f"Will the node be the source of no event in the next {within} ({QUIET!r})?"
    else:
        usual = task.default_label or _usual_class(standing(data.labels, task.delay, FOREVER))
        value = np.full(len(node), usual, object)
        # A backtest learns only from the labels that were known when its test began.
        for which, cutoff in ((~is_late, split.validation if split else FOREVER), (is_late, FOREVER)):
            labels = standing(data.labels, task.delay, cutoff)
            labels = labels[labels.value != usual]
            since = np.searchsorted(labels.time, time[which])
            next_label = first_from(labels.node, node[which], since)
            occurs = np.append(labels.time, FOREVER)[next_label] < time[which] + horizon
            value[which] = np.where(occurs, np.append(labels.value, usual)[next_label], usual)
            keep[which] &= newest_before(labels.node, node[which], since) < 0  # It has no such class yet.
        question = f"Which class will the node get within the next {within}? {usual!r} means no other."
    examples = Examples(node, time, after, value, part, np.full(len(node), NO_EVENT))
    return LabelledExamples(examples.cut(keep), question, usual=usual)


def _example_times(events: Events, task: TaskConfig, split: SplitTimes | None) -> tuple[Array, Array, int]:
    """The times of the training and the test examples, and the step between them.

    A backtest is tested from where the weights stopped learning, and a model for serving on its last tenth. If that
    would cost half of the training period, there are no test times.
    """
    horizon = int(task.label_horizon * SECOND)
    wait = horizon if task.churn else horizon + task.delay  # until an example's class is known
    first, last = int(events.time[0]), int(events.time[-1]) - wait
    step = max(horizon // TIMES_A_HORIZON, (last - first) // MOST_TIMES, 1)
    test_from = split.validation if split else last - (last - first) // 10
    if split or test_from - wait - first >= (last - first) // 2:
        train_times, test_times = (
            np.arange(first + step, test_from - wait + 1, step),
            np.arange(test_from, last + 1, step),
        )
    else:
        train_times, test_times = np.arange(first + step, last + 1, step), np.arange(0)
    if not len(train_times) or (split and not len(test_times)):
        period = "test" if len(train_times) else "training"
        raise NothingToLearnError(
            f"a horizon of {duration(task.label_horizon)} does not fit in the {period} period: "
            f"shorten label_horizon, {'change the split' if split else 'add older events'}"
        )
    return train_times, test_times, step


def _usual_class(labels: Labels) -> str:
    """The commonest class, unless the labels only mark leaving: once for a node, and with hardly any other class."""
    counts = Counter(labels.value.tolist())
    if len(counts) < 2:
        return NONE
    (commonest, count), (_, runner_up) = counts.most_common(2)
    marks_leaving = count < 2 * len(distinct(labels.node[labels.value == commonest]))
    return NONE if marks_leaving and runner_up < FEWEST_CASES <= count else commonest


def _meets_an_outage(times: Array, starts: Array, horizon: int) -> Array:
    """Whether each horizon reaches into a long silence of the whole log, which says nothing of any one node."""
    gaps = np.diff(times)
    recurring = np.sort(gaps)[-MOST_OUTAGES - 1 :][0]
    began = np.flatnonzero(gaps > max(horizon, SHORTEST_LEAP, 2 * recurring))
    following = np.searchsorted(times[began + 1], starts, "right")
    return np.append(times[began], FOREVER)[following] < starts + horizon


def _everyone(data: Dataset, times: Array, random: np.random.Generator) -> tuple[Array, Array]:
    """At each time, every node that has been a source before it; or a uniform sample of those pairs."""
    firsts = np.sort(np.unique(data.events.src, return_index=True)[1])
    ends = np.cumsum(np.searchsorted(data.events.time[firsts], times))
    total = int(ends[-1])
    drawn = np.arange(total) if total <= MOST_EXAMPLES else distinct(random.integers(total, size=MOST_EXAMPLES))
    at = np.searchsorted(ends, drawn, "right")
    return data.events.src[firsts[drawn - np.append(0, ends)[at]]], times[at]
