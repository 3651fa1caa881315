"""Where files' times fall against the log: how far they are shifted, and which lie too far outside it."""

from collections.abc import Sequence

import numpy as np

from app.errors import InvalidError
from app.events.files.reader import Rows
from app.events.times import TOLERANCE, iso, now
from app.sql.allowed_times import AllowedTimes
from model.events import DAY, NOTHING, Array
from model.pace import LONGEST_PAUSE, bulk


def choose_shift(files: Sequence[Rows], earlier: int, *, shift_to_now: bool) -> int:
    """All of a log's old files must move by one amount, or their times would no longer match."""
    newest = max((rows.last for rows in files if rows.last is not None), default=None)
    if not earlier:
        with_events = any("src" in rows.roles for rows in files)
        return now() - newest if shift_to_now and newest is not None and with_events else 0
    fits, moved = newest is None or newest + earlier <= now() + TOLERANCE, f"{earlier / DAY:,.1f} days"
    if shift_to_now and not fits:
        raise InvalidError(
            f"earlier imports were shifted by {moved}, which would put this file in the future: "
            "undo them, and import all the files in one command"
        )
    if not shift_to_now and fits and newest is not None and earlier > DAY:
        raise InvalidError(f"earlier imports were shifted by {moved}, and this file is as old: add --shift-to-now")
    return earlier * shift_to_now


def refuse_outliers(files: Sequence[Rows], allowed: AllowedTimes | None) -> None:
    """Make rows unusable whose times lie far outside the rest. Without `allowed`, the files are judged alone."""
    times = np.concatenate([NOTHING, *(rows.column("time") for rows in files)])
    if not len(times):
        return
    if allowed and allowed.head.version and allowed.head.events:
        earliest, latest = allowed.bounds(times)
    else:
        earliest, latest = _bulk_with(times, allowed.sample if allowed and allowed.head.events else NOTHING)
    for rows in files:
        if rows.count and rows.first is not None and rows.first < earliest:
            reason = "is over a year before the rest of the log (see --allow-gap)"
            rows.refuse_times(f"time < {earliest}", f"{rows.mapping.name(rows.mapping.roles['time'][0])} {reason}")
        if rows.count and rows.last is not None and rows.last > latest:
            reason = (
                "leaps so far past the rest of the log that it would age every node (see --allow-gap, --shift-to-now)"
            )
            rows.refuse_times(f"time > {latest}", f"{rows.mapping.name(rows.mapping.roles['time'][0])} {reason}")


def _bulk_with(times: Array, stored: Array) -> tuple[int, int]:
    """Until a version serves, a file may bring any range of time, as long as it leaves no few events far outside."""
    together = np.sort(np.append(times, stored))
    kept = together[bulk(together, LONGEST_PAUSE)]
    if len(stored) and stored[-1] > kept[-1] and stored[0] > kept[-1]:
        raise InvalidError(
            f"these events end at {iso(int(kept[-1]))}, long before the few that the log has, which would age every "
            "node. Add --shift-to-now, or remove those first (`cpdg events`, `cpdg delete-event`), or add --allow-gap"
        )
    return int(kept[0]), int(kept[-1])
