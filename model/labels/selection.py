"""Chooses a classifier's examples and classes. It needs no model, so a hopeless request can be refused at once."""

from collections import Counter
from dataclasses import replace

import numpy as np

from model.config import Config
from model.evaluation.splits import recent
from model.events import Array, Dataset, Events
from model.labels.examples import FEWEST_CASES, MAX_CLASSES, TEST, TRAIN, Cuts, Examples, Lesson, NothingToLearnError
from model.labels.horizons import horizon_lesson
from model.labels.moments import moment_lesson
from model.lookup import newest_before
from model.predictor import Question
from model.traces.record import REPORTED

NEWCOMER_PRIOR = 10  # The newcomers' rates are drawn towards everyone's, by this many made-up cases.


def choose_lesson(data: Dataset, config: Config, cuts: Cuts | None) -> tuple[Lesson, list[str]]:
    """The examples, and the classes to learn with the usual one first. Raises NothingToLearnError."""
    if not config.class_epochs:
        raise NothingToLearnError("it was trained with class_epochs=0")
    if not len(data.labels) and not config.churn:
        raise NothingToLearnError(
            "the log had no labels. Send `label` with events or POST /labels, or set churn=true and a label_horizon"
        )
    lesson = (horizon_lesson if config.label_horizon else moment_lesson)(data, config, cuts)
    examples = lesson.examples
    if config.newest_events or config.newest_days:
        examples = examples.cut(examples.time >= data.events.time[recent(data.events, config)][0])
    return replace(lesson, examples=examples), _classes(examples.cut(examples.part == TRAIN), lesson.usual)


def _classes(training: Examples, usual: str) -> list[str]:
    """Beyond the two commonest, a class needs a few cases from several nodes. Less is most likely a slip."""
    counts = Counter(training.value.tolist())
    if not 2 <= len(counts) <= MAX_CLASSES:
        raise NothingToLearnError(
            f"a classifier needs 2 to {MAX_CLASSES} classes, and the training labels had {len(counts)}. "
            "If only one class is ever reported, set default_label and label_delay"
        )
    ranked = sorted(counts, key=lambda name: (name != usual, -counts[name], name))
    frequent = [name for name in ranked[2:] if counts[name] >= FEWEST_CASES]
    return ranked[:2] + [name for name in frequent if len(set(training.node[training.value == name])) > 1]


def question_for(lesson: Lesson, classes: list[str], events: Events, config: Config) -> Question:
    examples = lesson.examples.cut(lesson.examples.part != TEST)
    training = examples.part == TRAIN
    has_sent = newest_before(events.src, examples.node, examples.after) >= 0
    has_received = newest_before(events.dst, examples.node, examples.after) >= 0
    sources, destinations, strangers = (
        int(np.sum(which & training)) for which in (has_sent, has_received & ~has_sent, ~has_received & ~has_sent)
    )
    enough = min(FEWEST_CASES, max(sources, destinations))
    return Question(
        lesson.question,
        classes,
        reported=classes[1 : 1 + REPORTED] if config.label_inputs else [],
        at_event=lesson.at_event,
        through=int(examples.time[training].max()),
        learned_sources=sources >= enough,
        learned_destinations=destinations >= enough,
        newcomer=None if strangers >= FEWEST_CASES else _newcomer_rates(examples, classes),
    )


def _newcomer_rates(examples: Examples, classes: list[str]) -> list[float]:
    """How often each class came in a node's first example.

    Only the later half of the nodes count, since those at the start of a log may have been there for years.
    """
    order = np.argsort(examples.time, kind="stable")
    firsts = order[np.sort(np.unique(examples.node[order], return_index=True)[1])]

    def counted(values: Array) -> Array:
        counts = Counter(values.tolist())
        return np.array([counts[name] for name in classes])

    everyone = counted(examples.value)
    newcomers = counted(examples.value[firsts[len(firsts) // 2 :]]) + NEWCOMER_PRIOR * everyone / everyone.sum()
    return (newcomers / newcomers.sum()).tolist()
