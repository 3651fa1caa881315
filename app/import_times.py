"""Where files' times fall against the log: how far they are shifted, and which lie too far outside it."""

from collections.abc import Sequence

import numpy as np

from app.errors import InvalidError
from app.events.files.reader import Rows
from app.events.times import TOLERANCE, now
from app.sql.allowed_times import AllowedTimes
from app.sql.head import Head
from app.sql.trial_events import MOST_TRIAL_EVENTS
from model.events import DAY, NOTHING, Array
from model.pace import LONGEST_PAUSE, bulk, longest_pause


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


def _times(files: Sequence[Rows]) -> Array:
    return np.concatenate([NOTHING, *(rows.column("time") for rows in files)])


def has_trial_events(head: Head, files: Sequence[Rows]) -> bool:
    """Whether the log has only a few events, and fewer than these files, and nothing has been trained on it."""
    is_small = 0 < head.events <= min(MOST_TRIAL_EVENTS, sum(rows.count for rows in files) - 1)
    return is_small and not head.last_version


def trial_limits(files: Sequence[Rows], shift: int) -> tuple[int, int]:
    """The time after which an event would be a leap for these files, and that of their newest."""
    times = np.sort(_times(files)) + shift
    return int(times[-1]) + longest_pause(times), int(times[-1])


def refuse_outliers(files: Sequence[Rows], allowed: AllowedTimes | None) -> None:
    """Make rows unusable whose times lie far outside the rest. Without `allowed`, the files are judged alone."""
    if not len(times := _times(files)):
        return
    if allowed and allowed.head.trained_version and allowed.head.events:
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
    """Until a trained version serves, a file may bring any range of time, but no few rows far outside the rest."""
    together = np.sort(np.append(times, stored))
    kept = together[bulk(together, LONGEST_PAUSE)]
    return int(kept[0]), int(kept[-1])
