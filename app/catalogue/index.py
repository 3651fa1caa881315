"""Nodes' attributes as columns of hashes and numbers, from which a filter's matches are found."""

import operator
from collections import OrderedDict, defaultdict
from collections.abc import Sequence
from collections.abc import Set as AbstractSet
from typing import NamedTuple

import numpy as np
from pydantic_core import to_json
from xxhash import xxh3_64_intdigest

from app.catalogue.conditions import Condition, Tests, Where, magnitude
from app.errors import InvalidError
from app.events.values import loosely
from app.sql.catalogue import Entry
from model.attributes import Scalar, Value, as_text
from model.events import Array
from model.index import KeyIndex
from model.weighted import is_among

MISSING = 0
KEPT_FILTERS = 128
FEW_ROWS = 100  # The matches of recent filters are mended after a change to so few, and otherwise found anew.
AS_DIGITS = {"true": "1", "True": "1", "TRUE": "1", "false": "0", "False": "0", "FALSE": "0"}  # Exports have all these.
RANGES = {"lt": operator.lt, "lte": operator.le, "gt": operator.gt, "gte": operator.ge}


def _hashed(value: Value | None) -> int:
    if value is None or value == []:
        return MISSING
    text = "\0".join(map(as_text, value)) if isinstance(value, list) else as_text(value)
    return xxh3_64_intdigest(AS_DIGITS.get(text, text).encode()) >> 1 | 1


def _padded(column: Array, size: int, blank: float = 0) -> Array:
    return np.pad(column, (0, size - len(column)), constant_values=blank)


class Column:
    """One attribute, by row."""

    def __init__(self, size: int) -> None:
        self.hashes, self.holders = np.zeros(size, np.int64), 0
        self.magnitudes: Array | None = None  # NaN where a value has none
        self.elements: dict[int, set[int]] = {}  # the hashes in each row that holds a list
        self.rows_with: dict[int, set[int]] = defaultdict(set)  # the other way round

    def grow(self, size: int) -> None:
        self.hashes = _padded(self.hashes, size)
        self.magnitudes = None if self.magnitudes is None else _padded(self.magnitudes, size, np.nan)

    def set(self, rows: Array, values: Sequence[Value | None]) -> None:
        self.holders -= int(np.count_nonzero(self.hashes[rows]))
        self.hashes[rows] = list(map(_hashed, values))
        self.holders += int(np.count_nonzero(self.hashes[rows]))
        magnitudes = np.array(
            [None if each is None or isinstance(each, list) else magnitude(each) for each in values], float
        )
        if self.magnitudes is None and not np.isnan(magnitudes).all():
            self.magnitudes = np.full(len(self.hashes), np.nan)
        if self.magnitudes is not None:
            self.magnitudes[rows] = magnitudes
        for row, value in zip(rows.tolist(), values, strict=True):
            if row in self.elements or isinstance(value, list):
                self._set_elements(row, value if isinstance(value, list) else [])

    def _set_elements(self, row: int, values: list[Scalar]) -> None:
        for element in self.elements.pop(row, ()):
            self.rows_with[element].remove(row)
            if not self.rows_with[element]:
                del self.rows_with[element]
        if values:
            self.elements[row] = {*map(_hashed, values)}
            for element in self.elements[row]:
                self.rows_with[element].add(row)

    def values_at(self, row: int) -> AbstractSet[int]:
        """The hash of its value, or those of its list's elements."""
        return self.elements.get(row) or {int(self.hashes[row])} - {MISSING}

    def has_any(self, wanted: AbstractSet[int], rows: Array | slice) -> Array:
        found: Array = (
            is_among(self.hashes[rows], np.array(list(wanted), np.int64))
            if len(wanted) != 1
            else self.hashes[rows] == min(wanted)
        )
        if not isinstance(rows, slice):
            found |= np.array([not wanted.isdisjoint(self.elements.get(row, ())) for row in rows.tolist()], bool)
            return found
        for element in wanted & self.rows_with.keys():
            found[np.fromiter(self.rows_with[element], np.int64)] = True
        return found

    def passes(self, condition: Condition, rows: Array | slice) -> Array:
        tests: Tests = condition if isinstance(condition, dict) else {"in": condition}
        passed = (
            self.has_any({*map(_hashed, tests["in"])}, rows) if "in" in tests else np.ones(len(self.hashes[rows]), bool)
        )
        if "not" in tests:
            passed &= ~self.has_any({*map(_hashed, tests["not"])}, rows)
        for name in RANGES.keys() & tests.keys():
            passed &= self.magnitudes is not None and RANGES[name](self.magnitudes[rows], tests[name])  # type: ignore[literal-required]
        return passed


class Matches(NamedTuple):
    where: Where
    mask: Array


class AttributeIndex:
    def __init__(self) -> None:
        self.rows, self.columns = KeyIndex(), dict[str, Column]()
        self.keys, self.hidden, self.hidden_count = np.zeros(1, np.int64), np.zeros(1, bool), 0
        self.is_side = {side: np.zeros(1, bool) for side in ("user", "item")}
        self._recent: OrderedDict[bytes, Matches] = OrderedDict()

    def update(self, entries: Sequence[Entry]) -> None:
        """Each node may come only once."""
        keys = np.array([entry.node for entry in entries], np.int64)
        rows = self.rows.add(keys)
        if len(rows) > FEW_ROWS or self.rows.size > len(self.keys):
            self._recent.clear()
        if self.rows.size > len(self.keys):
            self._grow(max(self.rows.size, len(self.keys) * 5 // 4))
        self.hidden_count += sum(entry.hidden for entry in entries) - int(self.hidden[rows].sum())
        self.keys[rows], self.hidden[rows] = keys, [entry.hidden for entry in entries]
        for side, column in self.is_side.items():
            column[rows] = [entry.side == side for entry in entries]
        attributes = [entry.attributes or {} for entry in entries]
        given = set[str]().union(*attributes)
        for name in given - self.columns.keys():
            self.columns[name] = Column(len(self.keys))
        for name, values in self.columns.items():
            if name in given or values.hashes[rows].any():
                values.set(rows, [each.get(name) for each in attributes])
        for matches in self._recent.values():
            matches.mask[rows] = self._passing(matches.where, rows)

    def _grow(self, size: int) -> None:
        self.keys, self.hidden = _padded(self.keys, size), _padded(self.hidden, size)
        self.is_side = {side: _padded(column, size) for side, column in self.is_side.items()}
        for column in self.columns.values():
            column.grow(size)

    def column(self, name: str, option: str) -> Column:
        """Raises InvalidError if no node has the attribute."""
        if name in self.columns and self.columns[name].holders:
            return self.columns[name]
        known = sorted(each for each, column in self.columns.items() if column.holders)
        meant = [each for each in known if loosely(each) == loosely(name)]
        hint = (
            f"; did you mean {meant[0]!r}?"
            if meant
            else f", but only {', '.join(known[:40])}"
            if known
            else ", or any other"
        )
        raise InvalidError(f"{option}: no node has the attribute {name[:100]!r}{hint}")

    def _passing(self, where: Where, rows: Array | slice) -> Array:
        passed = ~self.hidden[rows]
        for name, condition in where.items():
            passed &= self.columns[name].passes(condition, rows)
        return passed

    def matches(self, where: Where) -> Array:
        """A mask of the rows that pass the filter and are not hidden. Row 0 stands for each node with no attributes.

        A filter costs one pass over its columns when it is new, and none while it stays in use.
        """
        for name, condition in where.items():
            has_no_range = self.column(name, "where").magnitudes is None
            if has_no_range and isinstance(condition, dict) and not RANGES.keys().isdisjoint(condition):
                raise InvalidError(f"where: no node's {name!r} is a number or a date in ISO 8601, so it has no range")
        key = to_json(where)
        if key not in self._recent:
            self._recent[key] = Matches(where, self._passing(where, slice(None)))
        self._recent.move_to_end(key)
        if len(self._recent) > KEPT_FILTERS:
            self._recent.popitem(last=False)
        return self._recent[key].mask

    def may_be_users(self, keys: Array) -> Array:
        """Which of these nodes are described, and not as items."""
        rows = self.rows.find(keys)
        return np.logical_and(rows > 0, ~self.is_side["item"][rows])

    def sample(self, mask: Array, but_side: str, most: int) -> Array:
        """The lowest keys among these rows, which every process agrees on, less those of one side."""
        described = slice(1, self.rows.size)
        keys = self.keys[described][mask[described] & ~self.is_side[but_side][described]]
        return np.sort(np.partition(keys, most)[:most] if len(keys) > most else keys)
