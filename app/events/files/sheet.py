"""Loads a file of any kind into a table of text, `cells`, with a row for each record and columns c0, c1, ..."""

import csv
import itertools
import lzma
import re
import shutil
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import fsspec
from duckdb import DuckDBPyConnection

from app import limits
from app.errors import InvalidError
from app.events.files.names import is_header

DELIMITERS = (",", ";", "\t", "|", " ")
SAMPLE_LINES = 200
SPARE_COLUMNS = 12  # so that a row with too many cells is one bad row, and not the end of the file
LAST_LINE = "<end-of-file>"
MOST_COLUMNS = 2 * limits.FEATURES
WHOLE_LINES = (
    f"columns={{'line': 'VARCHAR'}}, delim='\x1f', quote='', escape='', header=false, auto_detect=false, "
    f"max_line_size={limits.LINE_BYTES}"
)


@dataclass(frozen=True)
class Sheet:
    """Besides its cells, each row has `row`, which counts from 0, and `flaw`, which says if it is malformed."""

    kind: str
    names: list[str]  # empty for a column that the header does not name
    headed: bool = True
    text: Path | None = None
    delimiter: str = ""
    skipped: int = 0  # lines before the first row

    def line_numbers(self, rows: set[int]) -> dict[int, int]:
        """Where these rows begin. DuckDB passes over blank lines, and a quoted cell may span several."""
        if not self.text:
            return {row: row + 1 for row in rows}
        with self.text.open(encoding="utf-8") as file:
            starts = (
                self.skipped + line
                for line, cells in _records(itertools.islice(file, self.skipped, None), self.delimiter)
                if cells or self.delimiter in " "
            )
            return {
                row: line for row, line in enumerate(itertools.islice(starts, max(rows, default=0) + 1)) if row in rows
            }


def literal(text: object) -> str:
    return "'" + str(text).replace("'", "''") + "'"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _records(lines: Iterator[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each record with the number of its first line."""
    if delimiter in " ":
        yield from enumerate(map(str.split, lines), 1)
        return
    reader, line = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 1
    for cells in reader:
        yield line, cells
        line = reader.line_num + 1


def load_sheet(duck: DuckDBPyConnection, path: Path, encoding: str, scratch: Path) -> Sheet:
    if not path.is_file():
        raise InvalidError("there is no such file")
    with path.open("rb") as file:
        start = file.read(4)
    if start == b"PAR1":
        (scratch / "link").symlink_to(path.resolve())  # DuckDB would take * and [ in the name as a pattern
        return _parquet(duck, scratch / "link")
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise InvalidError("this is a workbook: save the sheet as CSV")
    text = scratch / "text"
    try:
        compression = fsspec.utils.infer_compression(path.name)
        with (
            fsspec.filesystem("file").open(path, "rt", compression=compression, encoding=encoding) as source,
            text.open("w", encoding="utf-8") as copy,
        ):
            shutil.copyfileobj(source, copy)
    except (UnicodeError, LookupError) as error:
        raise InvalidError(
            f"it cannot be read as {encoding.removesuffix('-sig')} ({error}): name its encoding with --encoding, "
            "such as cp1252 or utf-16"
        ) from None
    except (OSError, EOFError, zipfile.BadZipFile, zlib.error, lzma.LZMAError) as error:
        raise InvalidError(f"it cannot be read: {error}") from None
    with text.open(encoding="utf-8") as file:
        sample = [line for line in (file.readline(limits.LINE_BYTES) for _ in range(SAMPLE_LINES)) if line]
    opening = "".join(sample[:20]).lstrip()
    if not opening:
        raise InvalidError("it is empty")
    if "\0" in opening:
        raise InvalidError("it is not text in this encoding: name its encoding with --encoding, such as utf-16")
    if re.match(r"([#/`].*\s+)*\{|\[\s*\{", opening):
        return _json(duck, text, array=opening[0] == "[")
    return _delimited(duck, text, sample)


def _create(duck: DuckDBPyConnection, cells: list[str], flaw: str, source: str) -> None:
    if len(cells) > MOST_COLUMNS:
        raise InvalidError(f"it has {len(cells)} columns, and the most is {MOST_COLUMNS}")
    columns = ", ".join(f"nullif(trim({cell}, ' \t\u00a0'), '') AS c{at}" for at, cell in enumerate(cells))
    duck.execute(f"CREATE TABLE stored AS SELECT {columns}, ({flaw})::VARCHAR AS flaw FROM {source}")
    filled = " OR ".join(f"c{at} IS NOT NULL" for at in range(len(cells)))
    duck.execute(f"CREATE VIEW cells AS SELECT rowid AS row, * FROM stored WHERE {filled} OR flaw IS NOT NULL")


def _whole(number: str) -> str:
    """A table with gaps is often saved with its whole ids as floats."""
    return f"regexp_replace({number}::VARCHAR, '^(-?\\d+)\\.0$', '\\1')"


def _parquet(duck: DuckDBPyConnection, path: Path) -> Sheet:
    source, names, cells = f"read_parquet({literal(path)})", [], []
    for at, (name, kind, *_) in enumerate(duck.execute(f"DESCRIBE FROM {source}").fetchall(), 1):
        names.append(name)
        if kind in ("DOUBLE", "FLOAT"):
            cells.append(_whole(f"#{at}"))
        else:
            cells.append(f"to_json(#{at})::VARCHAR" if re.search(r"\[|STRUCT|MAP", kind) else f"#{at}::VARCHAR")
    _create(duck, cells, "NULL", source)
    return Sheet("Parquet", names)


def _json(duck: DuckDBPyConnection, text: Path, *, array: bool) -> Sheet:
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
    pointers = ", ".join(literal("/" + name.replace("~", "~0").replace("/", "~1")) for name in names)
    source = f"(SELECT line, object, json_extract(object, [{pointers}]) AS parts FROM {source})"
    flaw = "CASE WHEN object IS NULL AND trim(line) != '' THEN 'not a JSON object' END"
    _create(duck, [f"{_whole(f'parts[{at + 1}]')} ->> '$'" for at in range(len(names))], flaw, source)
    return Sheet("JSON" if array else "JSON Lines", names, text=None if array else text)


def _first_record(records: list[tuple[int, list[str]]], width: int) -> tuple[int, list[str], bool]:
    """The first that is not a title, and whether it is a header."""
    usual = Counter(sum(map(bool, cells)) for _, cells in records).most_common(1)[0][0]
    for line, cells in records:
        filled, numeric = sum(map(bool, cells)), sum(bool(re.match(r"[-+]?\d", cell.strip())) for cell in cells)
        if is_header(cells):
            return line, cells, True
        if len(cells) <= width and (
            filled >= usual or (len(cells) == width and filled >= 2 and numeric >= min(filled - 1, 2))
        ):
            return line, cells, not numeric
    return *records[0], False


def _delimited(duck: DuckDBPyConnection, text: Path, sample: list[str]) -> Sheet:
    def split(delimiter: str) -> list[tuple[int, list[str]]]:
        records = _records(iter(sample), delimiter)
        return [
            (line, cells) for line, cells in records if any(cells) and not re.match(r"[#%]\s|sep=", sample[line - 1])
        ]

    def fit(delimiter: str) -> tuple[float, int]:
        """How much of the sample has its commonest number of cells. Spaces stand inside cells too, so they lose."""
        widths = Counter(len(cells) for _, cells in split(delimiter) if len(cells) > 1)
        width, count = max(widths.items(), key=lambda item: item[::-1], default=(0, 0))
        named = any(is_header(cells) for _, cells in split(delimiter)[:20])
        return named * SAMPLE_LINES + count * (0.5 if delimiter == " " else 1) + 0.1 * (delimiter in "\t;"), width

    try:
        delimiter = max(DELIMITERS, key=fit)
        width, records = fit(delimiter)[1], split(delimiter)
    except csv.Error as error:
        raise InvalidError(f"it cannot be read as a table: {error}") from None
    if width < 2:
        raise InvalidError("it has no columns separated by commas, semicolons, tabs, bars or spaces")
    line, first, headed = _first_record(records, width)
    width = max(width, len(first))
    names = [*(cell.strip() for cell in first if headed), *[""] * width][:width]
    skipped = line - 1 + (headed and 1 + sum(cell.count("\n") for cell in first))

    if delimiter == " ":
        parts = (
            "regexp_split_to_array(trim(line, ' \t'), '\\s+') AS parts "
            f"FROM read_csv({literal(text)}, skip={skipped}, {WHOLE_LINES})"
        )
        source = (
            f"(SELECT CASE WHEN NOT regexp_matches(line, '^[#%]') THEN parts END AS parts FROM (SELECT line, {parts}))"
        )
        cells = [f"parts[{at + 1}]" for at in range(width + 1)]
    else:
        cells = [f"c{at}" for at in range(width + SPARE_COLUMNS)]
        columns = ", ".join(f"'{cell}': 'VARCHAR'" for cell in cells)
        source = (
            f"read_csv({literal(text)}, skip={skipped}, delim={literal(delimiter)}, quote='\"', escape='\"', "
            "header=false, "
            f"auto_detect=false, null_padding=true, parallel=false, max_line_size={limits.LINE_BYTES}, "
            f"columns={{{columns}}})"
        )
    with text.open("a", encoding="utf-8") as file:  # a quote left open would take the rest of the file in silence
        file.write(f"\n{LAST_LINE}\n")
    spare = f"concat({', '.join(cells[width:])})"
    _create(duck, cells[:width], f"CASE WHEN trim({spare}) != '' THEN 'more cells than columns' END", source)
    if not duck.execute(f"DELETE FROM stored WHERE c0 = '{LAST_LINE}' RETURNING c0").fetchall():
        raise InvalidError(f"a quote is opened and never closed, after row {duck.table('stored').shape[0] - 1}")
    if headed:  # joined exports repeat their header
        same = " AND ".join(f"trim(c{at}, '\ufeff') = {literal(name)}" for at, name in enumerate(names) if name)
        duck.execute(f"UPDATE stored SET {', '.join(f'c{at} = NULL' for at in range(width))} WHERE {same}")
    return Sheet({" ": "space-separated", "\t": "TSV"}.get(delimiter, "CSV"), names, headed, text, delimiter, skipped)
