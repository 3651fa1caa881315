"""Turns a catalogue's cells into each row's attributes, as SQL for a JSON object."""

from collections.abc import Callable
from dataclasses import dataclass

from duckdb import DuckDBPyConnection

from app import limits
from app.events.files.mapping import Mapping
from app.events.files.numbers import present
from app.events.files.raw_table import listed, literal
from app.events.values import PLACEHOLDERS

MOSTLY_LISTS = 0.5


@dataclass
class AttributeCells:
    duck: DuckDBPyConnection
    mapping: Mapping
    types: dict[str, str]  # It notes each attribute's here.
    refuse: Callable[[str, str], None]  # takes a condition that makes a row unusable, and the reason
    as_number: Callable[[str, str], str | None]  # gives the SQL for a column's numbers, or None if it is text

    def sql(self) -> str:
        """An empty cell is null, which takes the attribute away from a node that has it."""
        pairs = [
            f"{literal(name)}, {self._attribute(name, f'c{column}')}" for name, column in self.mapping.features.items()
        ]
        attributes = f"json_object({', '.join(pairs)})::VARCHAR"
        cells = " + ".join(f"coalesce(strlen(c{column}), 0)" for column in self.mapping.features.values())
        self.refuse(f"{cells} > {limits.ATTRIBUTE_BYTES}", f"its attributes have over {limits.ATTRIBUTE_BYTES:,} bytes")
        return attributes

    def _attribute(self, name: str, cell: str) -> str:
        """A column is read as a whole: as flags, lists, numbers or text."""
        mapping, value = self.mapping, f"CASE WHEN lower({cell}) NOT IN {listed(PLACEHOLDERS)} THEN {cell} END"
        too_long = f"length({cell}) > {limits.ATTRIBUTE_LENGTH} OR contains({cell}, chr(0))"
        self.refuse(too_long, f"{name} has over {limits.ATTRIBUTE_LENGTH:,} characters, or is not text")
        is_list = f"({cell}[1] = '[' AND json_valid({cell}))"
        ((are_flags, are_lists, has_zeros),) = self.duck.sql(f"""
            SELECT bool_and(lower(value) IN ('true', 'false')), avg({is_list}::INT) >= {MOSTLY_LISTS},
                bool_or(regexp_full_match(value, '0\\d+'))
            FROM (SELECT *, {value} AS value FROM cells) WHERE value IS NOT NULL
        """).fetchall()
        if name in mapping.texts:
            self.types[name] = "text"
        elif are_flags:
            self.types[name] = "flag"
            return f"({value})::BOOLEAN"
        elif are_lists:
            self.types[name], most = "list", limits.ATTRIBUTE_ELEMENTS
            as_json = f"CASE WHEN {is_list} THEN {cell}::JSON ELSE to_json({value}) END"
            self.refuse(f"json_array_length({as_json}) > {most}", f"{name} lists over {most} values")
            return as_json
        elif (not has_zeros or name in mapping.numbers) and (number := self.as_number(name, cell)):
            self.types[name] = "number"
            self.refuse(
                f"{present(cell)} IS NOT NULL AND {number} IS NULL", f"{name} is not a number (see --categories)"
            )
            return number
        else:
            self.types[name] = "text"
            return f"regexp_replace({value}, '^(-?\\d+)\\.0$', '\\1')" if name in mapping.categories else value
        return value
