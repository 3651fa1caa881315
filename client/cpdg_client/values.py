"""Writes the values of Python, NumPy, pandas and Polars as the API takes them."""

from datetime import date, datetime, timedelta
from typing import Any

import msgspec

type Id = str | int
type Time = datetime | date | str | float  # A time with no zone is in UTC, and a number counts seconds from 1970.
type Duration = timedelta | str | float  # such as "7d", or a number of seconds


def plain(value: Any) -> Any:
    """A value that JSON has a form for. msgspec asks this of each whose type it does not know."""
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, bytes):
        return value.decode()
    if isinstance(value, timedelta):
        return value.total_seconds()
    if getattr(value, "dtype", None) is not None and getattr(value.dtype, "kind", "") == "M":
        return value.astype("datetime64[us]").tolist()  # At nanoseconds NumPy would give a bare number.
    if hasattr(value, "tolist"):
        return value.tolist()
    if hasattr(value, "to_list"):
        return value.to_list()
    raise TypeError(f"a value of type {type(value).__name__} cannot be sent: {value!r}")


to_json = msgspec.json.Encoder(enc_hook=plain, decimal_format="number").encode


def given(values: dict[str, Any]) -> dict[str, Any]:
    """A request's parameters, less those that are None. A timedelta among them becomes seconds, with its unit."""
    return {
        name: f"{value.total_seconds():f}s" if isinstance(value, timedelta) else value
        for name, value in values.items()
        if value is not None
    }


def as_query(values: dict[str, Any]) -> dict[str, Any]:
    """The same for a URL. An id that a frame has turned into 7.0 is 7 there, as it is in JSON."""
    read = msgspec.json.decode(to_json(given(values)))
    return {name: int(each) if isinstance(each, float) and each.is_integer() else each for name, each in read.items()}
