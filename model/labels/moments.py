"""Examples for "which class is this node at this moment?": one for each label, and for each defaulted event."""

import numpy as np

from model.config import Config
from model.events import NO_EVENT, SECOND, Dataset, Events, Labels
from model.labels.examples import FOREVER, TEST, TRAIN, VALIDATION, Cuts, Examples, Lesson, duration
from model.labels.known import standing
from model.lookup import newest_before

SERVING_PARTS = (0.8, 0.9)


def moment_lesson(data: Dataset, config: Config, cuts: Cuts | None) -> Lesson:
    events = data.events
    end = int(events.time[-1])
    labels = _mature(events, standing(data.labels, config, FOREVER), config, end)
    at_event = config.label_state == "after" and 2 * int(np.sum(labels.event != NO_EVENT)) > len(labels)
    examples = _examples(events, labels, config, at_event)
    if cuts is None:
        # Labels may all be recent, so they get a split of their own. The key orders a tie without regard to class.
        examples = examples.cut(np.lexsort((examples.node, examples.time)))
        part = np.searchsorted(SERVING_PARTS, np.arange(len(labels)) / max(len(labels), 1), "right")
        examples = examples._replace(part=part)
    else:
        early = _mature(events, standing(data.labels, config, cuts.test), config, cuts.test - 1)
        early = early[early.time >= cuts.finetune] if config.label_span == "finetune" else early
        taught = _examples(events, early, config, at_event)
        taught = taught._replace(part=np.where(early.time < cuts.validation, TRAIN, VALIDATION))
        tested = examples.cut(labels.time >= cuts.test)
        examples = Examples(*map(np.concatenate, zip(taught, tested, strict=True)))

    question = "Which class is the node at this time?"
    if at_event:
        question = "Which class is the node just after its newest event?"
    if config.label_state == "before":
        question = "If the node acts now, which class will that event be labelled?"
    if config.default_label:
        question += f" With no label within {duration(config.label_delay)}, the class is {config.default_label!r}."
    return Lesson(examples, question, at_event, config.default_label)


def _mature(events: Events, labels: Labels, config: Config, now: int) -> Labels:
    """With a default class, keep what is older than the delay, and give that class to its unlabelled events.

    Younger labels go too: without their unlabelled peers they would overstate the rate.
    """
    if not config.default_label:
        return labels
    limit = now - int(config.label_delay * SECOND)
    values = np.where(events.time <= limit, np.array(config.default_label, object), np.array(None))
    values[labels.event[labels.event != NO_EVENT]] = None
    of_nodes = labels[labels.event == NO_EVENT]
    values[np.isin(events.src + events.time, of_nodes.node + of_nodes.time)] = None
    return Labels.join([labels[labels.time <= limit], Labels.of_events(events, values)])


def _examples(events: Events, labels: Labels, config: Config, at_event: bool) -> Examples:
    time = np.minimum(labels.time, events.time[-1])  # as a query on this log would be timed
    after = np.searchsorted(events.time, time, "right")
    if at_event:
        newest = newest_before(events.ends.ravel(), labels.node, 2 * after) // 2
        time, after = np.where(newest >= 0, events.time[newest], time), np.where(newest >= 0, newest + 1, after)
    on_event = labels.event != NO_EVENT
    own = labels.event + 1 if config.label_state == "after" else np.searchsorted(events.time, time)
    return Examples(labels.node, time, np.where(on_event, own, after), labels.value, np.full(len(labels), TEST))
