"""What several commands take, and what they open."""

import dataclasses
import functools
import inspect
import re
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Option
lazy from pydantic import ValidationError

from app.errors import InvalidError
from app.events.files.options import Options
lazy from app.events.files.reader import Contents
lazy from app.housekeeping import open_database
lazy from app.settings import Settings
lazy from app.sql.database import Database
lazy from app.training_settings import flattened
lazy from model.config import TASK_NAME, TASK_NAME_RULE

Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
Changes = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="A training setting; see docs/settings.md.")
]

ConfigFile = Annotated[Path | None, Option("--config", help="A TOML file of training settings. --set overrides it.")]
Items = Annotated[Path | None, Option("--items", help="A catalogue of items, with a row for each.")]
Users = Annotated[Path | None, Option("--users", help="The same, of users.")]
Nodes = Annotated[Path | None, Option("--nodes", help="The same, where ids tell the side or there is only one.")]

FILE_OPTIONS = {
    "src": "The column of sources, by name or by number from 1.",
    "dst": "The column of destinations.",
    "time": "The column of times, or a date and a time-of-day column as A,B.",
    "label": "The column of the source's class.",
    "task": "The name of the task that the labels belong to.",
    "field": "The column of domains, for field transfer.",
    "kind": "The column of kinds of event, such as view, cart and purchase.",
    "of_kind": "The kind of all the file's events, where no column has it.",
    "features": "Feature columns, as A,B or a pattern such as 'f*'.",
    "categories": "Columns to treat as text even where they hold numbers.",
    "numbers": "Columns to treat as numbers even where many cells are not.",
    "no_dst": "The events have no destination, as in a log of customers, times and amounts.",
    "delimiter": "The separator, if it is not found by itself.",
    "quote": "The quote character, or none if quotes are only part of the text.",
    "sheet": "The sheet of a workbook, by name or by number from 1.",
    "id": "Columns that together name an event, so that overlapping files add nothing twice.",
    "node": "In a catalogue or a file of labels, the column of nodes.",
    "event": "In a file of labels, the column of event ids.",
    "known": "In a file of labels, the column of when each became known.",
    "text": "In a catalogue, the columns of free text.",
    "attributes": "In a catalogue, the columns to take. By default all are.",
    "from_start": "A catalogue's values have always held, even for nodes that have attributes already.",
    "bipartite": "Whether sources and destinations are two kinds of node.",
    "where": 'Keep the rows for which this SQL holds, such as "Quantity > 0".',
    "date_order": "How to read 01/02/03.",
    "time_format": "seconds, milliseconds, microseconds, minutes, hours, days, excel, or a strptime pattern.",
    "decimal": "The decimal mark.",
    "encoding": "The text encoding.",
    "skip_bad_rows": "Leave unusable rows out instead of stopping.",
}
FLAGS = {"no_dst": ["--no-dst"], "from_start": ["--from-start"]}  # Typer would also offer --no-no-dst.


def check_task_name(name: str) -> None:
    if not re.fullmatch(TASK_NAME, name):
        raise InvalidError(f"--task: {TASK_NAME_RULE}")


def catalogues_among(
    options: Options, labels: Path | None, items: Path | None, users: Path | None, nodes: Path | None
) -> dict[Contents, Path]:
    """The catalogues that were given. It refuses an option for a file that was not."""
    given: dict[Contents, Path | None] = {"items": items, "users": users, "nodes": nodes}
    catalogues = {holds: path for holds, path in given.items() if path}
    if not labels and (options.event or options.known or (options.node and not catalogues)):
        raise InvalidError("--node, --event and --known name columns in a file of labels: give one with --labels")
    if not catalogues and (options.text or options.attributes or options.from_start):
        raise InvalidError(
            "--text, --attributes and --from-start are for a catalogue: give one with --items, --users or --nodes"
        )
    return catalogues


def reads_files(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command an option for each field of its `options` parameter.

    Typer reads options from a function's signature, so this adds a parameter there for each field.
    """
    fields = [field for field in dataclasses.fields(Options) if field.name in FILE_OPTIONS]
    signature = inspect.signature(command)

    @functools.wraps(command)
    def wrapped(**given: Any) -> None:
        if given["task"] is not None:
            check_task_name(given["task"])
        command(options=Options(**{field.name: given.pop(field.name) for field in fields}), **given)

    parameters = [parameter for parameter in signature.parameters.values() if parameter.name != "options"] + [
        inspect.Parameter(
            field.name,
            inspect.Parameter.KEYWORD_ONLY,
            default=field.default,
            annotation=Annotated[field.type, Option(*FLAGS.get(field.name, ()), help=FILE_OPTIONS[field.name])],
        )
        for field in fields
    ]
    wrapped.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    wrapped.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapped


def read_changes(file: Path | None, changes: list[str] | None) -> dict[str, Any]:
    """The training settings of --config and --set, by their dotted names."""
    if malformed := [change for change in changes or () if "=" not in change]:
        raise InvalidError(f"--set takes KEY=VALUE, not {malformed[0]!r}")
    try:
        written = tomllib.loads(file.read_text("utf-8-sig")) if file else {}
    except (tomllib.TOMLDecodeError, UnicodeError) as error:
        raise InvalidError(f"{file}: it cannot be read as TOML: {error}") from None
    return flattened(written) | dict(change.split("=", 1) for change in changes or ())


def load_settings() -> Settings:
    try:
        return Settings.load()
    except ValidationError as error:
        raise InvalidError(
            "; ".join(f"CPDG_{str(each['loc'][0]).upper()}: {each['msg']}" for each in error.errors())
        ) from None


def open_log() -> tuple[Settings, Database]:
    settings = load_settings()
    return settings, open_database(settings)
