"""Turns the chosen rows' text into values, and gives each row that cannot be used its reason."""

from typing import Any, NamedTuple

from duckdb import DuckDBPyConnection

from app import limits
from app.errors import InvalidError
from app.events.files.attribute_cells import AttributeCells
from app.events.files.dates import read_times, require_unit
from app.events.files.mapping import Mapping
from app.events.files.names import implies_seconds
from app.events.files.numbers import present, read_numbers
from app.events.files.options import Options
from app.events.files.raw_table import identifier, listed, literal, tabulate
from app.events.values import PLACEHOLDERS, SUSPECT, Role, Stored, readings, required
from model.config import TASK_NAME
from model.events import TAGS
from model.numbers import MOSTLY
from model.times import EARLIEST

PERHAPS = 0.5  # With at least this share of numbers, a column is not plainly text.
UNNAMED = "its label says when it became known, which needs the event to have an id"
SECOND_ROW = "its node is that of an earlier row with other attributes (see --node)"
CONFLICT = "its id is that of an earlier row with other content (give --id more columns)"


class Validated(NamedTuple):
    """What the view `good` holds."""

    roles: list[str]  # the names of its columns
    feature_types: dict[str, str]


class RowValidator:
    """Builds one SQL query over the chosen rows.

    For each role, a method returns the SQL for its value, and notes the conditions that make a row unusable.
    """

    def __init__(
        self, duck: DuckDBPyConnection, mapping: Mapping, options: Options, latest: int, stored: Stored
    ) -> None:
        self.duck, self.mapping, self.options, self.latest = duck, mapping, options, latest
        self.reasons: list[str] = []
        self.stored, self.joins = stored, ""
        self.feature_types: dict[str, str] = {}

    def _refuse(self, when: str, why: str) -> None:
        self.reasons.append(f"WHEN {when} THEN {literal(why)}")

    def _time(self, role: str, name: str, cells: list[str]) -> str:
        text, micros = f"nullif(concat_ws(' ', {', '.join(map(present, cells))}), '')", f"{role}s.micros"
        read_times(self.duck, "chosen", text, f"{role}s", self.options)
        if (
            role == "time"
            and "src" in self.mapping.roles
            and not self.options.time_format
            and self.mapping.layout in ("", "SNAP")
        ):
            header = self.mapping.table.names[self.mapping.roles[role][0]]
            require_unit(self.duck, name, named_as_seconds=implies_seconds(header))
        self.joins += f" JOIN {role}s USING (row)"
        if role == "time" and not self.mapping.is_catalogue:
            self._refuse(f"{text} IS NULL", f"{name} is empty")
        unread = f"{text} IS NOT NULL AND coalesce({micros} < {EARLIEST}, true)"
        self._refuse(unread, f"{name} is not a time (see --time-format)")
        self._refuse(f"{micros} > {self.latest}", f"{name} is in the future")
        return micros

    def _text(self, role: str, name: str, cells: list[str]) -> str:
        ours, of_events = self.mapping.layout == "CPDG", "src" in self.mapping.roles
        parts = [f"CASE WHEN lower({cell}) NOT IN {listed(PLACEHOLDERS)} THEN {cell} END" for cell in cells]
        value = " || '|' || ".join(parts) if len(cells) > 1 else cells[0]
        if ours and self.mapping.table.delimiter:  # undo the export's guard against formulas
            value = f"regexp_replace({value}, '^''([=+@-])', '\\1')"
        value = self._as_read(role, name, value)
        may_be_empty = role in TAGS or (role == "label" and of_events) or (role == "id" and ours)
        if not may_be_empty:
            self._refuse(f"({value}) IS NULL", f"{name} is empty")
        nested = (f"({cell}[1] IN ('{{', '[') AND json_valid({cell}))" for cell in cells)
        self._refuse(" OR ".join(nested), f"{name} is a JSON object or list")
        self._refuse(
            f"length({value}) > {limits.ID_LENGTH} OR contains({value}, chr(0))", f"{name} is too long or not text"
        )
        return value

    def _as_read(self, role: Role, name: str, written: str) -> str:
        """Ids and classes are read by the same functions as over HTTP."""

        def read(texts: list[str]) -> list[Any]:
            found = readings(role, texts, self.stored)
            for reading in found.values():
                if isinstance(reading, ValueError):
                    raise InvalidError(f"in {name}, {reading}")
            return [{"text": text, "reading": reading} for text, reading in found.items()]

        table, suspects = f"{role}_readings", f"regexp_matches({written}, {literal(SUSPECT)})"
        tabulate(self.duck, table, f"SELECT {written} FROM chosen WHERE {suspects}", {"reading": "VARCHAR"}, read)
        if not self.duck.table(table).shape[0]:
            return written
        self.joins += f" LEFT JOIN {table} ON {table}.text = {written}"
        return f"CASE WHEN {table}.text IS NULL THEN {written} ELSE {table}.reading END"

    def _task(self, role: str, name: str, cells: list[str]) -> str:
        self._refuse(f"NOT regexp_full_match({cells[0]}, {literal(TASK_NAME)})", f"{name} is not a task's name")
        if given := self.options.task:
            self._refuse(f"{cells[0]} != {literal(given)}", f"{name} is not the task that --task names")
        return cells[0]

    def _features_json(self, role: str, name: str, cells: list[str]) -> str:
        self._refuse(f"NOT json_valid({cells[0]})", f"{name} is not JSON")
        return cells[0]

    def _features(self) -> str:
        mapping, pairs = self.mapping, []
        if (count := len(mapping.features)) > limits.FEATURES:
            raise InvalidError(f"it has {count} features, and the most is {limits.FEATURES}: choose with --features")
        for name, column in mapping.features.items():
            cell = f"c{column}"
            if number := self._as_number(name, cell):
                unread = f"{present(cell)} IS NOT NULL AND {number} IS NULL"
                self._refuse(unread, f"{name} is not a number (see --categories)")
            self.feature_types[name] = "number" if number else "text"
            pairs.append(f"{literal(name)}, {number or f'left({cell}, {limits.TEXT_LENGTH})'}")
        return f"json_object({', '.join(pairs)})::VARCHAR"

    def _one_kind(self, written: str) -> str:
        if "kind" in self.mapping.roles:
            raise InvalidError("--of-kind is for a file with no column of kinds")
        if len(written) > limits.ID_LENGTH:
            raise InvalidError(f"--of-kind: a kind has at most {limits.ID_LENGTH} characters")
        return required("--of-kind", written, readings("kind", [written], self.stored).get(written, written))

    def _flag(self, role: str, name: str, cells: list[str]) -> str:
        flag = f"try_cast(regexp_replace({cells[0]}, '\\.0$', '') AS BOOLEAN)"
        self._refuse(f"{cells[0]} IS NOT NULL AND {flag} IS NULL", f"{name} is not true or false")
        return flag

    def _side(self, role: str, name: str, cells: list[str]) -> str:
        self._refuse(f"{cells[0]} NOT IN ('user', 'item')", f"{name} is not user or item")
        return cells[0]

    def _as_number(self, name: str, cell: str) -> str | None:
        """None for a feature that is text."""
        if name in self.mapping.categories:
            return None
        numbers = read_numbers(self.duck, cell, self.mapping.table.delimiter, self.options)
        if name in self.mapping.numbers or (numbers.share >= MOSTLY and not numbers.are_codes):
            return numbers.value(name, self.options)
        if numbers.share >= PERHAPS and not numbers.are_codes:
            raise InvalidError(
                f"{numbers.share:.0%} of {name} are numbers, but {numbers.other!r} is not: "
                f"say what it holds with --numbers {name} or --categories {name}"
            )
        return None

    def run(self) -> Validated:
        """Make the table `validated` and the view `good` of its usable rows."""
        mapping, values = self.mapping, {}
        readers = {"time": self._time, "known": self._time, "task": self._task, "features_json": self._features_json}
        readers |= {"attributes_json": self._features_json, "hidden": self._flag, "side": self._side}
        for role, columns in mapping.roles.items():
            read = readers.get(role, self._text)
            name, cells = ", ".join(map(mapping.name, columns)), [f"c{column}" for column in columns]
            try:
                values[role.removesuffix("_json")] = read(role, name, cells)
            except InvalidError as error:
                raise InvalidError(f"{error}{mapping.guesses([role])}") from None
        if self.options.task and "label" in values:
            values["task"] = literal(self.options.task)
        if "src" in values and self.options.of_kind is not None:
            values["kind"] = literal(self._one_kind(self.options.of_kind))
        if "src" in values and "known" in values:
            self._refuse(f"{values['known']} IS NOT NULL AND ({values.get('id', 'NULL')}) IS NULL", UNNAMED)
        if mapping.features and mapping.is_catalogue:
            cells_read = AttributeCells(self.duck, mapping, self.feature_types, self._refuse, self._as_number)
            values["attributes"] = cells_read.sql()
        elif mapping.features:
            values["features"] = self._features()
        self.duck.execute(f"""
            CREATE TABLE validated AS
            SELECT row, {", ".join(f"{value} AS {identifier(role)}" for role, value in values.items())},
                coalesce(flaw, CASE {" ".join(self.reasons)} END) AS reason
            FROM chosen {self.joins}
        """)
        if mapping.is_catalogue and mapping.layout != "CPDG":
            self._refuse_conflicts(values, "node, time" if "time" in values else "node", SECOND_ROW)
        if "id" in values:
            self._refuse_conflicts(values, "id", CONFLICT)
        self.duck.execute("CREATE VIEW good AS FROM validated WHERE reason IS NULL")
        return Validated(list(values), self.feature_types)

    def _refuse_conflicts(self, values: dict[str, str], key: str, reason: str) -> None:
        """Refuse a row that has the key of an earlier one, but other values."""
        content, is_named = f"hash({', '.join(map(identifier, values))})", f"{key.partition(',')[0]} IS NOT NULL"
        self.duck.execute(f"""
            UPDATE validated SET reason = {literal(reason)} WHERE row IN (
                SELECT row FROM validated WHERE reason IS NULL AND {is_named}
                QUALIFY {content} != first({content}) OVER (PARTITION BY {key} ORDER BY row))
        """)
