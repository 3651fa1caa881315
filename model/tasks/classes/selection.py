"""Chooses a classifier's examples and classes. It needs no model, so a hopeless request can be refused at once."""

from collections import Counter
from dataclasses import replace

import numpy as np

from model.config import Config
from model.description import TaskSpec
from model.events import DEFAULT_TASK, Array, Dataset, Labels
from model.lookup import newest_before
from model.tasks.classes.examples import (
    FEWEST_CASES,
    MAX_CLASSES,
    TEST,
    TRAIN,
    Examples,
    LabelledExamples,
    NothingToLearnError,
    SplitTimes,
)
from model.tasks.classes.horizons import horizon_examples
from model.tasks.classes.point_labels import point_examples
from model.times import EARLIEST

NEWCOMER_PRIOR = 10  # The newcomers' rates are drawn towards everyone's, by this many made-up cases.


def choose_examples(
    data: Dataset, config: Config, name: str, split: SplitTimes | None, memory_since: int = EARLIEST
) -> tuple[TaskSpec, Examples]:
    """What a task would answer, and its examples. The spec lists no inputs yet. Raises NothingToLearnError."""
    task, source = config.tasks[name], config.label_source(name)
    if not task.class_epochs:
        raise NothingToLearnError("it was trained with class_epochs=0")
    own = replace(data, labels=data.labels.of_task(source))
    if not len(own.labels) and not task.churn:
        raise NothingToLearnError(_why_no_labels(name, source, data.labels))
    if task.label_horizon:
        labelled = horizon_examples(own, task, split, config.trainer.seed)
    else:
        labelled = point_examples(own, task, split)
    since = memory_since
    if config.data.newest_events or config.data.newest_days:
        since = max(since, data.events.time[config.data.is_recent(data.events.time)][0])
    if since > EARLIEST:
        labelled = replace(labelled, examples=labelled.examples.cut(labelled.examples.time >= since))
    return _spec(name, labelled, data, config), labelled.examples


def _why_no_labels(name: str, source: str, labels: Labels) -> str:
    if source == DEFAULT_TASK and not len(labels):
        return "the log had no labels. Send `label` with events or POST /labels, or set churn=true and a label_horizon"
    remedy = f"Send them with that `task`, or import them with --task {source}"
    if others := sorted(set(labels.task.tolist())):
        remedy += f". To learn from those of {others[0]!r}, set tasks.{name}.labels_from={others[0]}"
    return f"the log had no labels of the task {source!r}. {remedy}"


def _classes(training: Examples, usual: str) -> list[str]:
    """The classes to learn, with the usual one first.

    Beyond the two commonest, a class needs a few cases from several nodes. Less is most likely a slip.
    """
    counts = Counter(training.value.tolist())
    if not 2 <= len(counts) <= MAX_CLASSES:
        raise NothingToLearnError(
            f"a classifier needs 2 to {MAX_CLASSES} classes, and the training labels had {len(counts)}. "
            "If only one class is ever reported, set default_label and label_delay"
        )
    ranked = sorted(counts, key=lambda name: (name != usual, -counts[name], name))
    frequent = [name for name in ranked[2:] if counts[name] >= FEWEST_CASES]
    return ranked[:2] + [name for name in frequent if len(set(training.node[training.value == name])) > 1]


def _spec(name: str, labelled: LabelledExamples, data: Dataset, config: Config) -> TaskSpec:
    task, training = config.tasks[name], labelled.examples.of_part(TRAIN)
    classes = _classes(training, labelled.usual)
    has_sent = newest_before(data.events.src, training.node, training.after) >= 0
    has_received = newest_before(data.events.dst, training.node, training.after) >= 0
    sources, destinations = int(np.sum(has_sent)), int(np.sum(has_received & ~has_sent))
    strangers, enough = len(training.node) - sources - destinations, min(FEWEST_CASES, max(sources, destinations))
    untested = labelled.examples.cut(labelled.examples.part != TEST)
    return TaskSpec(
        name=name,
        question=labelled.question,
        classes=classes,
        inputs=[],
        on_events=labelled.on_events,
        at_event=labelled.at_event,
        trained_through=int(training.time.max()),
        labels_from=None if task.churn and not task.label_inputs else config.label_source(name),
        counted_classes=classes[1:] if task.label_inputs else [],
        label_delay=task.delay,
        labels_wait=True,
        learned_sources=sources >= enough,
        learned_destinations=destinations >= enough,
        newcomer_rates=None if strangers >= FEWEST_CASES else _newcomer_rates(untested, classes),
        tree_share=0.0,
        threshold=None,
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
