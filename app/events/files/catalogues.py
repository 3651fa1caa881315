"""A checked catalogue's rows as changes to nodes."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from app.errors import InvalidError
from app.events.files.options import Options
from app.events.files.reader import Contents, Rows, open_rows
from app.events.schema import ATTRIBUTES, PostedNode, one_line
from app.events.values import Stored, nothing_stored
from model.attributes import FROM_THE_START


def open_catalogues(
    paths: Mapping[Contents, Path], options: Options, *, any_time: bool, stored: Stored = nothing_stored
) -> list[AbstractContextManager[Rows]]:
    """Where there are several, a column that an option names need not be in each."""
    options = replace(options, optional_features=len(paths) > 1)
    return [open_rows(path, options, holds=holds, any_time=any_time, stored=stored) for holds, path in paths.items()]


def node_chunks(rows: Rows, size: int, shift: int = 0) -> Iterator[list[PostedNode]]:
    """Its rows as POST /nodes takes them, in the file's order."""
    for chunk in rows.read(size):
        yield [_as_posted(rows, row, shift) for row in chunk]


def _as_posted(rows: Rows, row: dict[str, Any], shift: int) -> PostedNode:
    node = PostedNode(node=row["node"], hidden=row.get("hidden"), side=rows.mapping.side or row.get("side"))
    if row.get("time") is not None:
        node["time"] = row["time"] + shift
    elif rows.options.from_start or (
        rows.mapping.layout == "CPDG" and {"time", "side"} <= row.keys()
    ):  # It is an export.
        node["time"] = FROM_THE_START
    try:
        node["attributes"] = ATTRIBUTES.validate_json(row.get("attributes") or "null")
    except ValidationError as error:
        raise InvalidError(f"{rows.path}: the attributes of {row['node']!r}: {one_line(error.errors())}") from None
    return node
