"""Results on standard output, and progress on standard error."""

import contextlib
import json
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

LINE_SECONDS = 5


def report(result: Mapping[str, Any], as_json: bool, lines: Iterable[str]) -> None:
    print(json.dumps(result) if as_json else "\n".join(map(harmless, lines)))


def harmless(text: str) -> str:
    """Ids and labels must not be able to steer a terminal."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


@contextlib.contextmanager
def progress() -> Iterator[Callable[[str, float], None]]:
    """Takes what is being done, then after a comma any detail, and the share done. A bar at a terminal; else lines."""
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

        columns = (SpinnerColumn(), BarColumn(20), TimeElapsedColumn(), TextColumn("{task.description}", markup=False))
        with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
            task = bar.add_task("starting", total=1.001)
            yield lambda text, done: bar.update(task, description=harmless(text), completed=done)
        return
    stage, shown = "", 0.0

    def show(text: str, done: float) -> None:
        nonlocal stage, shown
        if text.partition(",")[0] != stage or time.monotonic() > shown + LINE_SECONDS:
            stage, shown = text.partition(",")[0], time.monotonic()
            print(harmless(text) + (f" ({done:.0%})" if done else ""), file=sys.stderr, flush=True)

    yield show


def training_step(step: Mapping[str, Any]) -> tuple[str, float]:
    if step["loss"] is None:
        return step["stage"], step["done"]
    return (
        f"{step['stage']}, epoch {step['epoch']} of {step['epochs']}, loss {step['loss']:.3f}, {step['seconds_left']:.0f} s left",
        step["done"],
    )


def file_lines(summary: Mapping[str, Any]) -> Iterator[str]:
    yield f"{summary['file']} ({summary['format']})"
    for role, columns in summary["columns"].items():
        if columns:
            yield f"  {role:<10}{columns if isinstance(columns, str) else ', '.join(columns[:12]) + ', ...' * (len(columns) > 12)}"
    yield f"  {'rows':<10}{summary['rows']:,}" + (
        f", and {summary['filtered_out']:,} filtered out" if summary["filtered_out"] else ""
    )
    if "distinct_src" in summary:
        kinds = "two kinds of node" if summary["bipartite"] else "one kind of node"
        yield f"  {'nodes':<10}{summary['distinct_src']:,} sources and {summary['distinct_dst']:,} destinations, {kinds}"
    if summary["first"]:
        shifted = f", shifted by {summary['shifted_by_days']:,} days" if summary.get("shifted_by_days") else ""
        yield f"  {'span':<10}{summary['first']} to {summary['last']}{shifted}"
    for bad in summary["bad_rows"]:
        yield f"  {'unusable':<10}{bad['rows']:,}: {bad['reason']} (line {', '.join(map(str, bad['lines']))}{', ...' * (bad['rows'] > len(bad['lines']))})"
    if summary.get("dry_run"):
        yield "  Nothing was stored: this was a dry run."
    elif "import" in summary:
        yield f"  {'stored':<10}{summary['accepted']:,} as import {summary['import']}; {summary['duplicates']:,} were there already"
        if summary["rejected"]:
            yield f"  {'rejected':<10}{summary['rejected']:,}, such as: {summary['rejections'][0]}"


def _row(name: str, results: Mapping[str, Any], keys: Iterable[str]) -> str:
    return f"  {name:<34}" + "".join(
        f"{'-' if results.get(key) is None else format(results[key], '.4f'):>11}" for key in keys
    )


def metric_lines(metrics: Mapping[str, Any]) -> Iterator[str]:
    link, speed = metrics["link"], metrics["speed"]
    yield f"{'Links, on ' + format(link['events'], ',') + ' test events':<36}{'AUC':>11}{'AP':>11}"
    parts = {
        "CPDG": link,
        "  new nodes only": link.get("new_nodes"),
        "  against past partners": link.get("past_partners"),
    }
    for name, results in (
        parts | {f"rule: {name.replace('_', ' ')}": rule for name, rule in link["rules"].items()}
    ).items():
        if results:
            yield _row(name, results, ("auc", "ap"))
    if "mrr" in link:
        yield f"  MRR {link['mrr']:.4f} and hits@10 {link['hits_at_10']:.4f}, against {link['ranked_against']:,} negatives"
    if classes := metrics.get("classify"):
        yield from _class_lines(classes)
    else:
        yield f"No classifier: {metrics['no_classifier']}."
    rates = (speed[f"{stage}_events_per_s"] for stage in ("pretrain", "finetune"))
    yield "{:.0f} s on {}; pre-training {:,.0f} and fine-tuning {:,.0f} events a second".format(
        speed["seconds"], speed["device"], *rates
    )


def _class_lines(classes: Mapping[str, Any]) -> Iterator[str]:
    yield f"Classes {', '.join(classes['classes'][:10])}. {classes['question']}"
    if not classes["examples"]:
        yield "  No labels fell in the test part."
        return
    keys = ("auc", "ap", "precision", "recall")
    yield f"  {format(classes['examples'], ',') + ' cases, ' + format(classes['positives'], ',') + ' positive':<34}{'AUC':>11}{'AP':>11}{'precision':>11}{'recall':>11}"
    parts = {"CPDG": classes, "  never-flagged nodes only": classes.get("never_flagged")}
    for name, results in (
        parts | {f"rule: {name.replace('_', ' ')}": rule for name, rule in classes["rules"].items()}
    ).items():
        if results:
            yield _row(name, results, keys)
    interval = (
        " AUC's 95% interval is {:.3f} to {:.3f}.".format(*classes["auc_interval"]) if "auc_interval" in classes else ""
    )
    yield f"  Precision and recall are for alerts on the top {100 * classes['alert_budget']:g}%.{interval}"
    yield f"  {'Reliability; mean error ' + format(classes['calibration_error'], '.4f'):<34}{'predicted':>11}{'observed':>11}"
    for row in classes["reliability"]:
        yield _row(f"  {row['from']:g} to {row['to']:g}: {row['cases']:,.0f} cases", row, ("predicted", "observed"))
