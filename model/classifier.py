"""Asks one task about the nodes of a table: as they stand, as if an event had happened, or along a stream."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch

from model.events import Array, Dataset, Events, Labels
from model.predictor import Predictor
from model.state.advance import look
from model.state.replay import NODES_AT_ONCE, apply, replay
from model.state.stream import EMPTY_STREAM, Queries, Stream
from model.state.summaries import records_around
from model.state.table import Table
from model.state.view import View
from model.tasks.classes.counting import counted_for_now, falling_due, is_waiting, label_changes
from model.tasks.classes.effects import effects_of
from model.tasks.classes.examples import Cases
from model.tasks.classes.reasons import Explanation

WHAT_IFS_AT_ONCE = 1024

Piece = tuple[Array, View]  # the positions of some queries, and their view


class Verdicts(NamedTuple):
    probabilities: Array  # [queries, classes]
    explanations: list[Explanation]  # one for each query, if they were asked for


class Classifier:
    """`newest` is the time of the table's newest event, and `waiting` has the task's labels that it does not count."""

    def __init__(self, predictor: Predictor, name: str, table: Table, newest: int, waiting: Labels) -> None:
        self.predictor, self.task, self.table = predictor, predictor.classifier(name), table
        self.spec, self.newest, self.waiting = self.task.spec, newest, waiting

    def of_nodes(self, rows: Array, times: Array, explain: bool) -> Verdicts:
        return self._verdicts(self._node_views(rows, times), len(rows), explain, None)

    def of_what_ifs(self, data: Dataset, times: Array, forgotten: Array, explain: bool) -> Verdicts:
        return self._verdicts(self._what_if_views(data, times, forgotten), len(times), explain, data.events)

    def _node_views(self, rows: Array, times: Array) -> Iterator[Piece]:
        if self.spec.at_event:  # It is asked as of each node's newest event, since it never saw a silent node.
            histories = self.table.histories
            times = np.where(histories["count"][rows[:, 0]], histories["last"][rows[:, 0]], times)
        elif falling_due(self.spec, self.waiting, self.newest, int(times.max())):
            for moment in np.unique(times).tolist():
                with counted_for_now(self.spec, self.table, falling_due(self.spec, self.waiting, self.newest, moment)):
                    yield from self._looks(rows, times, np.flatnonzero(times == moment))
            return
        yield from self._looks(rows, times, np.arange(len(rows)))

    def _looks(self, rows: Array, times: Array, asked: Array) -> Iterator[Piece]:
        for start in range(0, len(asked), NODES_AT_ONCE):
            some = asked[start : start + NODES_AT_ONCE]
            yield some, look(self.table, rows[some], times[some])

    def _what_if_views(self, data: Dataset, times: Array, forgotten: Array) -> Iterator[Piece]:
        """They are made on a copy of the records around the events."""
        spec, events, labels = self.spec, data.events, data.labels
        if spec.counted_classes and len(labels) and len(events) > 1:  # An event's label counts for it alone.
            for at in range(len(events)):
                alone = replace(data, events=events[at : at + 1], labels=labels[labels.event == at])
                ((_, view),) = self._what_if_views(alone, times[at : at + 1], forgotten)
                yield np.array([at]), view
            return

        trial = records_around(self.table, events.ends.ravel(), forgotten, min(len(events), WHAT_IFS_AT_ONCE))
        stream = trial.stream(events)
        if spec.at_event:
            sources = trial.histories[stream.ends[:, 0]]
            times = np.where(sources["count"], np.maximum(sources["last"], events.time), events.time)
        order, latest = np.argsort(times, kind="stable"), int(times.max())
        if len(labels):
            own = label_changes(spec, trial, labels[~is_waiting(spec, labels, latest)])
            apply(trial, EMPTY_STREAM._replace(label_changes=own))
        due = label_changes(spec, trial, falling_due(spec, self.waiting, self.newest, latest), admit=False)
        stream = stream.cut(order, due)
        queries = Queries(stream.ends[:, :1].copy(), times[order], np.arange(1, len(order) + 1))
        yield from _pieces(order, replay(trial, stream, queries, each_alone=True))

    def _network_logits(self, view: View) -> torch.Tensor:
        if len(view.states) > 1 or not (recordings := self.predictor.recordings):
            return self.task.network_logits(view)
        inputs = [part.numpy() for part in view]
        return torch.from_numpy(
            recordings.call(self.spec.name, lambda *parts: self.task.network_logits(View(*parts)), inputs)
        )

    @torch.inference_mode()
    def _verdicts(self, pieces: Iterator[Piece], count: int, explain: bool, events: Events | None) -> Verdicts:
        probabilities, explanations = np.empty((count, len(self.spec.classes))), {}
        spellings = self.table.dynamics.contents.spellings
        for positions, view in pieces:
            logits = self.task.completed(view, self._network_logits(view))
            probabilities[positions] = logits.double().softmax(1).cpu().numpy()
            if explain:
                effects, wording = effects_of(self.task, view, logits), self.predictor.wording(self.spec.name)
                for query, at in enumerate(positions.tolist()):
                    explanations[at] = wording.explain(effects, query, _features_of(events, at), spellings)
        return Verdicts(probabilities, [explanations[at] for at in sorted(explanations)])


def _features_of(events: Events | None, at: int) -> dict[str, Any]:
    if events is None:
        return {}
    numbers = {name: float(column[at]) for name, column in events.numbers.items() if not np.isnan(column[at])}
    return numbers | {name: column[at] for name, column in events.texts.items() if column[at] is not None}


def _pieces(order: Array, views: Iterator[View]) -> Iterator[Piece]:
    start = 0
    for view in views:
        yield order[start : start + len(view.states)], view
        start += len(view.states)


def along_stream(predictor: Predictor, table: Table, stream: Stream, cases: Mapping[str, Cases]) -> dict[str, Array]:
    """Apply the stream, and return each task's probabilities for its cases."""
    node, time, after = map(np.concatenate, zip(*cases.values(), strict=True))
    ends, order = np.cumsum([len(each.node) for each in cases.values()]), np.lexsort((time, after))
    answers = {
        name: np.empty((len(each.node), len(predictor.description.tasks[name].classes))) for name, each in cases.items()
    }
    queries = Queries(table.index.find(node[order])[:, None], time[order], after[order])
    for positions, view in _pieces(order, replay(table, stream, queries)):
        for (name, answer), end in zip(answers.items(), ends, strict=True):
            start = end - len(answer)
            if (its_own := (positions >= start) & (positions < end)).any():
                logits = predictor.classifier(name)(view.select(torch.from_numpy(its_own).to(predictor.device)))
                answer[positions[its_own] - start] = logits.double().softmax(1).cpu().numpy()
    return answers
