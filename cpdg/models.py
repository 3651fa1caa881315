"""Commands that train, test and switch models."""

import math
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option
lazy from sqlalchemy import Connection

from app.errors import InvalidError
from app.events.files.options import Options
from cpdg.output import counted, progress, report, training_step
from cpdg.shared import (
    Changes,
    ConfigFile,
    Items,
    Json,
    Nodes,
    Users,
    catalogues_among,
    check_task_name,
    open_log,
    read_changes,
    reads_files,
)
from cpdg.summaries import file_lines, headline_figures, metric_lines
lazy from app import admin
lazy from app.events.files.datasets import read_files
lazy from app.export_files import check_target
lazy from app.listings import show_job, show_versions
lazy from app.predictions import write_predictions
lazy from app.scratch import clear_abandoned
lazy from app.sql import jobs, leases, versions
lazy from app.storage import Storage
lazy from app.training_requests import Retrain
lazy from app.training_settings import make_config
lazy from model.config import PRESETS
lazy from model.evaluation.splits import Shares
lazy from model.inference import GraphState
lazy from model.training import pipeline
lazy from model.training.callbacks import Progress, TrainingCallback
lazy from workers.foreground import train_now

Preset = Literal["default", "quick", "base", "paper"]


def train(
    preset: Annotated[Preset | None, Option(help="Without one, the serving version's settings carry over.")] = None,
    config: ConfigFile = None,
    changes: Changes = None,
    task: Annotated[str | None, Option(help="Train only this classifier, over the serving version's memory.")] = None,
    mode: Annotated[Literal["full", "finetune"], Option(help="finetune reuses a pre-trained encoder.")] = "full",
    version: Annotated[str | None, Option(help="Take the settings and the encoder from this version.")] = None,
    pretrained: Annotated[
        Path | None, Option(help="Fine-tune another deployment's pretrained.safetensors.", exists=True)
    ] = None,
    activate: Annotated[Literal["auto", "always", "never"], Option(help="auto: unless it is clearly worse.")] = "auto",
    as_json: Json = False,
) -> None:
    """Train on the log in the foreground, and publish a version."""
    if task is not None:
        check_task_name(task)
    wanted = read_changes(config, changes)
    request = Retrain(mode=mode, task=task, preset=preset, set=wanted, version=version or None, activate=activate)
    with progress() as show:
        job = show_job(train_now(*open_log(), request, pretrained, lambda step: show(*training_step(step))))
    assert job["metrics"]
    outcome = job["note"] or f"{job['version']} is activated, and servers switch to it by themselves."
    report({**job, **job["metrics"]}, as_json, [*metric_lines(job["metrics"]), outcome])


def _shares(text: str) -> list[float]:
    try:
        shares = [float(part) for part in text.split(",")]
    except ValueError:
        shares = []
    adds_up = any(math.isclose(sum(shares), whole, rel_tol=1e-3) for whole in (1, 10, 100))
    if len(shares) != 4 or not adds_up or shares[0] < 0 or min(shares[1:]) <= 0:
        raise InvalidError(
            f"--split takes four shares that add up to 1, such as 0.6,0.2,0.1,0.1, not {text!r}; "
            "only the first may be 0"
        )
    return [share / sum(shares) for share in shares]


@reads_files
def evaluate(
    file: Path,
    *,
    labels: Annotated[Path | None, Option(help="A file of labels, as for import.")] = None,
    items: Items = None,
    users: Users = None,
    nodes: Nodes = None,
    predictions: Annotated[Path | None, Option(help="Write each classifier's test cases to this file.")] = None,
    force: Annotated[bool, Option("--force", help="Replace that file even if it is not an earlier one.")] = False,
    pretrain_on: Annotated[Path | None, Option(help="Pre-train on this file instead.")] = None,
    split: Annotated[
        str, Option(help="Shares for pre-training, fine-tuning, validation and test.")
    ] = "0.6,0.2,0.1,0.1",
    preset: Preset = "default",
    config: ConfigFile = None,
    changes: Changes = None,
    seed: int | None = None,
    as_json: Json = False,
    options: Options,
) -> None:
    """Train and test on files. Touches no service data."""
    catalogues = catalogues_among(options, labels, items, users, nodes)
    shares, wanted = _shares(split), read_changes(config, changes) | ({} if seed is None else {"seed": str(seed)})
    with progress() as show:
        show(f"reading {file.name}", 0)

        class Shown(TrainingCallback):
            def on_progress(self, progress: Progress) -> None:
                show(*training_step(asdict(progress)))

        clear_abandoned()
        if predictions:
            check_target(predictions, force=force)
        if options.task:
            wanted = {f"tasks.{options.task}": {}} | wanted
        settings = make_config(PRESETS[preset], wanted)
        data, summaries, names = read_files(file, options, labels, catalogues, with_names=bool(predictions))
        source = None
        if pretrain_on:
            source = read_files(
                pretrain_on, replace(options, label=None, field=None, kind=None, of_kind=None, optional_features=True)
            ).data.events
        trained = pipeline.train(
            data, settings, Shares(*shares), source=source, callback=Shown(), needs_classifier=bool(predictions)
        )
        result = {**trained.report, "data": summaries[0], "config": trained.predictor.config.settings()}
        lines = [*(line for summary in summaries for line in file_lines(summary)), *metric_lines(trained.report)]
        if labels:
            result["labels"] = summaries[-1]
        if predictions:
            show("writing predictions", 0)
            assert trained.tested
            result["predictions"] = write_predictions(
                GraphState(trained.predictor), *trained.tested, names, predictions
            )
            lines.append(f"Wrote {counted(result['predictions'], 'row')} to {predictions}")
    report(result, as_json, lines)


def models(as_json: Json = False) -> None:
    """List the versions. A star marks the chosen one."""
    _, database = open_log()
    with database.read() as connection:
        server, trainer = leases.holder_report(connection, leases.UPDATER), jobs.trainer_report(connection)
        versions = show_versions(connection, server and server.get("model"))
    lines, stale = [], server and server.get("stale_seconds")
    for version in versions:
        facts = headline_figures(version["metrics"])
        if version["serving"]:
            facts.append(f"serving, {stale} s behind the log")
        lines.append(
            f"{'*' if version['active'] else ' '} {version['version']:<6}{version['created'][:19]}  {'  '.join(facts)}"
        )
    problem = (server or {}).get("problem") or (trainer or {}).get("error")
    notes = [f"Problem: {problem}"] if problem else [] if server else ["No server is running."]
    report(
        {"models": versions, "stale_seconds": stale, "problem": problem},
        as_json,
        [*lines, *notes] if lines else ["No model has been trained."],
    )


def _activate(choose: Callable[[Connection], str], as_json: bool) -> None:
    settings, database = open_log()
    name = admin.activate(database, Storage.of(settings), choose)
    report({"version": name}, as_json, [f"{name} is activated. `cpdg models` shows when it is serving."])


def activate(version: Annotated[str, Argument(help="Such as v3.")], as_json: Json = False) -> None:
    """Make a version the one that serves."""
    _activate(lambda _: version, as_json)


def rollback(as_json: Json = False) -> None:
    """Go back to the version that served before."""
    _activate(versions.previous, as_json)
