"""Reproduces each table of docs/accuracy.md and docs/base-model.md, which state the protocols.

python -m benchmarks.accuracy --data FOLDER [--write] [PART ...]
"""

import argparse
import functools
import multiprocessing
import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch

from benchmarks import base_tables, recommendations, shop_lists, shop_questions
from benchmarks.pages import publish, spread
from benchmarks.streams import real
from model.config import BACKBONES, PRESETS, Config
from model.evaluation.lists import ListEvaluator
from model.evaluation.splits import PAPER_SHARES, Shares, Split
from model.events import Dataset
from model.inference import GraphState
from model.training.pipeline import train

Rows = Iterator[list[object]]
Runs = Callable[..., list[Future]]  # starts a function for each seed

DYGLIB = Shares(0.55, 0.15, 0.15, 0.15)

read = functools.lru_cache(2)(real)


def evaluate(data: Path, seed: int, name: str, shares: Shares, **settings: Any) -> dict[str, Any]:
    return train(read(data, name), Config.of(seed=seed, **settings), shares).report


def column(runs: list[Future], path: str, digits: int = 2, scale: float = 100) -> str:
    values = [functools.reduce(dict.__getitem__, path.split("."), run.result()) for run in runs]
    return spread(values, digits, scale)


def links(each_seed: Runs) -> Rows:
    names = ("wikipedia", "mooc", "uci", "enron", "amazon_beauty")
    settings = {"protocol": "dyglib", "class_epochs": 0}
    runs = [each_seed(evaluate, name, DYGLIB, **settings, rank_against=1000 * (name == "wikipedia")) for name in names]
    yield ["", *names]
    paths = {
        "AP": "ap",
        "AUC": "auc",
        "AP, new nodes only": "new_nodes.ap",
        "AP, past partners as negatives": "past_partners.ap",
    }
    for title, path in (paths | {"AP of the rule: repeat, then popularity": "rules.repeat_then_popularity.ap"}).items():
        yield [title, *(column(each, f"link.{path}") for each in runs)]
    for title, path in (("MRR against all pages", "mrr"), ("Hits@10, the same", "hits_at_10")):
        yield [title, column(runs[0], f"link.{path}", 3, 1), *[""] * 4]


def classes(each_seed: Runs) -> Rows:
    brief = {"label_state": "before", "pretrain_epochs": 3}
    variants = {f"`paper`, {backbone}": brief | PRESETS["paper"] | {"backbone": backbone} for backbone in BACKBONES}
    runs = {
        (name, title): each_seed(
            evaluate,
            name,
            PAPER_SHARES,
            most=1 if name == "mooc" and settings.get("backbone", "tgn") != "tgn" else None,
            **settings,
        )
        for name in ("mooc", "wikipedia")
        for title, settings in variants.items()
    }
    yield ["", "", "AUC", "95% interval, first seed", "AP", "Predicted rate, %", "Observed rate, %"]
    for (name, title), each in runs.items():
        interval = "{:.2f} to {:.2f}".format(*each[0].result()["classify"]["auc_interval"])
        rates = (column(each, f"classify.{kind}_rate") for kind in ("predicted", "observed"))
        yield [name, title, column(each, "classify.auc", 3, 1), interval, column(each, "classify.ap", 3, 1), *rates]


def decisions(each_seed: Runs) -> Rows:
    from benchmarks import classifiers

    runs = {}
    for test, (_, feature_sets) in classifiers.TESTS.items():
        runs[test, "CPDG"] = each_seed(classifiers.ours, test, most=1)
        for features, tuned in [*((each, False) for each in feature_sets), ([*feature_sets][-1], True)]:
            method = f"LightGBM, {features}{', tuned' * tuned}"
            runs[test, method] = each_seed(classifiers.lightgbm, test, features, tuned, most=1)
    weeks = [test for test in classifiers.TESTS if test.startswith("Cards")]
    for method in [method for test, method in runs if test == weeks[0]]:
        runs["Cards, the three weeks", method] = [run for week in weeks for run in runs[week, method]]

    yield ["", "", "AUC", "AP", "Excess", "Alerts, %", "True first reason, %", "Trees' share"]
    for (test, method), each in sorted(runs.items(), key=lambda row: not row[0][0].startswith("Cards")):
        shown = {
            "auc": (3, 1),
            "ap": (3, 1),
            "excess": (2, 1),
            "alert_rate": (2,),
            "true_reasons": (0,),
            "tree_share": (2, 1),
        }
        cells = (column(each, name, *how) if name in each[0].result() else "" for name, how in shown.items())
        yield [test, method, *(cell.replace("nan", "") for cell in cells)]


TRANSFERS: dict[str, tuple[str, dict[str, Any]]] = {
    "Beauty, over time": ("amazon_beauty", {}),
    "Gowalla, over time": ("gowalla_nyc", {}),
    "MathOverflow, comments to answers": ("mathoverflow", {"transfer": "field", "finetune_field": "answer"}),
}
VARIANTS: dict[str, dict[str, Any]] = {
    "No pre-training": {"pretrain_epochs": 0, "finetune_epochs": 4, "finetune_rate": 4e-3},
    "Without the contrasts": {"temporal_contrast": False, "structural_contrast": False},
    "CPDG": {},
}
ABLATION_SOURCES = 3000


def ablate(data: Path, seed: int, transfer: str, variant: str) -> dict[str, float]:
    """Pre-trains once, and fine-tunes that encoder on all and on 5% of the downstream events."""
    name, settings = TRANSFERS[transfer]
    settings = (
        {"seed": seed, "class_epochs": 0, "pretrain_epochs": 2, "from_base": False} | settings | VARIANTS[variant]
    )
    log, pretrained, results = read(data, name), None, {}
    lists = ListEvaluator(
        log.events, Split.of(log.events, PAPER_SHARES, Config.of(**settings)).test, 0, ABLATION_SOURCES
    )
    for eie in ("gru", "none") if variant == "CPDG" else ("gru",):
        for share in (1, 0.05):
            trained = train(log, Config.of(**settings, finetune_share=share, eie=eie), PAPER_SHARES, source=pretrained)
            pretrained, state = trained.pretrained, GraphState(trained.predictor)
            state.update(Dataset(lists.before))
            results[f"{eie} {share:.0%}"] = float(lists.figures(state).ndcg.mean())
    return results


def pretraining(each_seed: Runs) -> Rows:
    runs = {transfer: [each_seed(ablate, transfer, variant) for variant in VARIANTS] for transfer in TRANSFERS}
    yield ["NDCG@10", "Downstream", *VARIANTS, "Without EIE"]
    for transfer, row in runs.items():
        for share in ("100%", "5%"):
            yield [transfer, share, *(column(each, f"gru {share}") for each in row), column(row[-1], f"none {share}")]


def recommending(each_seed: Runs) -> Rows:
    from benchmarks.list_rivals import RIVALS

    methods = {"CPDG": (recommendations.ours,), **{name: (recommendations.rival, name) for name in RIVALS}}
    runs = {
        (log, method): each_seed(function, log, *more, most=1)
        for log in recommendations.LOGS
        for method, (function, *more) in methods.items()
    }
    titles = {
        "all.ndcg": "NDCG@10 at the cut, all items",
        "new.ndcg": "NDCG@10 at the cut, new items",
        "next.recall": "Hits@10 on the next event",
        "new.coverage": "Coverage, new items",
    }
    yield ["", *recommendations.LOGS]
    for path, title in titles.items():
        yield [f"**{title}**", *[""] * len(recommendations.LOGS)]
        for method in ("CPDG", "EASE", "EASE, with trend") if path == "new.coverage" else methods:
            yield [method, *(column(runs[log, method], path, 1) for log in recommendations.LOGS)]


def kinds(each_seed: Runs) -> Rows:
    variants = {
        "kinds": "CPDG, with kinds",
        "hidden": "CPDG, kinds hidden",
        "purchases": "CPDG, purchases alone",
        "carted": "Carted, not yet bought",
        "rivals": "The best of the report's three rivals",
    }
    seeds = {"RetailRocket": 3, "Taobao": 1}
    runs = {
        (name, each): each_seed(shop_lists.with_kinds, name, each, most=seeds[name])
        for each in variants
        for name in seeds
    }
    yield ["NDCG@10 for purchases", *seeds]
    for variant, title in variants.items():
        yield [title, *(column(runs[name, variant][: None if "CPDG" in title else 1], "ndcg", 1) for name in seeds)]


def catalogues(each_seed: Runs) -> Rows:
    seeds, titles = {"Beauty": 2, "Retail": 1}, {"none": "without", "catalogue": "with it"}
    runs = {
        (name, each): each_seed(shop_lists.with_catalogue, name, each, most=seeds[name])
        for each in titles
        for name in seeds
    }
    unseen = [each_seed(shop_lists.unseen_items, name, most=1) for name in seeds]
    yield ["", *seeds]
    for measure in ("all", "new"):
        for variant, title in titles.items():
            yield [f"NDCG@10, {measure} items, {title}", *(column(runs[name, variant], measure, 2) for name in seeds)]
    for method, title in {"cpdg": "CPDG", "text": "text similarity, tuned", "chance": "chance"}.items():
        yield [f"Recall@10 among unseen items: {title}", *(column(each, method, 1) for each in unseen)]


def questions(each_seed: Runs) -> Rows:
    names = ("Retail",)
    runs = [each_seed(shop_questions.shop_questions, name, most=1) for name in names]
    yield ["", *names]
    for figure, title in shop_questions.TITLES.items():
        is_percent = "NDCG" in title
        yield [title, *(column(each, figure, 2 - is_percent, 100 if is_percent else 1) for each in runs)]


def past_partners(each_seed: Runs) -> Rows:
    names = ("wikipedia", "mooc", "uci", "enron")
    runs = [each_seed(shop_questions.past_partners, name, most=1) for name in names]
    yield ["", *names]
    yield ["AP of `probability`", *(column(each, "ap") for each in runs)]
    yield ["Its window, in minutes", *(column(each, "seconds", 1, 1 / 60) for each in runs)]
    yield ["AP of `score`", *(column(each, "by_score") for each in runs)]


PARTS = {
    "kinds": kinds,
    "catalogues": catalogues,
    "questions": questions,
    "past_partners": past_partners,
    "links": links,
    "classes": classes,
    "decisions": decisions,
    "recommendations": recommending,
    "pretraining": pretraining,
    "base": base_tables.whole_logs,
    "small_logs": base_tables.small_logs,
}
PAGES = {"base": "base-model.md", "small_logs": "base-model.md"}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="all, if none is named")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--seeds", type=int, help="for every table; by default 3, and fewer for the slowest runs")
    parser.add_argument("--write", action="store_true", help="put the tables in the docs")
    given = parser.parse_args()
    with ProcessPoolExecutor(os.cpu_count(), multiprocessing.get_context("spawn"), torch.set_num_threads, (1,)) as pool:

        def each_seed(
            function: Callable[..., Any], *arguments: Any, most: int | None = None, **settings: Any
        ) -> list[Future]:
            seeds = range(given.seeds or most or 3)
            return [pool.submit(function, given.data, seed, *arguments, **settings) for seed in seeds]

        for part in given.parts or PARTS:
            began, rows = time.perf_counter(), list(PARTS[part](each_seed))
            page, seconds = PAGES.get(part, "accuracy.md"), time.perf_counter() - began
            publish(page, part, rows, f"accuracy --data DATA {part}", seconds, given.write)
