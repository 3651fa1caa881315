"""Commands that move data in and out."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from app.errors import InvalidError
from app.events.files.options import Options
from cpdg.output import file_lines, progress, report
from cpdg.shared import Json, open_log, reads_files


@reads_files
def import_(
    files: Annotated[list[Path] | None, Argument(help="CSV, TSV, space-separated, JSON Lines or Parquet.")] = None,
    *,
    labels: Annotated[Path | None, Option(help="A file of labels, stored after the events.")] = None,
    shift_to_now: Annotated[bool, Option("--shift-to-now", help="Move all times so that the newest is now.")] = False,
    allow_gap: Annotated[bool, Option("--allow-gap", help="Accept events over a year past the newest.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Show the summary and store nothing.")] = False,
    as_json: Json = False,
    options: Options,
) -> None:
    """Append files of events or labels to the log."""
    from app.importer import Importer

    if not files and not labels:
        raise InvalidError("name a file of events, or one of labels with --labels")
    with progress() as show:
        summaries = Importer(*open_log(), options, show, shift_to_now, allow_gap, dry_run).run(files or [], labels)
    totals = {
        name: sum(summary.get(name, 0) for summary in summaries) for name in ("accepted", "duplicates", "rejected")
    }
    report({**totals, "files": summaries}, as_json, (line for summary in summaries for line in file_lines(summary)))


def export(
    what: Literal["events", "embeddings", "classes", "recommendations"],
    file: Annotated[Path, Argument(help="Ends in .parquet, .csv or .csv.gz.")],
    k: Annotated[int, Option("--k", "-k", min=1, max=1000, help="Recommendations for each source.")] = 10,
    exclude_seen: Annotated[bool, Option("--exclude-seen", help="Recommend only what is new to the source.")] = False,
    as_json: Json = False,
) -> None:
    """Write the events, or answers for all nodes, to a file."""
    from app import exporter

    with progress() as show:
        rows = exporter.export(*open_log(), what, file, k, exclude_seen, show)
    report({"file": str(file), "rows": rows}, as_json, [f"Wrote {rows:,} rows to {file}"])


def imports(as_json: Json = False) -> None:
    """List the imports."""
    from app.admin import show_import
    from app.sql.imports import listed

    with open_log()[1].read() as connection:
        rows = [show_import(row) for row in listed(connection)]
    lines = [
        f"{row['id']:>4}  {row['started'][:19]}  {row['stored']:>12,}  "
        f"{row['file']}{'' if row['finished'] else ' (unfinished)'}"
        for row in rows
    ]
    report({"imports": rows}, as_json, lines or ["Nothing has been imported."])


def _erase(as_json: bool, *, node: str | None = None, number: int = 0) -> None:
    from app import admin
    from app.sql import erasure
    from app.storage import Storage

    settings, database = open_log()
    gone = admin.erase(
        database,
        Storage.of(settings),
        lambda connection: (
            erasure.undo_import(connection, number) if node is None else erasure.erase_node(connection, node)
        ),
    )
    report(
        gone,
        as_json,
        [f"Erased {gone['events']:,} events and {gone['labels']:,} later labels. Retrain to clear the weights too."],
    )


def undo_import(
    number: Annotated[int, Argument(min=0, max=2**62, help="As `cpdg imports` shows it.")], as_json: Json = False
) -> None:
    """Erase what an import added."""
    _erase(as_json, number=number)


def erase(node: str, as_json: Json = False) -> None:
    """Erase a node's events and labels for good."""
    _erase(as_json, node=node)


def backup(folder: Annotated[Path, Argument(help="A new folder.")], as_json: Json = False) -> None:
    """Copy the log and the models as of one moment, even while serving."""
    from app.backup import back_up
    from app.storage import Storage

    settings, database = open_log()
    with progress() as show:
        counts = back_up(database, Storage.of(settings), folder, show)
    report(counts, as_json, [f"Backed up {counts['events']:,} events and {counts['versions']} versions to {folder}"])


def restore(folder: Annotated[Path, Argument(help="Made by `cpdg backup`.")], as_json: Json = False) -> None:
    """Load a backup into an empty deployment, on either database."""
    from app import backup
    from app.storage import Storage

    settings, database = open_log()
    with progress() as show:
        counts = backup.restore(database, Storage.of(settings), folder, show)
    report(counts, as_json, [f"Restored {counts['events']:,} events and {counts['versions']} versions"])
