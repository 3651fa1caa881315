"""LightGBM on hand-made features, as a fraud or churn team would build it."""

import itertools
from collections.abc import Callable
from typing import Any

import lightgbm
import numpy as np
from sklearn.metrics import log_loss

from benchmarks.class_cases import WEEK
from model.events import DAY, Array, Dataset
from model.lookup import newest_before
from model.tasks.classes.examples import TRAIN, VALIDATION, Examples

EVER = 10**17
SPANS = (DAY, WEEK, 30 * DAY)
GRID = {"num_leaves": (4, 12, 31), "reg_lambda": (1, 20), "colsample_bytree": (0.5, 1)}

Features = Callable[[Dataset, Examples], list[Array]]


class Windows:
    """Sums of some entries' values over spans of time, by node."""

    def __init__(self, nodes: Array, times: Array, values: Array | float = 1.0) -> None:
        self.nodes, self.times = np.unique(nodes), np.sort(times)
        codes = self._codes(nodes, times)
        order = np.argsort(codes, kind="stable")
        self.codes, self.sums = codes[order], np.append(0, np.broadcast_to(values, len(order))[order].cumsum())

    def _codes(self, nodes: Array, times: Array) -> Array:
        return np.searchsorted(self.nodes, nodes) << 32 | np.searchsorted(self.times, times, "right")

    def over(self, nodes: Array, until: Array, span: int) -> Array:
        """The sum over the `span` up to and including the time `until`."""
        start, end = (np.searchsorted(self.codes, self._codes(nodes, at), "right") for at in (until - span, until))
        return (self.sums[end] - self.sums[start]) * np.isin(nodes, self.nodes)


def _payments(log: Dataset, cases: Examples, payee_reports: Callable[[Array], list[Array]]) -> list[Array]:
    events, time = log.events, cases.time
    amount, payee = events.numbers["amount"][cases.after - 1], events.dst[cases.after - 1]
    counts, sums = Windows(events.src, events.time), Windows(events.src, events.time, events.numbers["amount"])
    columns = [amount, time % DAY, (time // DAY + 3) % 7 >= 5, *payee_reports(payee)]
    for span in SPANS:
        count = counts.over(cases.node, time, span)
        mean = sums.over(cases.node, time, span) / count
        columns += [count, mean, amount / (mean + 1e-9)]
    return columns


def textbook(log: Dataset, cases: Examples) -> list[Array]:
    """The features of the Fraud Detection Handbook, with each amount's ratio to the payer's mean."""
    paid, reported = Windows(log.events.dst, log.events.time), Windows(log.labels.partner, log.labels.time)

    def delayed_rates(payee: Array) -> list[Array]:
        counts, frauds = ([each.over(payee, cases.time - WEEK, span) for span in SPANS] for each in (paid, reported))
        return [*counts, *(fraud / np.maximum(count, 1) for fraud, count in zip(frauds, counts, strict=True))]

    return _payments(log, cases, delayed_rates)


def with_report_counts(log: Dataset, cases: Examples) -> list[Array]:
    """The same, with both ends' lifetime reports and the age of the newest."""
    return [*textbook(log, cases), *_reports(log, cases)]


def _age(nodes: Array, times: Array, asked: Array, now: Array, side: Any = "left") -> Array:
    """The time since each asked node's newest entry. The entries are in time order."""
    newest = newest_before(nodes, asked, np.searchsorted(times, now, side))
    return np.where(newest >= 0, now - times[newest], np.nan)


def _partners(log: Dataset, cases: Examples) -> Array:
    return log.events.dst[newest_before(log.events.src, cases.node, cases.after)]


def _reports(log: Dataset, cases: Examples) -> list[Array]:
    labels, columns = log.labels, []
    for node, labelled in itertools.product((cases.node, _partners(log, cases)), (labels.node, labels.partner)):
        known = Windows(labelled, labels.time + WEEK)
        columns += [known.over(node, cases.time - 1, span) for span in (30 * DAY, EVER)]
        columns.append(_age(labelled, labels.time + WEEK, node, cases.time))
    return columns


def recency_frequency_spend(log: Dataset, cases: Examples) -> list[Array]:
    """With tenure. The frequency counts baskets."""
    events, numbers = log.events, log.events.numbers
    spent = numbers["sales_value"] if "sales_value" in numbers else numbers["Quantity"] * numbers["UnitPrice"]
    baskets = np.unique(np.column_stack([events.src, events.time]), axis=0)
    customers, firsts = np.unique(events.src, return_index=True)
    return [
        _age(events.src, events.time, cases.node, cases.time),
        Windows(*baskets.T).over(cases.node, cases.time - 1, EVER),
        Windows(events.src, events.time, spent).over(cases.node, cases.time - 1, EVER),
        cases.time - events.time[firsts[np.searchsorted(customers, cases.node)]],
    ]


def activity_counts(log: Dataset, cases: Examples) -> list[Array]:
    """Both ends' events in both roles over five spans, their idle times, and the features of the newest event."""
    events, columns = log.events, []
    for node, end in itertools.product((cases.node, _partners(log, cases)), (events.src, events.dst)):
        counts = Windows(end, events.time)
        columns += [counts.over(node, cases.time - 1, span) for span in (DAY // 24, *SPANS, EVER)]
        columns.append(_age(end, events.time, node, cases.time))
    newest = newest_before(events.src, cases.node, cases.after)
    return columns + [np.where(newest >= 0, column[newest], np.nan) for column in events.numbers.values()]


def counts_and_reports(log: Dataset, cases: Examples) -> list[Array]:
    return [*activity_counts(log, cases), *_reports(log, cases)]


def boosted(features: Features, log: Dataset, examples: Examples, cases: Examples, *, tuned: bool) -> Array:
    """The cases' risks. Like CPDG's trees, it is tuned on the validation examples and then learns from them all."""
    rows, truth, settings = np.column_stack(features(log, examples)), examples.value, dict[str, Any]()
    train, validation, tries = examples.part == TRAIN, examples.part == VALIDATION, []
    for values in itertools.product(*GRID.values()) if tuned else ():
        settings = dict(zip(GRID, values, strict=True)) | {"learning_rate": 0.05, "n_estimators": 1000}
        model, stop = (
            lightgbm.LGBMClassifier(verbose=-1, n_jobs=1, **settings),
            lightgbm.early_stopping(30, verbose=False),
        )
        model.fit(rows[train], truth[train], eval_X=rows[validation], eval_y=truth[validation], callbacks=[stop])
        loss = log_loss(truth[validation], model.predict_proba(rows[validation]))
        tries.append((loss, settings | {"n_estimators": model.best_iteration_}))
    _, settings = min(tries, key=lambda each: each[0], default=(0, {}))
    model = lightgbm.LGBMClassifier(verbose=-1, n_jobs=1, **settings).fit(rows, truth)
    return np.asarray(model.predict_proba(np.column_stack(features(log, cases))))[:, 1]
