"""Examples for "which class is this node at this moment?": one for each label, and for each defaulted event."""

from collections import Counter
from dataclasses import replace

import numpy as np

from model.config import TaskConfig
from model.events import NO_EVENT, Array, Dataset, Events, Labels
from model.lookup import newest_before
from model.tasks.classes.examples import (
    FOREVER,
    TEST,
    TRAIN,
    VALIDATION,
    Examples,
    LabelledExamples,
    NothingToLearnError,
    SplitTimes,
    duration,
)
from model.tasks.classes.labels import known_at, standing

ENOUGH_ALERTS = 200  # to validate or test on


def point_examples(data: Dataset, task: TaskConfig, split: SplitTimes | None) -> LabelledExamples:
    events = data.events
    on_events = bool(task.default_label) or 2 * int(np.sum(data.labels.event != NO_EVENT)) > len(data.labels)
    placed = _placed(events, data.labels, task, on_events=on_events)
    labels = _mature(events, standing(placed, task.delay, FOREVER), task, int(events.time[-1]))
    if split:
        known_early = _mature(events, standing(placed, task.delay, split.test), task, split.test - 1)
        labels, parts = _backtest_parts(known_early, labels, task, split)
    else:
        labels = labels[np.lexsort((labels.node, labels.time))]  # The key orders a tie without regard to class.
        parts = _serving_parts(labels.value)

    seen_by_event = labels.event + 1 if task.label_state == "after" else np.searchsorted(events.time, labels.time)
    after = np.where(labels.event == NO_EVENT, np.searchsorted(events.time, labels.time, "right"), seen_by_event)
    at_event = on_events and task.label_state == "after"
    examples = Examples(labels.node, labels.time, after, labels.value, parts, labels.event)
    return LabelledExamples(examples, _question(task, at_event), on_events, at_event, task.default_label)


def _question(task: TaskConfig, at_event: bool) -> str:
    if at_event:
        question = "Which class is the node just after its newest event?"
    elif task.label_state == "before":
        question = "If the node acts now, which class will that event be labelled?"
    else:
        question = "Which class is the node at this time?"
    if task.default_label:
        question += f" With no label within {duration(task.label_delay)}, the class is {task.default_label!r}."
    return question


def _placed(events: Events, labels: Labels, task: TaskConfig, *, on_events: bool) -> Labels:
    """Give each label on a node its place in the log. One from after the log's end moves back to it.

    Among labels on events, it moves to the node's newest event as source. Left apart, its state would be of another
    kind than theirs, and the model would learn to tell the kinds apart instead of the classes.
    """
    labels = replace(labels, known=known_at(labels, task.delay), time=np.minimum(labels.time, events.time[-1]))
    if not on_events or (labels.event != NO_EVENT).all():
        return labels
    newest = newest_before(events.src, labels.node, np.searchsorted(events.time, labels.time, "right"))
    event = np.where(labels.event == NO_EVENT, newest, labels.event)
    return replace(labels, event=event, time=events.time[event])[event >= 0]


def _mature(events: Events, labels: Labels, task: TaskConfig, now: int) -> Labels:
    """With a default class, keep what is older than the delay, and give that class to its unlabelled events.

    Younger labels go too, since without their unlabelled peers they would overstate the rate.
    """
    if not task.default_label:
        return labels
    limit = now - task.delay
    values = np.where(events.time <= limit, np.array(task.default_label, object), np.array(None))
    values[labels.event] = None
    return Labels.join([labels[labels.time <= limit], Labels.of_events(events, values)])


def _backtest_parts(early: Labels, final: Labels, task: TaskConfig, split: SplitTimes) -> tuple[Labels, Array]:
    """Learn from the labels that were known when the test began, and test on the final ones from then on."""
    if task.label_span == "finetune":
        early = early[early.time >= split.finetune]
    if task.label_delay and not len(early):
        raise NothingToLearnError(
            f"no label is known, {duration(task.label_delay)} late, by the time that the test part begins: "
            "shorten label_delay, or give the test a smaller share"
        )
    validate_from: float = split.validation
    if len(early) and early.time.max() < validate_from:  # With a long delay, none there is old enough to count.
        validate_from = float(np.quantile(early.time, 0.9))
    tested = final[final.time >= split.test]
    parts = np.append(np.where(early.time < validate_from, TRAIN, VALIDATION), np.full(len(tested), TEST))
    return Labels.join([early, tested]), parts


def _serving_parts(values: Array) -> Array:
    """Labels may all be recent, so they get a split of their own. As little is held back as the rare classes allow."""
    counts = Counter(values.tolist())
    alerts = len(values) - max(counts.values(), default=0)
    held = np.clip(ENOUGH_ALERTS / max(alerts, 1), 0.025, 0.1)
    position = np.arange(len(values)) / max(len(values), 1)
    parts = np.select([position < 1 - 2 * held, position < 1 - held], [TRAIN, VALIDATION], TEST)
    for name in counts.keys() - set(values[parts == TRAIN].tolist()):  # a class so new that it would not be learned
        parts[np.flatnonzero(values == name)[: (counts[name] + 1) // 2]] = TRAIN
    return parts
