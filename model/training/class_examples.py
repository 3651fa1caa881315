"""Thins a classifier's examples to what memory can hold, and reads what the model is shown of them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch

from model.events import Array, Dataset
from model.predictor import Predictor
from model.state.replay import replay
from model.state.stream import Queries
from model.state.view import View
from model.tasks.classes.counting import label_changes
from model.tasks.classes.examples import PARTS, Examples
from model.training.older import NO_OLDER, OlderEvents

LEFT_OUT = -1  # the number of a class that is too rare to learn


class Sample(NamedTuple):
    """Some of a task's examples, in the order of the log. The frequent classes are thinned first."""

    positions: Array  # among all of them
    examples: Examples
    classes: Array  # by number
    kept_share: Array  # for each part and class

    @classmethod
    def draw(cls, examples: Examples, classes: Array, count: int, most: dict[int, int], seed: int) -> "Sample":
        """Up to `most` examples of each part. With one seed, a smaller sample lies within a larger one."""
        kept_share = np.stack([_share_to_keep(classes[examples.part == part], count, most[part]) for part in PARTS])
        is_drawn = np.random.default_rng(seed).random(len(classes)) < kept_share[examples.part, classes]
        positions = np.flatnonzero(is_drawn & (classes != LEFT_OUT))
        return cls(positions, examples.cut(positions), classes[positions], kept_share)


def _share_to_keep(classes: Array, count: int, most: int) -> Array:
    counts, cap = np.bincount(classes[classes != LEFT_OUT], minlength=count), most
    while np.minimum(counts, cap).sum() > most:
        cap = cap * 9 // 10
    return np.minimum(1, cap / counts.clip(1))


def views_of(
    predictor: Predictor, task: str, data: Dataset, examples: Examples, older: OlderEvents = NO_OLDER
) -> Iterator[View]:
    """Replay the log under a model, and yield what the examples see. They must come after the `older` events."""
    table = older.table(predictor, of_everyone=True)
    stream = table.stream(data.events[len(older) : examples.after[-1]])
    changes = label_changes(predictor.description.tasks[task], table, data.labels)
    queries = Queries(table.admit(examples.node)[:, None], examples.time, examples.after - len(older))
    return replay(table, stream._replace(label_changes=changes), queries)


def read_samples(
    predictor: Predictor, task: str, data: Dataset, wide: Sample, narrow: Sample, older: OlderEvents
) -> tuple[Array, View]:
    """The named inputs of the wide sample, and the whole view of the narrow one, which lies within it."""
    is_narrow = torch.from_numpy(np.isin(wide.positions, narrow.positions)).to(predictor.device)
    inputs, views, start = None, [], 0
    for view in views_of(predictor, task, data, wide.examples, older):
        named, end = predictor.classifier(task).named_inputs(view), start + len(view.states)
        inputs = np.empty((len(is_narrow), named.shape[1]), np.float32) if inputs is None else inputs
        inputs[start:end] = named
        views.append(view.select(is_narrow[start:end]))
        start = end
    assert inputs is not None
    return inputs, View.join(views)
