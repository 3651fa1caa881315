"""Finds how much of a column is numbers, and whether its decimal mark is a point or a comma."""

from dataclasses import dataclass
from typing import Any

from duckdb import DuckDBPyConnection

from app.errors import InvalidError
from app.events.files.options import Options
from app.events.files.raw_table import listed, tabulate
from model.numbers import EXACT_DIGITS, MARKS, MISSING, MOSTLY, DecimalMark, read_with_mark


def present(cell: str) -> str:
    return f"CASE WHEN lower({cell}) NOT IN {listed(MISSING)} THEN {cell} END"


@dataclass(frozen=True)
class Numbers:
    """A column as numbers. Each reading is an expression that is NULL where a cell has none."""

    readings: dict[DecimalMark, str]
    share: float  # of the cells that have a value
    are_codes: bool  # Many are whole numbers that are too long for a float, such as card numbers.
    mark: DecimalMark = "point"  # the one that reads more cells
    ambiguous: str | None = None  # a cell that the marks read differently, when both read as many
    other: str | None = None  # a cell that is no number

    def value(self, name: str, options: Options) -> str:
        if self.ambiguous and not options.decimal:
            raise InvalidError(
                f"in {name}, {self.ambiguous} could have a decimal mark or a thousands mark: "
                "name the decimal mark with --decimal point or --decimal comma"
            )
        return self.readings[options.decimal or self.mark]


def _read(texts: list[str]) -> list[Any]:
    return [{"text": text, **{mark: read_with_mark(text, mark) for mark in MARKS}} for text in texts]


def read_numbers(duck: DuckDBPyConnection, cell: str, delimiter: str, options: Options) -> Numbers:
    plain = f"CASE WHEN isfinite(try_cast({cell} AS DOUBLE)) THEN try_cast({cell} AS DOUBLE) END"
    long = f"length({cell}) > {EXACT_DIGITS} AND regexp_full_match({cell}, '\\d+')"
    ((total, simple, codes),) = duck.sql(
        f"SELECT count({present(cell)}), count({plain}), count(*) FILTER ({long}) FROM cells"
    ).fetchall()
    are_codes = codes > (1 - MOSTLY) * total
    if simple == total and delimiter != ";" and options.decimal != "comma":
        return Numbers({"point": plain}, 1, are_codes)

    table, values = f"{cell}_numbers", f"SELECT {cell} FROM cells WHERE {present(cell)} IS NOT NULL"
    tabulate(duck, table, values, dict.fromkeys(MARKS, "DOUBLE"), _read)
    ((point, comma, differing, other),) = duck.sql(f"""
        SELECT count(point), count(comma), min(text) FILTER (point != comma),
            min(text) FILTER (coalesce(point, comma) IS NULL)
        FROM ({values}) JOIN {table} ON text = {cell}
    """).fetchall()
    return Numbers(
        {mark: f"(SELECT {mark} FROM {table} WHERE {table}.text = {cell})" for mark in MARKS},
        max(point, comma) / total if total else 1,
        are_codes,
        "point" if point >= comma else "comma",
        differing if point == comma else None,
        other,
    )
