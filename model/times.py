"""Reads a time as users write it."""

import re
from datetime import UTC, datetime, timedelta

from model.events import SECOND

MILLISECONDS_FROM = 1e11  # This is 1973 in milliseconds, and the year 5138 in seconds.

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)
EARLIEST, LATEST = ((datetime(year, 1, 1, tzinfo=UTC) - EPOCH) // MICROSECOND for year in (1000, 9000))

NUMBER = re.compile(r"(?!\d{8}$)-?\d+(\.\d*)?([eE][+-]?\d+)?")  # Eight digits are an ISO 8601 date.


def parse_time(value: str | float) -> int:
    """Microseconds, from ISO 8601 (UTC if it has no zone) or from Unix seconds or milliseconds."""
    if isinstance(value, str) and not NUMBER.fullmatch(value):
        try:
            moment = datetime.fromisoformat(value)
        except ValueError:
            raise ValueError(f"{value[:40]!r} is neither ISO 8601 nor Unix seconds or milliseconds") from None
        micros: float = (moment.replace(tzinfo=moment.tzinfo or UTC) - EPOCH) // MICROSECOND
    else:
        number = float(value) if isinstance(value, str) else value
        micros = number * (1000 if abs(number) >= MILLISECONDS_FROM else SECOND)
    if not EARLIEST <= micros <= LATEST:
        raise ValueError(f"{str(value)[:40]} is out of range: numbers are Unix seconds or milliseconds")
    return round(micros)
