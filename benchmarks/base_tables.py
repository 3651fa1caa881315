"""The tables of docs/base-model.md. Each function takes one that starts a run, and yields rows."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future

import numpy as np

from benchmarks.base_model import CHOSEN_ON, OTHERS, base_mrr, rules_mrr, trained_mrr
from model.config import PRESETS

Rows = Iterator[list[object]]
Runs = Callable[..., list[Future]]

GROUPS = {"Mean of those three": CHOSEN_ON, "Mean of the others": OTHERS}
RULES = {"popularity": "Trending", "repeat": "Repeats", "frequent": "Most frequent"}


def _results(each_seed: Runs, small: bool, **trainings: dict[str, object]) -> dict[str, dict[str, dict[str, float]]]:
    """For each log, the figures of the rules, of the base model, and of each training."""
    runs = {
        name: {
            "rules": each_seed(rules_mrr, name, small, most=1),
            "base": each_seed(base_mrr, name, small, most=1),
            **{key: each_seed(trained_mrr, name, small, most=1, **given) for key, given in trainings.items()},
        }
        for name in (*CHOSEN_ON, *OTHERS)
    }
    return {name: {key: run[0].result() for key, run in own.items()} for name, own in runs.items()}


def _with_means(figures: dict[str, list[float]], formats: list[str]) -> Rows:
    for title, names in GROUPS.items():
        yield from ([name, *map(format, figures[name], formats)] for name in names)
        means = map(format, np.mean([figures[name] for name in names], axis=0), formats)
        yield [f"**{title}**", *means]


def whole_logs(each_seed: Runs) -> Rows:
    figures = {}
    results = _results(each_seed, False, nothing={"from_base": False}, default={}, quick=PRESETS["quick"])
    for name, each in results.items():
        rules, base, nothing, quick = each["rules"], each["base"], each["nothing"], each["quick"]
        figures[name] = [
            *(rules[rule] for rule in RULES),
            max(rules.values()),
            *(run["mrr"] for run in (base, quick, each["default"], nothing)),
            *(run[figure] / nothing[figure] for figure in ("mrr", "seconds") for run in (base, quick)),
        ]
    models, shares = (
        ["Base", "`quick`", "Default", "From nothing"],
        ["Base's MRR", "`quick`'s MRR", "Base's time", "`quick`'s time"],
    )
    yield ["", *RULES.values(), "Best rule", *models, *shares]
    yield from _with_means(figures, [".3f"] * 8 + [".0%"] * 4)


def small_logs(each_seed: Runs) -> Rows:
    figures = {}
    for name, each in _results(each_seed, True, nothing={"from_base": False}, default={}).items():
        base, trained, nothing = (each[key]["mrr"] for key in ("base", "default", "nothing"))
        figures[name] = [max(each["rules"].values()), base, trained, nothing, base / nothing - 1, trained / nothing - 1]
    yield ["", "Best rule", "Base", "Trained from it", "From nothing", "Base's gain", "Gain when trained from it"]
    yield from _with_means(figures, [".3f"] * 4 + ["+.0%"] * 2)
