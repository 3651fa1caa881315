"""Examples for "which class is this node at this moment?": one for each label, and for each defaulted event."""

from collections import Counter
from dataclasses import replace

import numpy as np

from model.config import Config
from model.events import NO_EVENT, SECOND, Array, Dataset, Events, Labels
from model.labels.examples import (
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
from model.labels.known import known_at, standing
from model.lookup import newest_before

ENOUGH_ALERTS = 200  # to validate or test on


def moment_lesson(data: Dataset, config: Config, cuts: Cuts | None) -> Lesson:
    events, end = data.events, int(data.events.time[-1])
    of_events = bool(config.default_label) or 2 * int(np.sum(data.labels.event != NO_EVENT)) > len(data.labels)
    placed = _placed(events, data.labels, config, on_events=of_events)
    labels = _mature(events, standing(placed, config, FOREVER), config, end)
    if cuts is None:
        labels = labels[np.lexsort((labels.node, labels.time))]  # the key orders a tie without regard to class
        examples = _examples(events, labels, config, _serving_parts(labels.value))
    else:
        early = _mature(events, standing(placed, config, cuts.test), config, cuts.test - 1)
        early = early[early.time >= cuts.finetune] if config.label_span == "finetune" else early
        if config.label_delay and not len(early):
            raise NothingToLearnError(
                f"no label is known, {duration(config.label_delay)} late, by the time that the test part begins: "
                "shorten label_delay, or give the test a smaller share"
            )
        validating: float = cuts.validation
        if len(early) and early.time.max() < validating:  # with a long delay, none there is old enough to count
            validating = float(np.quantile(early.time, 0.9))
        tested = labels[labels.time >= cuts.test]
        parts = np.append(np.where(early.time < validating, TRAIN, VALIDATION), np.full(len(tested), TEST))
        examples = _examples(events, Labels.join([early, tested]), config, parts)

    at_event, question = of_events and config.label_state == "after", "Which class is the node at this time?"
    if at_event:
        question = "Which class is the node just after its newest event?"
    if config.label_state == "before":
        question = "If the node acts now, which class will that event be labelled?"
    if config.default_label:
        question += f" With no label within {duration(config.label_delay)}, the class is {config.default_label!r}."
    return Lesson(examples, question, at_event, config.default_label)


def _placed(events: Events, labels: Labels, config: Config, *, on_events: bool) -> Labels:
    """A label on a node moves back to the log's end, as a query's time would.

    Among labels on events it moves to the node's newest event as source. Left apart, its state would be of another
    kind than theirs, and the model would learn to tell the kinds apart instead of the classes.
    """
    labels = replace(labels, known=known_at(labels, config), time=np.minimum(labels.time, events.time[-1]))
    if not on_events or (labels.event != NO_EVENT).all():
        return labels
    newest = newest_before(events.src, labels.node, np.searchsorted(events.time, labels.time, "right"))
    event = np.where(labels.event == NO_EVENT, newest, labels.event)
    return replace(labels, event=event, time=events.time[event])[event >= 0]


def _mature(events: Events, labels: Labels, config: Config, now: int) -> Labels:
    """With a default class, keep what is older than the delay, and give that class to its unlabelled events.

    Younger labels go too: without their unlabelled peers they would overstate the rate.
    """
    if not config.default_label:
        return labels
    limit = now - int(config.label_delay * SECOND)
    values = np.where(events.time <= limit, np.array(config.default_label, object), np.array(None))
    values[labels.event] = None
    return Labels.join([labels[labels.time <= limit], Labels.of_events(events, values)])


def _serving_parts(values: Array) -> Array:
    """Labels may all be recent, so they get a split of their own: as little is held back as the rare classes allow."""
    counts = Counter(values.tolist())
    held = np.clip(ENOUGH_ALERTS / max(len(values) - max(counts.values(), default=0), 1), 0.025, 0.1)
    parts = np.searchsorted([1 - 2 * held, 1 - held], np.arange(len(values)) / max(len(values), 1), "right")
    for name in counts.keys() - set(values[parts == TRAIN].tolist()):  # a class so new that it would not be learned
        parts[np.flatnonzero(values == name)[: (counts[name] + 1) // 2]] = TRAIN
    return parts


def _examples(events: Events, labels: Labels, config: Config, parts: Array) -> Examples:
    own = labels.event + 1 if config.label_state == "after" else np.searchsorted(events.time, labels.time)
    after = np.where(labels.event == NO_EVENT, np.searchsorted(events.time, labels.time, "right"), own)
    return Examples(labels.node, labels.time, after, labels.value, parts)
