"""How long a log can plausibly be silent, and which few events lie further than that from all the rest."""

import itertools
from dataclasses import replace

import numpy as np

from model.events import DAY, NO_EVENT, Array, Dataset

STRAY_SHARE = 0.02  # of the events, at each end of the log
FEWEST = 50  # With fewer events than this, a log has no pace to judge by.
PAUSE_SHARE = 0.05  # of the log's span
SHORTEST_LEAP, LONGEST_PAUSE, ERA = 7 * DAY, 366 * DAY, 3660 * DAY


def _edge(times: Array) -> int:
    return int(STRAY_SHARE * len(times))


def pause_for(span: float, longest_gap: float = 0) -> int:
    """The longest pause that is ordinary in a log of this span. It lies between a week and a year."""
    return int(np.clip(max(span * PAUSE_SHARE, 2 * longest_gap), SHORTEST_LEAP, LONGEST_PAUSE))


def _core(times: Array) -> Array:
    return times[_edge(times) : len(times) - _edge(times)]


def longest_pause(times: Array) -> int:
    """The longest pause that is ordinary in a log with these sorted times."""
    if len(times) < FEWEST:
        return LONGEST_PAUSE
    core = _core(times[_main_era(times)])
    return pause_for(np.ptp(core), np.diff(core).max(initial=0))


def _main_era(times: Array) -> slice:
    """The longest run of times with no gap of an era. Placeholders such as 1970 can be many, and are still strays."""
    cuts = [0, *(np.flatnonzero(np.diff(times) > ERA) + 1).tolist(), len(times)]
    return slice(*max(itertools.pairwise(cuts), key=lambda run: (run[1] - run[0], run)))


def bulk(times: Array, pause_before: int = 0) -> slice:
    """All of these sorted times but the strays: the few at either end that a leap parts from the rest.

    Logs often begin slowly, so a longer gap is ordinary at the start. `pause_before` allows a longer one still.
    """
    if len(times) < FEWEST:
        return slice(0, len(times))
    era = _main_era(times)
    pause, times = longest_pause(times), times[era]
    edge, gaps = _edge(times), np.diff(times)
    slow_start = min(np.ptp(_core(times)) // 4, LONGEST_PAUSE)
    early = np.flatnonzero(gaps[:edge] > max(pause, slow_start, pause_before)) + 1
    late = np.flatnonzero(gaps[len(gaps) - edge :] > pause) + len(times) - edge
    return slice(era.start + int(early.max(initial=0)), era.start + int(late.min(initial=len(times))))


def without_strays(data: Dataset) -> Dataset:
    """The bulk of a log that is in time order, so that no outlying time can move a split or a clock."""
    kept = bulk(data.events.time)
    if kept.stop - kept.start == len(data.events):
        return data
    event = data.labels.event
    on_a_node, on_a_kept_event = event == NO_EVENT, (event >= kept.start) & (event < kept.stop)
    labels = replace(data.labels, event=np.where(on_a_node, NO_EVENT, event - kept.start))
    return replace(data, events=data.events[kept], labels=labels[on_a_node | on_a_kept_event])
