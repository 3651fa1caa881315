"""The range of times that can join the log without a leap."""

from functools import cached_property

import numpy as np
from sqlalchemy import Connection, select

from app.errors import InvalidError
from app.events.times import iso
from app.sql.head import Head
from app.sql.nodes import rows_among
from app.sql.tables import events
from model.events import DAY, Array
from model.pace import LONGEST_PAUSE, SHORTEST_LEAP, bulk, longest_pause
from model.times import EARLIEST, LATEST

SAMPLE = 1000
IF_MEANT = "If that is meant, use ?allow_gap=true (cpdg import --allow-gap)"


class AllowedTimes:
    """It reads the log only when a time lies over a week from the newest event."""

    def __init__(self, connection: Connection, head: Head) -> None:
        self.connection, self.head = connection, head

    @cached_property
    def sample(self) -> Array:
        """Sorted times from all along the log, with its first and its newest."""
        offsets = range(1, self.head.offset + 1, self.head.offset // SAMPLE + 1)
        times = [row.time for row in rows_among(self.connection, select(events.c.time), events.c.offset, offsets)]
        first = self.connection.scalar(select(events.c.time).order_by(events.c.time).limit(1))
        ends = {first, self.head.newest} - {None, *times}
        return np.sort(np.array([*times, *ends], np.int64))

    @cached_property
    def start(self) -> int:
        return int(self.sample[bulk(self.sample, LONGEST_PAUSE).start])

    @cached_property
    def pause(self) -> int:
        """A live log's answers already follow the clock, so an event after an outage ages no node."""
        return LONGEST_PAUSE if self.head.live else longest_pause(self.sample)

    def bounds(self, times: Array) -> tuple[int, int]:
        """The earliest and the latest time that the log reaches, by way of these times, with no leap."""
        earliest, latest, newest = EARLIEST, LATEST, self.head.newest
        if newest is None or not len(times):
            return earliest, latest
        if times.max() > newest + SHORTEST_LEAP:
            latest = _furthest(newest, times, self.pause)
        if times.min() < newest - LONGEST_PAUSE:
            # Going back in time is going forward among the negated times.
            earliest = -_furthest(-self.start, -times, LONGEST_PAUSE)
        return earliest, latest

    def too_far(self, time: int) -> InvalidError:
        newest = self.head.newest or 0
        if time < newest:
            return InvalidError(
                f"time: {iso(time)} is over a year before the log's first event ({iso(self.start)}). "
                f"A number counts seconds or milliseconds from 1970. {IF_MEANT}"
            )
        return InvalidError(
            f"time: {iso(time)} is {(time - newest) // DAY:,} days past the newest event ({iso(newest)}), far longer "
            f"than this log pauses, and would age every node. {IF_MEANT}; to move an old log up to the present, "
            "load it with cpdg import --shift-to-now"
        )


def _furthest(start: int, times: Array, pause: int) -> int:
    """The latest of these times that can be reached from `start` with no gap longer than `pause`."""
    steps = np.sort(np.append(times[times > start], start))
    leaps = np.flatnonzero(np.diff(steps) > pause)
    return int(steps[leaps[0] if len(leaps) else -1])
