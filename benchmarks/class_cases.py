"""The fraud and churn tests, as cases that CPDG and LightGBM both answer. docs/accuracy.md states them."""

import functools
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from app.events.files.datasets import read_files
from app.events.files.options import Options
from model.evaluation.splits import PAPER_SHARES, Shares
from model.events import DAY, NO_EVENT, Dataset
from model.tasks.classes.examples import TEST, Examples
from model.tasks.classes.labels import known_at
from model.times import parse_time

WEEK = 7 * DAY
LATE_LABELS = {"label_delay": 7 * 86400, "label_inputs": True}
FILES = {
    "cards": ("cards", Options(features="amount", bipartite=True)),
    "retail": (
        "as-found/online_retail",
        Options(features="Quantity,UnitPrice,Country", where="Quantity > 0", skip_bad_rows=True),
    ),
    "completejourney": ("completejourney", Options(numbers="quantity,sales_value", categories="store_id")),
    "bitcoin_otc": ("bitcoin_otc", Options()),
    "mooc": ("mooc", Options(features="f*")),
    "wikipedia": ("wikipedia", Options()),
}


@functools.lru_cache(2)
def read(data: Path, name: str) -> Dataset:
    file, options = FILES[name]
    return read_files(data / f"{file}.csv.gz", options).data


def only_alerts(log: Dataset, usual: str) -> Dataset:
    """The log as if the usual class were never reported."""
    return replace(log, labels=log.labels[log.labels.value != usual])


class Deployed(NamedTuple):
    """A model is trained at the `cut` on all that is known by then, and is asked about the `cases` as they come."""

    log: Dataset
    cut: int
    settings: dict[str, Any]
    cases: Examples  # Each value says whether the case is one to alert on.

    def known_at_the_cut(self) -> Dataset:
        known = known_at(self.log.labels, WEEK) < self.cut
        return replace(self.log, events=self.log.events.before(self.cut), labels=self.log.labels[known])


class Backtest(NamedTuple):
    """`cpdg evaluate` with these shares."""

    log: Dataset
    shares: Shares
    settings: dict[str, Any]


def cards(data: Path, day: str) -> Deployed:
    """The payments of the week from this day, while reports keep arriving a week late."""
    log, cut = only_alerts(read(data, "cards"), "ok"), parse_time(day)
    events = log.events
    tested = np.flatnonzero((events.time >= cut) & (events.time < cut + WEEK))
    truth, part = np.isin(tested, log.labels.event), np.full(len(tested), TEST)
    cases = Examples(events.src[tested], events.time[tested], tested + 1, truth, part, tested)
    return Deployed(log, cut, LATE_LABELS | {"default_label": "ok"}, cases)


def churn(data: Path, name: str, day: str, days: int) -> Deployed:
    """Which of the earlier customers buy nothing in so many days from this one."""
    log, cut = read(data, name), parse_time(day)
    before = log.events.before(cut)
    customers, returning = np.unique(before.src), log.events.before(cut + days * DAY).src[len(before) :]
    time, after, part, event = (np.full(len(customers), each) for each in (cut, len(before), TEST, NO_EVENT))
    cases = Examples(customers, time, after, ~np.isin(customers, returning), part, event)
    return Deployed(log, cut, {"churn": True, "label_horizon": days * 86400}, cases)


def bitcoin(data: Path) -> Backtest:
    return Backtest(only_alerts(read(data, "bitcoin_otc"), "0"), PAPER_SHARES, LATE_LABELS | {"default_label": "0"})


def event_labels(data: Path, name: str) -> Backtest:
    return Backtest(read(data, name), PAPER_SHARES, {"label_state": "before", "pretrain_epochs": 3})


def drop_out(data: Path) -> Backtest:
    return Backtest(
        read(data, "mooc"), Shares(0.45, 0.14, 0.11, 0.3), {"label_horizon": 7 * 86400, "pretrain_epochs": 3}
    )
