"""Commands that train, test and switch models."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from app.errors import InvalidError
from app.events.files.options import Options
from cpdg.output import file_lines, metric_lines, progress, report, training_step
from cpdg.shared import Changes, Json, open_log, parse_changes, reads_files

if TYPE_CHECKING:
    from sqlalchemy import Connection

Preset = Literal["default", "paper"]


def train(
    preset: Annotated[Preset | None, Option(help="Without one, the serving version's settings carry over.")] = None,
    changes: Changes = None,
    mode: Annotated[Literal["full", "finetune"], Option(help="finetune reuses a pre-trained encoder.")] = "full",
    version: Annotated[str | None, Option(help="Take the settings and the encoder from this version.")] = None,
    pretrained: Annotated[
        Path | None, Option(help="Fine-tune another deployment's pretrained.safetensors.", exists=True)
    ] = None,
    activate: Annotated[Literal["auto", "always", "never"], Option(help="auto: unless it is clearly worse.")] = "auto",
    as_json: Json = False,
) -> None:
    """Train on the log in the foreground, and publish a version."""
    from app.admin import Retrain, show_job
    from workers.foreground import train_now

    request = Retrain(mode=mode, preset=preset, set=parse_changes(changes), version=version or None, activate=activate)
    with progress() as show:
        job = show_job(train_now(*open_log(), request, pretrained, lambda step: show(*training_step(step))))
    report(
        {**job, **job["metrics"]},
        as_json,
        [
            *metric_lines(job["metrics"]),
            job["note"] or f"{job['version']} is activated, and servers switch to it by themselves.",
        ],
    )


def _shares(text: str) -> tuple[float, float, float, float]:
    try:
        a, b, c, d = map(float, text.split(","))
    except ValueError:
        a = b = c = d = 0
    if not (
        a >= 0 and min(b, c, d) > 0 and any(math.isclose(a + b + c + d, whole, rel_tol=1e-3) for whole in (1, 10, 100))
    ):
        raise InvalidError(
            f"--split takes four shares that add up to 1, such as 0.6,0.2,0.1,0.1, not {text!r}; "
            "only the first may be 0"
        )
    total = a + b + c + d
    return a / total, b / total, c / total, d / total


@reads_files
def evaluate(
    file: Path,
    *,
    pretrain_on: Annotated[Path | None, Option(help="Pre-train on this file instead.")] = None,
    split: Annotated[
        str, Option(help="Shares for pre-training, fine-tuning, validation and test.")
    ] = "0.6,0.2,0.1,0.1",
    preset: Preset = "default",
    changes: Changes = None,
    seed: int | None = None,
    as_json: Json = False,
    options: Options,
) -> None:
    """Train and test on files. Touches no service data."""
    shares, wanted = _shares(split), parse_changes(changes) | ({} if seed is None else {"seed": str(seed)})
    with progress() as show:
        show(f"reading {file.name}", 0)
        from dataclasses import asdict, replace

        from app.admin import make_config
        from app.events.files.events import read_file
        from app.scratch import clear_abandoned
        from model.config import PRESETS
        from model.training import pipeline
        from model.training.watch import Progress, Watch

        class Shown(Watch):
            def note(self, progress: Progress) -> None:
                show(*training_step(asdict(progress)))

        clear_abandoned()
        config = make_config(PRESETS[preset], wanted)
        data, summary = read_file(file, options)
        source = (
            read_file(pretrain_on, replace(options, label=None, field=None, optional_features=True))[0].events
            if pretrain_on
            else None
        )
        metrics = pipeline.train(data, config, shares, source=source, watch=Shown()).report
    report(
        {**metrics, "data": summary, "config": asdict(config)}, as_json, [*file_lines(summary), *metric_lines(metrics)]
    )


def models(as_json: Json = False) -> None:
    """List the versions. A star marks the chosen one."""
    from app.admin import show_versions
    from app.sql import jobs, leases

    with open_log()[1].read() as connection:
        server, trainer = leases.holder_report(connection, leases.UPDATER), jobs.trainer_report(connection)
        versions = show_versions(connection, server and server.get("model"))
    lines, stale = [], server and server.get("stale_seconds")
    for version in versions:
        classes = version["metrics"].get("classify", {}).get("auc")
        links = version["metrics"].get("link", {}).get("ap")
        facts = [f"{name} {value:.4f}" for name, value in (("link AP", links), ("class AUC", classes)) if value]
        facts += [f"serving, {stale} s behind the log"] * version["serving"]
        lines.append(
            f"{'*' if version['active'] else ' '} {version['version']:<6}{version['created'][:19]}  {'  '.join(facts)}"
        )
    problem = (server or {}).get("problem") or (trainer or {}).get("error")
    notes = [f"Problem: {problem}"] if problem else ["No server is running."] * (server is None)
    report(
        {"models": versions, "stale_seconds": stale, "problem": problem},
        as_json,
        [*lines, *notes] if lines else ["No model has been trained."],
    )


def _activate(choose: "Callable[[Connection], str]", as_json: bool) -> None:
    from app import admin
    from app.storage import Storage

    settings, database = open_log()
    name = admin.activate(database, Storage.of(settings), choose)
    report({"version": name}, as_json, [f"{name} is activated. `cpdg models` shows when it is serving."])


def activate(version: Annotated[str, Argument(help="Such as v3.")], as_json: Json = False) -> None:
    """Make a version the one that serves."""
    _activate(lambda _: version, as_json)


def rollback(as_json: Json = False) -> None:
    """Go back to the version that served before."""
    from app.sql import versions

    _activate(versions.previous, as_json)
