"""Decides when memory that took events out of order is rebuilt in time order."""

import time

from app.sql.head import Head

QUIET_SECONDS = 1.0  # A backfill is taken to be over after this long with no more of it,
LONGEST_BACKFILL_SECONDS = 60.0  # but one that goes on is not waited for beyond this.
# A rebuild replays about 100,000 events a second. A pause of one second for this many events in the log keeps rebuilds
# to a fifth of the time while backfills keep coming, and to a hundredth for events that are only minutes late.
EVENTS_A_SECOND_AFTER_BACKFILL, EVENTS_A_SECOND_OF_REST = 25_000, 1000


class ReorderTimer:
    def __init__(self) -> None:
        self._rebuilt = float("-inf")
        self._noticed: float | None = None
        self._backfilled, self._grew = 0, 0.0

    def is_due(self, head: Head, ordered: int) -> bool:
        """`ordered` is the offset up to which the serving build is in time order."""
        now = time.monotonic()
        if head.late <= ordered:
            self._noticed = None
            return False
        self._noticed = self._noticed or now
        if head.backfilled <= ordered:
            return now > self._noticed + max(QUIET_SECONDS, head.events / EVENTS_A_SECOND_OF_REST)
        if head.backfilled != self._backfilled:
            self._backfilled, self._grew = head.backfilled, now
        settled = now > min(self._grew + QUIET_SECONDS, self._noticed + LONGEST_BACKFILL_SECONDS)
        return settled and now > self._rebuilt + head.events / EVENTS_A_SECOND_AFTER_BACKFILL

    def note_rebuilt(self) -> None:
        self._rebuilt, self._noticed = time.monotonic(), None
