"""Loads Parquet and JSON, and reaches into columns that hold JSON objects."""

import re
from dataclasses import replace
from pathlib import Path

from duckdb import DuckDBPyConnection

from app.errors import InvalidError
from app.events.files.raw_table import MOST_COLUMNS, WHOLE_LINES, RawTable, create_cells, literal, show_cells, trimmed
from model.numbers import EXACT_DIGITS


def _whole(number: str) -> str:
    """A table with gaps is often saved with its whole ids as floats."""
    return f"regexp_replace({number}::VARCHAR, '^(-?\\d{{1,{EXACT_DIGITS}}})\\.0$', '\\1')"


def load_parquet(duck: DuckDBPyConnection, path: Path) -> RawTable:
    source, names, cells = f"read_parquet({literal(path)})", [], []
    for at, (name, kind, *_) in enumerate(duck.execute(f"DESCRIBE FROM {source}").fetchall(), 1):
        names.append(name)
        if kind in ("DOUBLE", "FLOAT"):
            cells.append(_whole(f"#{at}"))
        else:
            cells.append(f"to_json(#{at})::VARCHAR" if re.search(r"\[|STRUCT|MAP", kind) else f"#{at}::VARCHAR")
    create_cells(duck, cells, "NULL", source)
    return RawTable("Parquet", names)


def load_json(duck: DuckDBPyConnection, text: Path, *, array: bool) -> RawTable:
    lines = f"read_csv({literal(text)}, {WHOLE_LINES})"
    if array:
        lines = f"read_json_objects({literal(text)}, format='array') AS objects(line)"
    source = f"(SELECT line, CASE WHEN json_valid(line) AND trim(line) LIKE '{{%' THEN line END AS object FROM {lines})"
    keys = f"SELECT unnest(json_keys(object)) AS name FROM {source}"
    names = [
        name
        for (name,) in duck.execute(
            f"SELECT DISTINCT name FROM ({keys}) ORDER BY name LIMIT {MOST_COLUMNS + 1}"
        ).fetchall()
    ]
    if not names:
        raise InvalidError("no line is a whole JSON object: JSON Lines has one object on each line")
    pointers = ", ".join(_pointer(name) for name in names)
    source = f"(SELECT line, object, json_extract(object, [{pointers}]) AS parts FROM {source})"
    flaw = "CASE WHEN object IS NULL AND trim(line) != '' THEN 'not a JSON object' END"
    create_cells(duck, [f"{_whole(f'parts[{at + 1}]')} ->> '$'" for at in range(len(names))], flaw, source)
    return RawTable("JSON" if array else "JSON Lines", names, text=None if array else text)


def _pointer(key: str) -> str:
    return literal("/" + key.replace("~", "~0").replace("/", "~1"))


def _object(cell: str) -> str:
    return f"CASE WHEN starts_with({cell}, '{{') AND json_valid({cell}) THEN {cell} END"


def inner_keys(duck: DuckDBPyConnection, column: int, rows: int | None = None) -> list[str]:
    """The keys of the JSON objects in a column, or in its first rows."""
    cells = f"(SELECT c{column} FROM cells LIMIT {rows or 'NULL'})"
    keys = f"SELECT DISTINCT unnest(json_keys({_object(f'c{column}')})) AS key FROM {cells}"
    return [key for (key,) in duck.sql(f"{keys} ORDER BY key LIMIT {MOST_COLUMNS}").fetchall()]


def with_nested_columns(duck: DuckDBPyConnection, table: RawTable, mentioned: str) -> RawTable:
    """Adds a column such as `properties.price` for each key of the objects whose paths the options mention."""
    names = list(table.names)
    for column, name in enumerate(names):  # It also passes over the columns that it adds, and so goes to any depth.
        if not name or f"{name}.".casefold() not in mentioned.casefold():
            continue
        for key in inner_keys(duck, column):
            if f"{name}.{key}" not in names:
                value = _whole(f"json_extract({_object(f'c{column}')}, {_pointer(key)})")
                duck.execute(f"ALTER TABLE stored ADD COLUMN c{len(names)} VARCHAR")
                duck.execute(f"UPDATE stored SET c{len(names)} = " + trimmed(f"({value} ->> '$')"))
                names.append(f"{name}.{key}")
        show_cells(duck, len(names))
    return replace(table, names=names)
