"""Times and durations as users write them."""

import functools
import re
import time
from datetime import UTC, datetime, timedelta
from typing import Annotated

from pydantic import BeforeValidator, Field

from model.events import SECOND

TOLERANCE = 600 * SECOND  # how far clocks may differ
MILLISECONDS_FROM = 1e11  # 1973 in milliseconds, and the year 5138 in seconds

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)
EARLIEST, LATEST = ((datetime(year, 1, 1, tzinfo=UTC) - EPOCH) // MICROSECOND for year in (1000, 9000))

NUMBER = re.compile(r"(?!\d{8}$)-?\d+(\.\d*)?([eE][+-]?\d+)?")  # eight digits are an ISO 8601 date
DURATION = re.compile(r"(\d+\.?\d*) *([smhdw])")
UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


def now() -> int:
    return time.time_ns() // 1000


def parse_time(value: str | float) -> int:
    """Microseconds, from ISO 8601 (UTC if it has no zone) or Unix seconds or milliseconds."""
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


def parse_past_time(value: str | float) -> int:
    micros = parse_time(value)
    if micros > now() + TOLERANCE:
        raise ValueError(f"{iso(micros)} is more than ten minutes ahead of the clock")
    return micros


def is_live(newest: int, arrival: int) -> bool:
    """Whether a log's present is the wall clock's: its newest event arrived at about its own time."""
    return arrival - newest <= TOLERANCE


@functools.lru_cache(16)
def iso(micros: int) -> str:
    return (EPOCH + micros * MICROSECOND).isoformat().replace("+00:00", "Z")


def seconds(value: object) -> object:
    """Reads 90s, 15m, 12h, 7d and 2w, and leaves the rest to be read as a number of seconds."""
    match = DURATION.fullmatch(value) if isinstance(value, str) else None
    return float(match[1]) * UNITS[match[2]] if match else value


Duration = Annotated[float, BeforeValidator(seconds), Field(ge=0, allow_inf_nan=False)]
