"""The ways of drawing false links. Nodes are given and returned as any integers that name them."""

import numpy as np

from model.events import Array
from model.index import KeyIndex
from model.weighted import is_among

DYGLIB_BATCH = 200


def other_destinations(pool: Array, true: Array, count: int, random: np.random.Generator) -> Array:
    """For each true destination, draw `count` others from the sorted `pool`, uniformly: [len(true), count]."""
    drawn = random.integers(len(pool) - 1, size=(len(true), count))
    return pool[drawn + (drawn >= np.searchsorted(pool, true)[:, None])]


def distinct_others(pool: Array, true: Array, count: int, random: np.random.Generator) -> Array:
    """Draw other destinations without replacement, so that a large count gives each of them once."""
    count = min(count, len(pool) - 1)
    drawn = np.stack([random.choice(len(pool) - 1, count, replace=False, shuffle=False) for _ in true])
    return pool[drawn + (drawn >= np.searchsorted(pool, true)[:, None])]


def first_meetings(ends: Array) -> Array:
    """The position of each distinct pair's first event, in order."""
    numbers = KeyIndex().add(pair_codes(ends))  # They rise by one with each new pair.
    return np.flatnonzero(np.diff(np.maximum.accumulate(numbers), prepend=0))


def pair_codes(ends: Array) -> Array:
    """One number for each pair of nodes."""
    return ends[:, 0] << 32 | ends[:, 1]


def own_past_partners(ends: Array, times: Array, targets: Array, random: np.random.Generator) -> tuple[Array, Array]:
    """For each target, another destination that its source met earlier; and which targets have one."""
    (theirs,) = np.nonzero(is_among(ends[:, 0], ends[targets, 0]))
    first = theirs[first_meetings(ends[theirs])]
    first = first[np.argsort(ends[first, 0], kind="stable")]
    by_source_then_position = ends[first, 0] << 32 | first
    sources, true = ends[targets, 0] << 32, ends[targets, 1]
    start = np.searchsorted(by_source_then_position, sources)
    met = np.searchsorted(by_source_then_position, sources | np.searchsorted(times, times[targets])) - start

    def partners(drawn: Array) -> Array:
        return ends[first[(start + drawn % met.clip(1)).clip(max=len(first) - 1)], 1]

    drawn = random.integers(met.clip(1))
    drawn += np.where(partners(drawn) == true, random.integers(1, met.clip(2)), 0)  # Step past the true one.
    return partners(drawn), (met > 0) & (partners(drawn) != true)


def past_pairs(ends: Array, times: Array, targets: Array, random: np.random.Generator) -> Array:
    """DyGLib's historical negatives, [targets, 2]: for each batch, pairs that met before it but not during it."""
    first, codes, drawn = first_meetings(ends), pair_codes(ends), []
    for start in range(0, len(targets), DYGLIB_BATCH):
        batch = targets[start : start + DYGLIB_BATCH]
        during = slice(np.searchsorted(times, times[batch[0]]), np.searchsorted(times, times[batch[-1]], "right"))
        earlier = first[: np.searchsorted(first, during.start)]
        earlier = earlier[~np.isin(codes[earlier], codes[during])]
        earlier = earlier if len(earlier) else first
        drawn.append(ends[random.choice(earlier, len(batch), replace=len(earlier) < len(batch))])
    return np.concatenate(drawn)
