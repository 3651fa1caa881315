"""Decides whether a column holds numbers, and whether its decimal mark is a point or a comma."""

from duckdb import DuckDBPyConnection

from app.errors import InvalidError
from app.events.files.options import Options

MISSING = "('na', 'n/a', '#n/a', 'nan', 'null', 'none', '\\n', '-')"
MOSTLY = 0.9


def present(cell: str) -> str:
    return f"CASE WHEN lower({cell}) NOT IN {MISSING} THEN {cell} END"


def _read(cell: str, decimal: str, group: str) -> str:
    bare = f"regexp_replace(replace({cell}, '\u2212', '-'), '[$€£¥%\\s\u00a0\u202f''’]', '', 'g')"
    bare = f"regexp_replace({bare}, '^\\((.*)\\)$|^(.*\\d)-$', '-\\1\\2')"  # as accountants write a negative
    pattern = f"[-+]?(\\d*|[1-9]\\d{{0,2}}([{group}]\\d{{2,3}})*[{group}]\\d{{3}})([{decimal}]\\d*)?([eE][-+]?\\d+)?"
    number = f"try_cast(replace(replace({bare}, '{group}', ''), '{decimal}', '.') AS DOUBLE)"
    return f"CASE WHEN regexp_full_match({bare}, '{pattern}') AND isfinite({number}) THEN {number} END"


def as_number(
    duck: DuckDBPyConnection, cell: str, name: str, delimiter: str, options: Options, *, share: float = MOSTLY
) -> str | None:
    """An expression for the column's numbers, NULL where a cell has none; or None if the column is text."""
    flag = f"CASE lower({cell}) WHEN 'true' THEN 1.0 WHEN 'false' THEN 0.0 END"
    simple = f"CASE WHEN isfinite(try_cast({cell} AS DOUBLE)) THEN try_cast({cell} AS DOUBLE) END"
    readings = {"point": f"coalesce({_read(cell, '.', ',')}, {flag})", "comma": _read(cell, ",", ".")}
    values = f"SELECT {cell}, count(*) AS n FROM cells WHERE {present(cell)} IS NOT NULL GROUP BY ALL"
    european = delimiter == ";" or options.decimal == "comma"
    if not european and duck.sql(f"SELECT count({present(cell)}) = count({simple}) FROM cells").fetchall()[0][0]:
        return simple
    ((total, point, comma, differing),) = duck.sql(f"""
        SELECT sum(n), sum(n) FILTER (point IS NOT NULL), sum(n) FILTER (comma IS NOT NULL),
            min({cell}) FILTER (point != comma)
        FROM (SELECT *, {readings["point"]} AS point, {readings["comma"]} AS comma FROM ({values}))
    """).fetchall()
    if max(point or 0, comma or 0) < share * (total or 0):
        return None
    if options.decimal:
        return readings[options.decimal]
    if differing and point == comma:
        raise InvalidError(
            f"in {name}, {differing} could have a decimal mark or a thousands mark: "
            "name the decimal mark with --decimal point or --decimal comma"
        )
    return readings["point" if (point or 0) >= (comma or 0) else "comma"]
