"""Reads a file as checked rows. All of it is checked before any of it is used, and DuckDB spills to disk what it must.

The stages, each of which leaves a table or a view in DuckDB for the next:

    load_table     the file        -> `cells`, which holds every cell as text
    map_events     `cells`         -> a Mapping, which says what role each column plays
    choose_rows    `cells`         -> `chosen`, the rows that --where keeps
    RowValidator   `chosen`        -> `validated`, with typed values and each bad row's reason; and `good`, the rest
"""

import contextlib
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import duckdb
import numpy as np

from app.errors import InvalidError
from app.events.files.catalogue_mapping import map_catalogue
from app.events.files.filtering import choose_rows
from app.events.files.layouts import is_one_network
from app.events.files.loading import load_table
from app.events.files.mapping import Mapping, map_events, map_labels
from app.events.files.options import Options
from app.events.files.raw_table import identifier, literal
from app.events.files.structured import with_nested_columns
from app.events.files.validation import RowValidator, Validated
from app.events.times import TOLERANCE, iso, now
from app.events.values import Stored, nothing_stored
from app.scratch import scratch_folder
from model.attributes import Side
from model.events import Array
from model.ids import ITEM, USER
from model.times import LATEST

MEMORY_LIMIT = "1GB"
LINES_LISTED = 5

Contents = Literal["events", "labels", "items", "users", "nodes"]
CATALOGUES: dict[Contents, Side | None] = {"items": "item", "users": "user", "nodes": None}


class Rows:
    """The table `good` holds the usable rows, with a column for each role and `features` as JSON."""

    def __init__(
        self, duck: duckdb.DuckDBPyConnection, path: Path, mapping: Mapping, options: Options, columns: Validated
    ) -> None:
        self.duck, self.path, self.mapping, self.options = duck, path, mapping, options
        self.roles, self.feature_types = columns
        self._count_rows()

    def _count_rows(self) -> None:
        self.count = self._one("SELECT count(*) FROM good")
        self.bad = self._bad_rows()
        self.first, self.last = (
            self._one(f"SELECT {end}(time) FROM good") if "time" in self.roles else None for end in ("min", "max")
        )

    def _one(self, query: str) -> Any:
        return self.duck.sql(query).fetchall()[0][0]

    def _bad_rows(self) -> list[dict[str, Any]]:
        query = (
            f"SELECT reason, count(*), min(row, {LINES_LISTED}) FROM validated WHERE reason IS NOT NULL GROUP BY ALL "
            "ORDER BY 2 DESC, 1"
        )
        found = self.duck.sql(query).fetchall()
        lines = self.mapping.table.line_numbers({row for _, _, rows in found for row in rows}) if found else {}
        return [
            {"reason": reason, "rows": count, "lines": [lines.get(row) for row in rows]}
            for reason, count, rows in found
        ]

    def require_usable(self) -> None:
        """Refuse a file that has no usable row, or that has bad ones which were not to be skipped."""

        def described(bad: dict[str, Any]) -> str:
            more = ", ..." if bad["rows"] > LINES_LISTED else ""
            return f"{bad['reason']} in {bad['rows']:,} (line {', '.join(map(str, bad['lines']))}{more})"

        listed = "; ".join(map(described, self.bad))
        name, reasons = self.mapping.name, [bad["reason"] for bad in self.bad]
        blamed = [
            role
            for role, columns in self.mapping.roles.items()
            if any(reason.startswith(f"{name(columns[0])} is ") for reason in reasons)
        ]
        guesses = self.mapping.guesses(blamed)
        if not self.count:
            raise InvalidError(f"{self.path}: no row is usable{f': {listed}' if listed else ''}{guesses}")
        if self.bad and not self.options.skip_bad_rows:
            raise InvalidError(
                f"{self.path}: some rows are unusable: {listed}{guesses}. "
                f"{'Otherwise mend' if guesses else 'Mend'} them, or leave them out with --skip-bad-rows"
            )

    def _has_prefixes(self) -> bool:
        prefixed = f"SELECT bool_and(starts_with(src, '{USER}') AND starts_with(dst, '{ITEM}')) FROM good"
        return self.mapping.layout == "CPDG" and bool(self._one(prefixed))

    def names_two_kinds(self) -> bool:
        """Whether the file itself says that there are users and items."""
        return bool(self.mapping.two_kinds or self._has_prefixes() if "dst" in self.roles else self.mapping.side)

    def is_bipartite(self, of_log: bool | None) -> bool:
        """Whether sources and destinations are two kinds of node. It matters only where the columns share ids."""
        by_option, by_column_names = self.options.bipartite, self.mapping.two_kinds
        if by_option is not None and of_log is not None and by_option != of_log:
            raise InvalidError(
                f"{self.path}: the log is already {'' if of_log else 'not '}bipartite, "
                "which cannot change once a version has been trained, or while one is"
            )
        if "dst" not in self.roles:
            return False
        if by_option is not None or of_log:
            return bool(by_option or of_log)
        if of_log is None and self._has_prefixes():
            return True
        if by_column_names is not None and (of_log is None or not by_column_names):
            return by_column_names
        shared = self._one("SELECT min(src) FROM good WHERE src IN (SELECT dst FROM good)")
        table = self.mapping.table
        if (
            shared is not None
            and self.mapping.layout == "SNAP"
            and is_one_network(self.duck, table.delimiter, len(table.names))
        ):
            return False
        if shared is not None and (by_column_names or of_log is None):
            advice = (
                "say --no-bipartite for one kind, or for two --bipartite, which needs a log with no trained version"
                if by_column_names
                else "say --bipartite for two kinds, or --no-bipartite for one"
            )
            state = "the log has one kind of node, but " if by_column_names else ""
            raise InvalidError(
                f"{self.path}: {state}ids such as {shared!r} stand in both columns and may be one node or two: {advice}"
                + self.mapping.guesses(["src", "dst"])
            )
        return False

    @cached_property
    def fingerprint(self) -> str:
        """A digest of who met whom and when, which is the same however the file was saved."""
        core = [role for role in self.roles if role in ("src", "dst", "time") or "src" not in self.roles]
        digests = f"md5_number_lower(concat_ws(chr(31), {', '.join(map(identifier, core))}))"
        return f"{self.count}-{self._one(f'SELECT sum({digests}) FROM good')}"

    @cached_property
    def contents(self) -> str:
        """A digest of all that is taken from the rows."""
        digests = f"md5_number_lower(json_array({', '.join(map(identifier, self.roles))})::VARCHAR)"
        return str(self._one(f"SELECT sum({digests}) FROM good"))

    def column(self, expression: str, where: str = "true") -> Array:
        """The values of an expression over the usable rows, in no order."""
        return np.asarray(self.duck.sql(f"SELECT {expression} AS value FROM good WHERE {where}").fetchnumpy()["value"])

    def distinct(self, role: str) -> list[str]:
        """The values of a text role, or the names of the features, with the commonest first."""
        if self.mapping.is_catalogue:
            return []
        if role not in self.roles or (role == "features" and self.mapping.features):
            return list(self.mapping.features) if role == "features" else []
        values = "unnest(json_keys(features))" if role == "features" else role
        query = f"SELECT value FROM (SELECT {values} AS value FROM good) WHERE value IS NOT NULL"
        return [value for (value,) in self.duck.sql(f"{query} GROUP BY value ORDER BY count(*) DESC, value").fetchall()]

    @property
    def has_labels_without_task(self) -> bool:
        unnamed = "label IS NOT NULL AND task IS NULL" if "task" in self.roles else "label IS NOT NULL"
        return "label" in self.roles and bool(self._one(f"SELECT count(*) FROM good WHERE {unnamed}"))

    def refuse_times(self, condition: str, reason: str) -> None:
        self.duck.execute(f"UPDATE validated SET reason = {literal(reason)} WHERE reason IS NULL AND {condition}")
        self._count_rows()

    def read(self, size: int, start: int = 0) -> Iterator[list[dict[str, Any]]]:
        """Events come in time order, and all else in the file's. `features` is still JSON."""
        order = "time, row" if "src" in self.roles else "row"
        result = self.duck.execute(f"SELECT * EXCLUDE (row, reason) FROM good ORDER BY {order} OFFSET {start}")
        while rows := result.fetchmany(size):
            yield [dict(zip(self.roles, row, strict=True)) for row in rows]

    def late_labels(self, size: int) -> Iterator[list[dict[str, Any]]]:
        """The labels in a file of events that say when they became known, as a file of labels would give them."""
        if not {"id", "known"} <= set(self.roles):
            return
        task = "task" if "task" in self.roles else "NULL"
        late = f"SELECT id, label, known, {task} FROM good WHERE known IS NOT NULL AND label IS NOT NULL ORDER BY row"
        result = self.duck.execute(late)
        while rows := result.fetchmany(size):
            yield [dict(zip(("event", "label", "known", "task"), row, strict=True)) for row in rows]

    def summary(self) -> dict[str, Any]:
        table = self.mapping.table
        return {
            "file": str(self.path),
            "format": f"{table.kind}, {self.mapping.layout} layout" if self.mapping.layout else table.kind,
            "columns": self.mapping.summary(),
            **({"feature_types": self.feature_types} if self.feature_types else {}),
            "rows": self.count,
            "filtered_out": self._one("SELECT count(*) FROM cells") - self._one("SELECT count(*) FROM validated"),
            "bad_rows": self.bad,
            **{
                f"distinct_{role}": self._one(f'SELECT count(DISTINCT "{role}") FROM good')
                for role in ("src", "dst", "label")
                if role in self.roles
            },
            "first": None if self.first is None else iso(self.first),
            "last": None if self.last is None else iso(self.last),
        }


@contextlib.contextmanager
def open_rows(
    path: Path, options: Options, *, holds: Contents = "events", any_time: bool = False, stored: Stored = nothing_stored
) -> Iterator[Rows]:
    """`any_time` admits times in the future, for a file that is only evaluated or is about to be shifted."""
    settings: dict[str, Any] = {"memory_limit": MEMORY_LIMIT, "autoinstall_known_extensions": False}
    with (
        scratch_folder() as scratch,
        duckdb.connect(f"{scratch}/file.duckdb", config=settings) as duck,
    ):
        try:
            duck.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
            table = with_nested_columns(duck, load_table(duck, path, options, scratch), options.columns_mentioned)
            if holds in CATALOGUES:
                mapping = map_catalogue(table, options, CATALOGUES[holds])
            else:
                mapping = map_labels(table, options) if holds == "labels" else map_events(duck, table, options)
            choose_rows(duck, mapping, options)
            columns = RowValidator(duck, mapping, options, LATEST if any_time else now() + TOLERANCE, stored).run()
            rows = Rows(duck, path, mapping, options, columns)
        except InvalidError as error:
            raise InvalidError(f"{path}: {error}") from None
        except (duckdb.InvalidInputException, duckdb.IOException) as error:
            cause = [
                line
                for line in str(error).split("Possible")[0].splitlines()
                if line.strip() and "Original Line" not in line
            ]
            raise InvalidError(f"{path}: {' '.join(cause[:3]).replace(str(scratch), '')[:300]}") from None
        yield rows
