"""Commands that take data out of the log."""

from collections.abc import Callable
from typing import Annotated

from typer import Argument, Option
lazy from sqlalchemy import Connection

from cpdg.output import counted, report
from cpdg.shared import Json, open_log
lazy from app import admin
lazy from app.sql import erasure
lazy from app.sql.erasure import Removed


def _erase(remove: Callable[[Connection], Removed], as_json: bool) -> None:
    gone = admin.erase(*open_log(), remove)
    lines = [f"Erased {counted(gone['events'], 'event')} and {counted(gone['labels'], 'later label')}."]
    if changes := gone.get("attribute_changes"):
        lines.append(f"Erased {counted(changes, 'change')} to attributes.")
    if held := gone.get("labels_held"):
        lines.append(f"Labels on those events are kept, {held:,} in all. They count again if their events return.")
    report(gone, as_json, [*lines, "Retrain in full to clear the weights too."])


def undo_import(
    number: Annotated[int, Argument(min=0, max=2**62, help="As `cpdg imports` shows it.")], as_json: Json = False
) -> None:
    """Erase what only this import had."""
    _erase(lambda connection: erasure.undo_import(connection, number), as_json)


def delete_event(
    name: Annotated[str | None, Option("--id", help="The event's own id.")] = None,
    offset: Annotated[int | None, Option(min=0, max=2**62, help="As `cpdg events` shows it.")] = None,
    as_json: Json = False,
) -> None:
    """Erase one event."""
    _erase(lambda connection: erasure.delete_event(connection, name=name, offset=offset), as_json)


def erase(node: str, as_json: Json = False) -> None:
    """Erase a node's events, labels and attributes for good."""
    _erase(lambda connection: erasure.erase_node(connection, node), as_json)
