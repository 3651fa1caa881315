"""A file as a table of text, `cells`, with a row for each record and columns c0, c1, ..."""

import csv
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from duckdb import DuckDBPyConnection
from pydantic_core import to_json

from app import limits
from app.errors import InvalidError
from app.events.values import SPACES

TEXTS_AT_ONCE = 100_000
MOST_COLUMNS = 2 * limits.FEATURES
WHOLE_LINES = (
    f"columns={{'line': 'VARCHAR'}}, delim='\x1f', quote='', escape='', header=false, auto_detect=false, "
    f"max_line_size={limits.LINE_BYTES}"
)


@dataclass(frozen=True)
class RawTable:
    """Besides its cells, each row has `row`, which counts from 0, and `flaw`, which says if it is malformed."""

    kind: str
    names: list[str]  # empty for a column that the header does not name
    headed: bool = True
    text: Path | None = None
    delimiter: str = ""
    quote: str = ""
    skipped: int = 0  # lines before the first row

    def line_numbers(self, rows: set[int]) -> dict[int, int]:
        """Where these rows begin. DuckDB passes over blank lines, and a quoted cell may span several."""
        if not self.text:
            return {row: row + 1 for row in rows}
        with self.text.open(encoding="utf-8") as file:
            starts = (
                self.skipped + line
                for line, cells in records(itertools.islice(file, self.skipped, None), self.delimiter, self.quote)
                if cells or self.delimiter in " "
            )
            return {
                row: line for row, line in enumerate(itertools.islice(starts, max(rows, default=0) + 1)) if row in rows
            }


def literal(text: object) -> str:
    return "'" + str(text).replace("'", "''") + "'"


def listed(texts: Iterable[str]) -> str:
    return f"({', '.join(map(literal, texts))})"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def records(lines: Iterator[str], delimiter: str, quote: str) -> Iterator[tuple[int, list[str]]]:
    """Each record with the number of its first line."""
    if delimiter in " ":
        yield from enumerate(map(str.split, lines), 1)
        return
    if len(delimiter) > 1:  # Python's reader takes one character.
        lines, delimiter = map(operator.methodcaller("replace", delimiter, "\x1f"), lines), "\x1f"
    reader, line = csv.reader(lines, delimiter=delimiter, quotechar=quote or None, skipinitialspace=True), 1
    for cells in reader:
        yield line, cells
        line = reader.line_num + 1


def trimmed(cell: str) -> str:
    return f"nullif(trim({cell}, {literal(SPACES)}), '')"


def create_cells(duck: DuckDBPyConnection, cells: list[str], flaw: str, source: str) -> None:
    if len(cells) > MOST_COLUMNS:
        raise InvalidError(f"it has {len(cells)} columns, and the most is {MOST_COLUMNS}")
    columns = ", ".join(f"{trimmed(cell)} AS c{at}" for at, cell in enumerate(cells))
    duck.execute(f"CREATE TABLE stored AS SELECT {columns}, ({flaw})::VARCHAR AS flaw FROM {source}")
    show_cells(duck, len(cells))


def show_cells(duck: DuckDBPyConnection, width: int) -> None:
    filled = " OR ".join(f"c{at} IS NOT NULL" for at in range(width))
    duck.execute(
        f"CREATE OR REPLACE VIEW cells AS SELECT rowid AS row, * FROM stored WHERE {filled} OR flaw IS NOT NULL"
    )


def tabulate(
    duck: DuckDBPyConnection, name: str, texts: str, columns: dict[str, str], read: Callable[[list[str]], list[Any]]
) -> None:
    """Make a table of what Python reads in each distinct text of a query, so that no rule is written again in SQL.

    `columns` gives names and types. `read` takes some texts, and gives a dictionary with `text` for each row to keep.
    """
    types = {"text": "VARCHAR", **columns}
    duck.execute(f"CREATE OR REPLACE TABLE distinct_texts AS SELECT DISTINCT #1 AS text FROM ({texts})")
    duck.execute(f"CREATE OR REPLACE TABLE {name} ({', '.join(f'{column} {kind}' for column, kind in types.items())})")
    for start in range(0, duck.table("distinct_texts").shape[0], TEXTS_AT_ONCE):
        some = duck.sql(f"FROM distinct_texts WHERE rowid >= {start} AND rowid < {start + TEXTS_AT_ONCE}").fetchall()
        rows, shape = to_json(read([text for (text,) in some])).decode(), literal(to_json([types]).decode())
        duck.execute(f"INSERT INTO {name} SELECT unnest(from_json(?, {shape}), recursive := true)", [rows])
