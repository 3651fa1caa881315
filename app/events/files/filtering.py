"""Applies --where."""

import re

import duckdb

from app.errors import InvalidError
from app.events.files.dates import read_times
from app.events.files.mapping import Mapping
from app.events.files.numbers import read_numbers
from app.events.files.options import Options
from app.events.files.raw_table import identifier
from model.numbers import MOSTLY

COMPARED_AS_TEXT = r"\"?\s*(not\s+)?(i?like|in\s*\(\s*'|(=|!=|<>)\s*')"


def choose_rows(duck: duckdb.DuckDBPyConnection, mapping: Mapping, options: Options) -> None:
    """Make the view `chosen`. The condition sees columns by their own names, with numbers and the time typed."""
    if not (where := options.where):
        duck.execute("CREATE VIEW chosen AS FROM cells")
        return
    columns = ["row AS __row"]
    for at, name in enumerate(mapping.table.names):
        name, value = name or f"column{at + 1}", f"c{at}"
        if name.replace('"', '""').casefold() not in where.casefold():
            continue
        if not re.search(re.escape(name) + COMPARED_AS_TEXT, where, re.IGNORECASE):
            if (numbers := read_numbers(duck, value, mapping.table.delimiter, options)).share >= MOSTLY:
                value = numbers.value(name, options)
            elif [at] == mapping.roles.get("time"):
                read_times(duck, "cells", value, "unfiltered", options)
                value = "(SELECT make_timestamp(micros) FROM unfiltered WHERE unfiltered.row = cells.row)"
        columns.append(f"{value} AS {identifier(name)}")
    try:
        named = duck.sql(f"SELECT {', '.join(columns)} FROM cells")
        named.filter(duckdb.SQLExpression(where)).select("__row").to_table("wanted")
    except duckdb.Error as error:
        raise InvalidError(f"--where: {str(error).splitlines()[0]} {mapping.listing()}") from None
    duck.execute("CREATE VIEW chosen AS FROM cells WHERE row IN (FROM wanted) OR flaw IS NOT NULL")
