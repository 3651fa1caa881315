"""How long a log can plausibly be silent, and which few events lie further than that from all the rest."""

from dataclasses import replace

import numpy as np

from model.events import DAY, NO_EVENT, Array, Dataset

STRAY_SHARE = 0.02  # of the events, at each end of the log
FEWEST = 50  # With fewer events than this, a log has no pace to judge by.
SHORTEST_LEAP, LONGEST_PAUSE = 7 * DAY, 366 * DAY


def _edge(times: Array) -> int:
    return int(STRAY_SHARE * len(times))


def longest_pause(times: Array) -> int:
    """The longest gap that is ordinary among these sorted times. It lies between a week and a year."""
    if len(times) < FEWEST:
        return LONGEST_PAUSE
    core = times[_edge(times) : len(times) - _edge(times)]
    return int(np.clip(max((core[-1] - core[0]) // 4, 2 * np.diff(core).max()), SHORTEST_LEAP, LONGEST_PAUSE))


def bulk(times: Array, pause_before: int = 0) -> slice:
    """All of these sorted times but the strays: the few at either end that a leap parts from the rest.

    `pause_before` allows a longer gap at the start.
    """
    edge, gaps, pause = _edge(times), np.diff(times), longest_pause(times)
    early = np.flatnonzero(gaps[:edge] > max(pause, pause_before)) + 1
    late = np.flatnonzero(gaps[len(gaps) - edge :] > pause) + len(times) - edge
    return slice(int(early.max(initial=0)), int(late.min(initial=len(times))))


def without_strays(data: Dataset) -> Dataset:
    """The bulk of a log that is in time order, so that no outlying time can move a split or a clock."""
    kept = bulk(data.events.time)
    if kept.stop - kept.start == len(data.events):
        return data
    event = data.labels.event
    labels = replace(data.labels, event=np.where(event == NO_EVENT, NO_EVENT, event - kept.start))
    return Dataset(data.events[kept], labels[(event == NO_EVENT) | (event >= kept.start) & (event < kept.stop)])
