"""The commands, and what a user's mistake looks like."""

import io
import signal
import sys
from collections.abc import Callable
from typing import Annotated
lazy from importlib.metadata import version as installed

import typer

from app.garbage import collect_rarely
from cpdg import data, erasing, models, running
from model.errors import CpdgError

cli = typer.Typer(
    help="Train a temporal graph model on an event log, and serve it live.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

COMMANDS: list[Callable[..., None]] = [
    *(running.demo, running.serve, running.worker, data.import_),
    *(models.train, models.evaluate, models.models, models.activate, models.rollback),
    *(data.export, data.events, data.labels, data.imports, data.backup, data.restore),
    *(erasing.undo_import, erasing.delete_event, erasing.erase),
]
for command in COMMANDS:
    cli.command(command.__name__.strip("_").replace("_", "-"))(command)


@cli.callback(invoke_without_command=True)
def options(version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False) -> None:
    if version:
        print(installed("cpdg"))


def main() -> None:
    collect_rarely()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that both unwind, and stop their children
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        cli(prog_name="cpdg")
    except (CpdgError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
