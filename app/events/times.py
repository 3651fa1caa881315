"""The present, and times and durations as users write them."""

import functools
import re
import time
from typing import Annotated

from pydantic import BeforeValidator, Field

from model.events import SECOND
from model.times import EPOCH, MICROSECOND, parse_time

TOLERANCE = 600 * SECOND  # how far clocks may differ

DURATION = re.compile(r"(\d+\.?\d*) *([smhdw])")
LIKELY_DAYS = 60  # A bare number below this was hardly meant as seconds.
UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


def now() -> int:
    return time.time_ns() // 1000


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
