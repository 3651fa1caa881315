"""Examples for "will it happen within the horizon?": every source, idle or not, at regular times."""

from collections import Counter

import numpy as np

from model.config import Config
from model.events import SECOND, Array, Dataset, Labels
from model.labels.examples import (
    FEWEST_CASES,
    FOREVER,
    TEST,
    TRAIN,
    VALIDATION,
    Cuts,
    Examples,
    Lesson,
    NothingToLearnError,
    duration,
)
from model.labels.known import standing
from model.lookup import first_from, newest_before
from model.pace import SHORTEST_LEAP

TIMES_A_HORIZON = 7
MOST_TIMES = 2000
MOST_OUTAGES = 3  # Long silences that come more often than this are the log's own rhythm.
MOST_EXAMPLES = 500_000
ACTIVE, QUIET, NONE = "active", "quiet", "none"


def horizon_lesson(data: Dataset, config: Config, cuts: Cuts | None) -> Lesson:
    """Validation takes a share of the training period's nodes, as few logs are long enough for three horizons."""
    events, horizon = data.events, int(config.label_horizon * SECOND)
    wait = horizon + (0 if config.churn else int(config.label_delay * SECOND))
    first, last = int(events.time[0]), int(events.time[-1]) - wait
    step = max(horizon // TIMES_A_HORIZON, (last - first) // MOST_TIMES, 1)
    # A backtest is tested from where the weights stopped learning, and a model for serving on its last tenth.
    test_from = cuts.validation if cuts else last - (last - first) // 10
    by_time = cuts is not None or test_from - wait - first >= (last - first) // 2
    train_times = np.arange(first + step, (test_from - wait if by_time else last) + 1, step)
    test_times = np.arange(test_from, last + 1, step) if by_time else train_times[:0]
    if not len(train_times) or (cuts and not len(test_times)):
        raise NothingToLearnError(
            f"a horizon of {duration(config.label_horizon)} does not fit in the "
            f"{'test' if len(train_times) else 'training'} "
            f"period: shorten label_horizon, {'change the split' if cuts else 'add older events'}"
        )

    random = np.random.default_rng(config.seed)
    node, time = _everyone(data, np.concatenate([train_times, test_times]), random)
    tested = time > train_times[-1]
    time = time - ~tested * random.integers(step, size=len(time))  # training sees every time of day
    after = np.searchsorted(events.time, time)
    lot = (node >> 8) % 100
    part = np.select([tested | (not by_time) & (lot >= 90), lot < 15], [TEST, VALIDATION], TRAIN)
    keep = (newest_before(events.src, node, after) >= 0) & ~_meets_an_outage(events.time, time, horizon)

    within = duration(config.label_horizon)
    if config.churn:
        coming = np.append(events.time, FOREVER)[first_from(events.src, node, after)]
        value, usual = np.where(coming >= time + horizon, QUIET, ACTIVE).astype(object), ACTIVE
        question = f"Will the node be the source of no event in the next {within} ({QUIET!r})?"
    else:
        usual = config.default_label or _usual_class(standing(data.labels, config, FOREVER))
        value = np.full(len(node), usual, object)
        for which, cutoff in ((~tested, test_from if cuts else FOREVER), (tested, FOREVER)):
            labels = standing(data.labels, config, cutoff)
            labels = labels[labels.value != usual]
            since = np.searchsorted(labels.time, time[which])
            coming = first_from(labels.node, node[which], since)
            occurs = np.append(labels.time, FOREVER)[coming] < time[which] + horizon
            value[which] = np.where(occurs, np.append(labels.value, usual)[coming], usual)
            keep[which] &= newest_before(labels.node, node[which], since) < 0
        question = f"Which class will the node get within the next {within}? {usual!r} means no other."
    return Lesson(Examples(node, time, after, value, part).cut(keep), question, usual=usual)


def _usual_class(labels: Labels) -> str:
    """The commonest, unless the labels only mark leaving: once for a node, and with hardly any other class."""
    counts = Counter(labels.value.tolist())
    if len(counts) < 2:
        return NONE
    (commonest, count), (_, runner_up) = counts.most_common(2)
    marks_leaving = count < 2 * len(np.unique(labels.node[labels.value == commonest]))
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
    drawn = np.arange(total) if total <= MOST_EXAMPLES else np.unique(random.integers(total, size=MOST_EXAMPLES))
    at = np.searchsorted(ends, drawn, "right")
    return data.events.src[firsts[drawn - np.append(0, ends)[at]]], times[at]
