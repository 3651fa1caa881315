"""Turns the chosen rows' text into values, and gives each row that cannot be used its reason."""

from duckdb import DuckDBPyConnection

from app import limits
from app.errors import InvalidError
from app.events.files.dates import read_times
from app.events.files.mapping import Mapping
from app.events.files.numbers import as_number, present
from app.events.files.options import Options
from app.events.files.sheet import identifier, literal
from app.events.times import EARLIEST

NO_ID = "('null', 'nan', 'n/a', '#n/a', '\\n')"
CONFLICT = "its id is that of an earlier row with other content (give --id more columns)"


class Judge:
    """Each method gives the SQL for one role's value, and notes what would make a row unusable."""

    def __init__(self, duck: DuckDBPyConnection, mapping: Mapping, options: Options, latest: int) -> None:
        self.duck, self.mapping, self.options, self.latest = duck, mapping, options, latest
        self.reasons: list[str] = []
        self.joins = ""

    def _refuse(self, when: str, why: str) -> None:
        self.reasons.append(f"WHEN {when} THEN {literal(why)}")

    def _time(self, role: str, name: str, cells: list[str]) -> str:
        text, micros = f"nullif(concat_ws(' ', {', '.join(map(present, cells))}), '')", f"{role}s.micros"
        read_times(self.duck, "chosen", text, f"{role}s", self.options)
        self.joins += f" JOIN {role}s USING (row)"
        if role == "time":
            self._refuse(f"{text} IS NULL", f"{name} is empty")
        unread = f"{text} IS NOT NULL AND coalesce({micros} < {EARLIEST}, true)"
        self._refuse(unread, f"{name} is not a time (see --time-format)")
        self._refuse(f"{micros} > {self.latest}", f"{name} is in the future")
        return micros

    def _text(self, role: str, name: str, cells: list[str]) -> str:
        ours, of_events = self.mapping.layout == "CPDG", "src" in self.mapping.roles
        value = " || '|' || ".join(f"CASE WHEN lower({cell}) NOT IN {NO_ID} THEN {cell} END" for cell in cells)
        if ours and self.mapping.sheet.delimiter:  # undo the export's guard against formulas
            value = f"regexp_replace({value}, '^''([=+@-])', '\\1')"
        if role == "label":
            flag, whole = f"lower({value}) IN ('true', 'false')", f"regexp_replace({value}, '^(-?\\d+)[.,]0+$', '\\1')"
            value = f"CASE WHEN {flag} THEN lower({value}) WHEN {value} != 'NA' THEN {whole} END"
        if not {"field": True, "label": of_events, "id": ours}.get(role):
            self._refuse(f"({value}) IS NULL", f"{name} is empty")
        self._refuse(
            f"length({value}) > {limits.ID_LENGTH} OR contains({value}, chr(0))", f"{name} is too long or not text"
        )
        return value

    def _packed(self, role: str, name: str, cells: list[str]) -> str:
        self._refuse(f"NOT json_valid({cells[0]})", f"{name} is not JSON")
        return cells[0]

    def _features(self) -> str:
        mapping, pairs = self.mapping, []
        if (count := len(mapping.features)) > limits.FEATURES:
            raise InvalidError(f"it has {count} features, and the most is {limits.FEATURES}: choose with --features")
        for name, column in mapping.features.items():
            cell, number = f"c{column}", None
            if name not in mapping.categories:
                number = as_number(self.duck, cell, name, mapping.sheet.delimiter, self.options)
            if number:
                unread = f"{present(cell)} IS NOT NULL AND {number} IS NULL"
                self._refuse(unread, f"{name} is not a number (see --categories)")
            pairs.append(f"{literal(name)}, {number or f'left({cell}, {limits.TEXT_LENGTH})'}")
        return f"json_object({', '.join(pairs)})::VARCHAR"

    def run(self) -> list[str]:
        """Make the table `judged` and the view `good` of its usable rows. Returns their roles."""
        mapping, values = self.mapping, {}
        for role, columns in mapping.roles.items():
            read = {"time": self._time, "known": self._time, "packed": self._packed}.get(role, self._text)
            name, cells = ", ".join(map(mapping.name, columns)), [f"c{column}" for column in columns]
            values[role.replace("packed", "features")] = read(role, name, cells)
        if mapping.features:
            values["features"] = self._features()
        self.duck.execute(f"""
            CREATE TABLE judged AS
            SELECT row, {", ".join(f"{value} AS {identifier(role)}" for role, value in values.items())},
                coalesce(flaw, CASE {" ".join(self.reasons)} END) AS reason
            FROM chosen {self.joins}
        """)
        if "id" in values:
            content = f"hash({', '.join(map(identifier, values))})"
            self.duck.execute(f"""
                UPDATE judged SET reason = {literal(CONFLICT)} WHERE row IN (
                    SELECT row FROM judged WHERE reason IS NULL AND id IS NOT NULL
                    QUALIFY {content} != first({content}) OVER (PARTITION BY id ORDER BY row))
            """)
        self.duck.execute("CREATE VIEW good AS FROM judged WHERE reason IS NULL")
        return list(values)
