"""Reads a pandas or Polars frame as events, labels or nodes."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import timedelta
from typing import Any, Literal, cast

import narwhals as nw

from cpdg_client.values import plain

type Row = Mapping[str, Any]
type Rows = nw.typing.IntoDataFrame | Iterable[Row] | Row

EVENT_KEYS = ("src", "dst", "time", "id", "kind", "label", "task", "field", "features")
LABEL_KEYS = ("label", "task", "node", "event", "time", "known")
NODE_KEYS = ("node", "hidden", "time", "side")
USERS, ITEMS = {"user", "userid", "customer", "customerid"}, {"item", "itemid", "product", "productid"}
OTHER_NAMES = {
    "src": USERS | {"source", "sender"},
    "dst": ITEMS | {"destination", "receiver"},
    "time": {"timestamp", "ts", "datetime", "date"},
    "node": USERS | ITEMS,
}
ROWS_AT_ONCE = 10_000


def _bare(name: object) -> str:
    return re.sub(r"[\W_]", "", str(name).lower())


class Frame:
    """A frame, with the column that holds each key of a row."""

    def __init__(self, frame: nw.DataFrame[Any], keys: Sequence[str], named: Mapping[str, str | None]) -> None:
        self.frame, self.columns = frame, {key: name for key, name in named.items() if name is not None}
        self.check(self.columns.values())
        for key in (key for key in keys if key not in self.columns):
            free = [name for name in frame.columns if name not in self.columns.values()]
            found = [name for name in free if _bare(name) == key]
            found = found or [name for name in free if _bare(name) in OTHER_NAMES.get(key, ())]
            if len(found) > 1:
                raise ValueError(f"{key} could be any of the columns {found}: name one with {key}=")
            if found:
                self.columns[key] = found[0]

    def __len__(self) -> int:
        return len(self.frame)

    def check(self, names: Iterable[str]) -> None:
        if missing := [name for name in names if name not in self.frame.columns]:
            raise ValueError(f"the frame has no column {missing[0]!r}, but only {self.frame.columns}")

    def others(self, features: Sequence[str] = ()) -> list[str]:
        """The columns that hold no key, and are not among these."""
        return [name for name in self.frame.columns if name not in (*self.columns.values(), *features)]

    def require(self, key: str) -> None:
        if key not in self.columns:
            raise ValueError(f"none of the columns {self.frame.columns} is plainly the {key}: name one with {key}=")
        if len(empty := self.frame[self.columns[key]].is_null().arg_true()):
            raise ValueError(
                f"the column {self.columns[key]!r} is empty in {len(empty):,} rows, such as row {empty[0]}"
            )

    def side_of(self, key: str) -> Literal["user", "item"] | None:
        """The side that the name of this key's column tells."""
        name = _bare(self.columns.get(key))
        return "user" if name in USERS else "item" if name in ITEMS else None

    def shared_id(self) -> Any:
        """An id that stands both as a source and as a destination, or None."""
        src, dst = (self.frame[self.columns[end]].drop_nulls().unique().to_list() for end in ("src", "dst"))
        return min(
            {str(each).removesuffix(".0") for each in src} & {str(each).removesuffix(".0") for each in dst},
            default=None,
        )

    def values(self, name: str, start: int) -> list[Any]:
        """Some of a column. Durations become seconds, and bytes become text."""
        values = self.frame.get_column(name)[start : start + ROWS_AT_ONCE].to_list()
        if self.frame.schema[name] in (nw.Duration, nw.Binary, nw.Object):
            return [plain(each) if isinstance(each, bytes | timedelta) else each for each in values]
        return values

    def rows(self, group: str = "", grouped: Sequence[str] = ()) -> Iterator[dict[str, Any]]:
        """The `grouped` columns go together under the key `group`."""
        self.check(grouped)
        keys, names = list(self.columns), list(map(str, grouped))
        for start in range(0, len(self), ROWS_AT_ONCE):
            own = zip(*(self.values(name, start) for name in self.columns.values()), strict=True)
            others = zip(*(self.values(name, start) for name in grouped), strict=True)
            for values in own:
                row = dict(zip(keys, values, strict=True))
                yield row | {group: dict(zip(names, next(others), strict=True))} if grouped else row


def as_frame(rows: Rows, keys: Sequence[str], named: Mapping[str, str | None]) -> Frame | None:
    """None if the rows are no frame. They must then have the API's own keys."""
    frame = nw.from_native(rows, pass_through=True)
    frame = frame.collect() if isinstance(frame, nw.LazyFrame) else frame
    if isinstance(frame, nw.DataFrame):
        index = nw.maybe_get_index(frame)  # pandas may keep a column, such as the time, as the index.
        if (
            index is not None
            and (any(index.names) or index.dtype.kind == "M")
            and not {*index.names} & {*frame.columns}
        ):
            frame = nw.from_native(cast(Any, rows).reset_index(), eager_only=True)
        return Frame(frame, keys, named)
    if given := [key for key, name in named.items() if name is not None]:
        raise TypeError(f"{given[0]}= names a frame's column, and these rows are no frame")
    return None


def as_rows(rows: Any) -> Iterable[Row]:
    return [rows] if isinstance(rows, Mapping) else rows
