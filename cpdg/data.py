"""Commands that move data in and out."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from app.errors import InvalidError
from app.events.files.options import Options
from cpdg.output import counted, progress, report
from cpdg.shared import Items, Json, Nodes, Users, catalogues_among, open_log, reads_files
from cpdg.summaries import file_lines
lazy from app import exporter
lazy from app.backup import back_up
lazy from app.backup import restore as restore_from
lazy from app.import_checks import Existing
lazy from app.importer import Importer
lazy from app.listings import count_labels, show_events, show_imports
lazy from app.sql.database import LONG
lazy from model.events import DEFAULT_TASK


@reads_files
def import_(
    files: Annotated[
        list[Path] | None, Argument(help="CSV, TSV, space-separated, JSON Lines, Parquet or a workbook.")
    ] = None,
    *,
    labels: Annotated[Path | None, Option(help="A file of labels, stored after the events.")] = None,
    items: Items = None,
    users: Users = None,
    nodes: Nodes = None,
    shift_to_now: Annotated[bool, Option("--shift-to-now", help="Move all times so that the newest is now.")] = False,
    allow_gap: Annotated[bool, Option("--allow-gap", help="Accept times far outside the rest of the log.")] = False,
    replace: Annotated[bool, Option("--replace", help="Give events that the log has the file's values.")] = False,
    skip_existing: Annotated[
        bool, Option("--skip-existing", help="Leave events that the log has as they are.")
    ] = False,
    append: Annotated[
        bool, Option("--append", help="Store rows as further events, even if the log has the like.")
    ] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Show the summary and store nothing.")] = False,
    as_json: Json = False,
    options: Options,
) -> None:
    """Append files of events, labels or attributes to the log."""
    catalogues = catalogues_among(options, labels, items, users, nodes)
    if not files and not labels and not catalogues:
        raise InvalidError("name a file of events, one of labels with --labels, or a catalogue with --items")
    if replace + skip_existing + append > 1:
        raise InvalidError("give only one of --replace, --skip-existing and --append")
    existing: Existing = "replace" if replace else "skip" if skip_existing else "append" if append else "ask"
    with progress() as show:
        importer = Importer(*open_log(), options, show, shift_to_now, allow_gap, existing, dry_run)
        summaries = importer.run(files or [], labels, catalogues)
    totals = {
        name: sum(summary.get(name, 0) for summary in summaries) for name in ("accepted", "duplicates", "rejected")
    }
    report({**totals, "files": summaries}, as_json, (line for summary in summaries for line in file_lines(summary)))


def export(
    what: Literal["events", "nodes", "embeddings", "classes", "recommendations", "similar"],
    file: Annotated[Path, Argument(help="Ends in .parquet, .csv or .csv.gz.")],
    task: Annotated[str | None, Option(help="The task of the classes, or of the events' labels.")] = None,
    k: Annotated[int, Option("--k", "-k", min=1, max=1000, help="The length of each list.")] = 10,
    offset: Annotated[int, Option(min=0, max=999, help="Leave out so many of each list's first.")] = 0,
    where: Annotated[
        str | None, Option(help='List only nodes that match this JSON, such as {"in_stock": true}.')
    ] = None,
    max_per: Annotated[list[str] | None, Option(help="At most so many of one value, such as brand:2.")] = None,
    kind: Annotated[str | None, Option(help="Recommend for this kind of event.")] = None,
    exclude_seen: Annotated[bool, Option("--exclude-seen", help="Recommend only what is new to the source.")] = False,
    version: Annotated[str | None, Option(help="Answer with this version, even if it does not serve.")] = None,
    force: Annotated[bool, Option("--force", help="Replace the file even if it is not an earlier export.")] = False,
    as_json: Json = False,
) -> None:
    """Write the events, the attributes, or answers for all nodes, to a file."""
    lists = exporter.Lists(k, offset, where, max_per or [], kind, exclude_seen)
    wanted = exporter.Export(what, file, lists, task, force, version)
    with progress() as show:
        written = exporter.export(*open_log(), wanted, show)
    lines = [f"Wrote {counted(written['rows'], 'row')} to {file}"]
    if others := written.get("other_tasks"):
        lines.append(f"Its labels are those of {written['task']}. For those of {', '.join(others)}, add --task.")
    report({"file": str(file), **written}, as_json, lines)


def imports(as_json: Json = False) -> None:
    """List the imports."""
    _, database = open_log()
    with database.read() as connection:
        rows = show_imports(connection)
    lines = [
        f"{row['id']:>4}  {row['started'][:19]}  {row['stored']:>12,}  "
        f"{row['file']}{'' if row['finished'] else ' (unfinished)'}"
        for row in rows
    ]
    report({"imports": rows}, as_json, lines or ["Nothing has been imported."])


def events(
    node: Annotated[str | None, Option(help="Only this node's.")] = None,
    oldest: Annotated[bool, Option("--oldest", help="Begin with the oldest.")] = False,
    limit: Annotated[int, Option(min=1, max=1000)] = 20,
    as_json: Json = False,
) -> None:
    """List the newest events, with their offsets."""
    _, database = open_log()
    with database.read(LONG) as connection:
        rows = show_events(connection, node, oldest, limit)
    lines = []
    for row in rows:
        label = f"{row['task']}: {row['label']}" if row["task"] else row["label"]
        lines.append(
            "  ".join(
                filter(
                    None, [f"{row['offset']:>10}", row["time"], row["src"], row["dst"], row["kind"], row["id"], label]
                )
            )
        )
    report({"events": rows}, as_json, lines or ["There are no such events."])


def labels(task: Annotated[str | None, Option(help="Only this task's.")] = None, as_json: Json = False) -> None:
    """Count the labels by task and class."""
    _, database = open_log()
    with database.read(LONG) as connection:
        counts = count_labels(connection, task)
    lines = [
        f"{count:>12,}  {name}" if task == DEFAULT_TASK else f"{count:>12,}  {task}: {name}"
        for task, by_class in counts["tasks"].items()
        for name, count in by_class.items()
    ]
    report(counts, as_json, lines or ["There are no labels."])


def _copied_lines(did: str, counts: dict[str, Any], where: str) -> list[str]:
    summary = f"{did} {counted(counts['events'], 'event')} and {counted(counts['versions'], 'version')}{where}"
    return [summary, *(f"Left out, as {reason}" for reason in counts.get("left_out", ()))]


def backup(folder: Annotated[Path, Argument(help="A new folder.")], as_json: Json = False) -> None:
    """Copy the log and the models as of one moment, even while serving."""
    with progress() as show:
        counts = back_up(*open_log(), folder, show)
    report(counts, as_json, _copied_lines("Backed up", counts, f" to {folder}"))


def restore(folder: Annotated[Path, Argument(help="Made by `cpdg backup`.")], as_json: Json = False) -> None:
    """Load a backup into an empty deployment, on either database."""
    with progress() as show:
        counts = restore_from(*open_log(), folder, show)
    report(counts, as_json, _copied_lines("Restored", counts, ""))
