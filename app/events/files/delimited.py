"""Loads text with a row on each line. A sample shows the separator and the header, and DuckDB reads the rest."""

import csv
import re
from collections import Counter
from pathlib import Path

import duckdb

from app import limits
from app.errors import InvalidError
from app.events.files.names import is_header
from app.events.files.options import Options
from app.events.files.raw_table import WHOLE_LINES, RawTable, create_cells, literal, records

DELIMITERS = (",", ";", "\t", "|", "::", " ")
SPELLED_OUT = {"tab": "\t", "\\t": "\t", "space": " "}
SAMPLE_LINES = 200
SPARE_COLUMNS = 12  # so that a row with too many cells is one bad row, and not the end of the file
LAST_LINE = "<end-of-file>"
SURE_LINES = 5  # A cell of this many lines that each look like a row is no coincidence.
UNQUOTED = "If quotes are only part of the text, add --quote none"

Record = tuple[int, list[str]]  # the number of its first line, and its cells


def _first_record(sample: list[Record], width: int) -> tuple[int, list[str], bool]:
    """The first record that is not a title: its line, its cells, and whether it is a header."""
    usual = Counter(sum(map(bool, cells)) for _, cells in sample).most_common(1)[0][0]
    for line, cells in sample:
        filled, numeric = sum(map(bool, cells)), sum(bool(re.match(r"[-+]?\d", cell.strip())) for cell in cells)
        if is_header(cells):
            return line, cells, True
        if len(cells) <= width and (
            filled >= usual or (len(cells) == width and filled >= 2 and numeric >= min(filled - 1, 2))
        ):
            return line, cells, not numeric
    return *sample[0], False


def _sniff(sample: list[str], delimiters: tuple[str, ...], quote: str) -> tuple[str, int, list[Record]]:
    """The separator, the usual number of cells, and the sample's records."""

    def split(delimiter: str) -> list[Record]:
        found = records(iter(sample), delimiter, quote)
        return [(line, cells) for line, cells in found if any(cells) and not re.match(r"[#%]\s|sep=", sample[line - 1])]

    def fit(delimiter: str) -> tuple[float, int]:
        """How much of the sample has its commonest number of cells. Spaces stand inside cells too, so they lose."""
        widths = Counter(len(cells) for _, cells in split(delimiter) if len(cells) > 1)
        width, count = max(widths.items(), key=lambda item: item[::-1], default=(0, 0))
        header_bonus = SAMPLE_LINES if any(is_header(cells) for _, cells in split(delimiter)[:20]) else 0
        tie_break = 0.1 if delimiter in "\t;" else 0  # Commas are likelier than these to stand inside cells.
        return header_bonus + (count / 2 if delimiter == " " else count) + tie_break, width

    try:
        delimiter = max(delimiters, key=fit)
        width = fit(delimiter)[1]
    except csv.Error as error:
        raise InvalidError(f"it cannot be read as a table: {error}. {UNQUOTED}") from None
    if width < 2:
        raise InvalidError(
            "it has no columns separated by commas, semicolons, tabs, bars or spaces: name one with --delimiter"
        )
    return delimiter, width, split(delimiter)


def load_delimited(duck: duckdb.DuckDBPyConnection, text: Path, sample: list[str], options: Options) -> RawTable:
    quote = "" if options.quote == "none" else options.quote or '"'
    given = options.delimiter and SPELLED_OUT.get(options.delimiter, options.delimiter)
    if len(quote.encode()) > 1 or len((given or "").encode()) > 4:
        raise InvalidError("--quote takes one character or none, and --delimiter up to four characters")
    if quote and quote in (given or "".join(DELIMITERS)):
        raise InvalidError("--quote must differ from the separator")
    delimiter, width, sampled = _sniff(sample, (given,) if given else DELIMITERS, quote)
    line, first, headed = _first_record(sampled, width)
    width = max(width, len(first))
    names = [*(cell.strip() for cell in first if headed), *[""] * width][:width]
    header_lines = 1 + sum(cell.count("\n") for cell in first) if headed else 0
    skipped = line - 1 + header_lines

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
            f"read_csv({literal(text)}, skip={skipped}, delim={literal(delimiter)}, quote={literal(quote)}, "
            f"escape={literal(quote)}, header=false, "
            f"auto_detect=false, null_padding=true, parallel=false, max_line_size={limits.LINE_BYTES}, "
            f"columns={{{columns}}})"
        )
    with text.open("a", encoding="utf-8") as file:  # a quote left open would take the rest of the file in silence
        file.write(f"\n{LAST_LINE}\n")
    spare = f"concat({', '.join(cells[width:])})"
    try:
        create_cells(duck, cells[:width], f"CASE WHEN trim({spare}) != '' THEN 'more cells than columns' END", source)
    except duckdb.InvalidInputException as error:
        if "quote" not in str(error).partition("Possible")[0]:
            raise
        place = re.search(r"Line: (\d+)", str(error))
        raise InvalidError(f"a quote is out of place{f' near line {place[1]}' if place else ''}. {UNQUOTED}") from None
    if not duck.execute(f"DELETE FROM stored WHERE c0 = '{LAST_LINE}' RETURNING c0").fetchall():
        rows = duck.table("stored").shape[0] - 1
        raise InvalidError(f"a quote is opened and never closed, after row {rows}. {UNQUOTED}")
    if headed:  # joined exports repeat their header
        same = " AND ".join(f"trim(c{at}, '\ufeff') = {literal(name)}" for at, name in enumerate(names) if name)
        duck.execute(f"UPDATE stored SET {', '.join(f'c{at} = NULL' for at in range(width))} WHERE {same}")
    kind = {" ": "space-separated", "\t": "TSV"}.get(delimiter, "CSV")
    table = RawTable(kind, names, headed, text, delimiter, quote, skipped)
    if delimiter != " " and not options.quote:
        _refuse_swallowed_rows(duck, table)
    return table


def _refuse_swallowed_rows(duck: duckdb.DuckDBPyConnection, table: RawTable) -> None:
    """A stray quote takes all up to the next one as a single cell. Its lines then have a row's number of cells."""
    width = len(table.names)
    counted = f"lambda line: len(string_split(line, {literal(table.delimiter)}))"
    cells = " UNION ALL ".join(
        f"SELECT row, {at} AS place, list_transform(string_split(c{at}, chr(10)), {counted}) AS sizes "
        f"FROM cells WHERE contains(c{at}, chr(10))"
        for at in range(width)
    )
    like_rows = (
        f"CASE WHEN len(sizes) > 2 THEN list_distinct(sizes[2:-2]) = [{width}] "
        f"ELSE sizes = [{width} - place, place + 1] END"
    )
    ((share, longest, row),) = duck.sql(f"""
        SELECT avg(like_rows::INT), max(len(sizes)) FILTER (like_rows), min(row) FILTER (like_rows)
        FROM (SELECT *, {like_rows} AS like_rows FROM ({cells}))
    """).fetchall()
    if row is not None and (share >= 0.5 or longest >= SURE_LINES):
        raise InvalidError(
            f"a quote on line {table.line_numbers({row})[row]} takes the lines after it into one cell, though they "
            f"look like rows. {UNQUOTED}; if that cell does span lines, add --quote '\"'"
        )
