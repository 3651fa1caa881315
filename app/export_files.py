"""Writes rows to Parquet or CSV, and never over a file of the user's own."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import duckdb
from pydantic_core import to_json

from app.errors import ConflictError, InvalidError
from app.events.files.raw_table import identifier, literal
from app.scratch import scratch_beside, scratch_folder
from model.events import TAGS

TEXT, NUMBER, TIME, FLAG = "VARCHAR", "DOUBLE", "TIMESTAMPTZ", "BOOLEAN"
EVENT_COLUMNS = ("src", "dst", "time", "id", "features", "label", *TAGS, "known")
HEADERS = re.compile(
    r"src,(dst,)?time,id,features,label,field(,kind)?(,known)?|src,rank,dst,score|node(,e\d+)+|node,label,p_.*"
    r"|node,time,attributes,hidden,side|node,rank,similar,score|task,id,node,dst,time,label,risk,alert,p_.*",
    re.S,
)
EXPORTED_TIME = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d(\.\d+)?\+00")
FORMULA = r"^[=+\-@\t\r]"
NEGATIVE = r"-\d+(\.\d+)?"


def _is_parquet(path: Path) -> bool:
    return path.suffix.lower() == ".parquet"


def check_target(path: Path, *, force: bool) -> None:
    if not _is_parquet(path) and not path.name.lower().endswith((".csv", ".csv.gz")):
        raise InvalidError(f"{path}: the name must end in .parquet, .csv or .csv.gz")
    if not path.parent.is_dir():
        raise InvalidError(f"{path.parent}: there is no such folder")
    if not force and path.exists() and path.stat().st_size and not _is_an_export(path):
        raise ConflictError(f"{path} exists, and is not an earlier export: name another file, or add --force")


def _is_an_export(path: Path) -> bool:
    """It has exactly the columns of one, and times as one writes them."""
    with scratch_folder() as scratch, duckdb.connect() as duck:
        duck.execute("SET TimeZone = 'UTC'")
        (link := scratch / f"file{path.suffix.lower()}").symlink_to(path.resolve())  # DuckDB takes a name as a pattern.
        source = "read_parquet({})" if _is_parquet(path) else "read_csv({}, header=true, delim=',', all_varchar=true)"
        try:
            first = duck.sql(f"SELECT COLUMNS(*)::VARCHAR FROM {source.format(literal(link))} LIMIT 1")
            names, row = first.columns, next(iter(first.fetchall()), ())
        except duckdb.Error:
            return False
    times = [value for name, value in zip(names, row, strict=False) if name == "time"]
    return bool(HEADERS.fullmatch(",".join(names))) and all(EXPORTED_TIME.fullmatch(time) for time in times if time)


def write_table(columns: dict[str, str], rows: Iterable[tuple[Any, ...]], path: Path, home: Path) -> int:
    """`columns` gives names and types. In CSV, text that a spreadsheet would run gets a leading apostrophe."""
    parquet, keys = _is_parquet(path), [f"c{at}" for at in range(len(columns))]
    with scratch_beside(path, home) as scratch, duckdb.connect(f"{scratch}/rows.duckdb") as duck:
        spool, draft = scratch / "rows.json", scratch / f"draft{path.suffix}"
        with spool.open("wb") as file:
            file.writelines(to_json(dict(zip(keys, row, strict=True))) + b"\n" for row in rows)
        shown = []
        for key, (name, type_name) in zip(keys, columns.items(), strict=True):
            risky = f"regexp_matches({key}, {literal(FORMULA)}) AND NOT regexp_full_match({key}, {literal(NEGATIVE)})"
            value = f"CASE WHEN {risky} THEN '''' || {key} ELSE {key} END" if type_name == TEXT and not parquet else key
            shown.append(f"{value} AS {identifier(name)}")
        types = dict(zip(keys, columns.values(), strict=True))
        source = f"read_json({literal(spool)}, format='newline_delimited', columns={types})"
        duck.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
        ((count,),) = duck.execute(
            f"COPY (SELECT {', '.join(shown)} FROM {source}) TO {literal(draft)} "
            f"(FORMAT {'parquet' if parquet else 'csv'})"
        ).fetchall()
        draft.replace(path)
    return int(count)
