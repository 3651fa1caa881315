"""Makes up logs for the base model to learn from. Each has its own size, pace and mix of reasons for a meeting.

This module decides who acts and when. `choices.py` then decides whom they meet.
"""

import numpy as np

from model.base.choices import REASONS, Behaviour, Population, choose_partners
from model.events import DAY, SECOND, Array, Events

START = 1_500_000_000 * SECOND

# How much each reason tends to weigh in each style of log. One log's own shares are drawn around these.
STYLES: dict[str, dict[str, float]] = {
    "reviews": {"group": 6, "peer": 2, "successor": 1, "popular": 3, "trend": 1},
    "shop": {"group": 4, "peer": 1, "successor": 1.5, "popular": 2, "trend": 1, "habit": 2, "routine": 1},
    "browsing": {"group": 2, "peer": 1, "successor": 2, "popular": 1, "trend": 1, "habit": 2, "again": 4, "routine": 1},
    "messages": {"group": 1, "friend": 1, "popular": 1, "trend": 1, "habit": 3, "again": 2, "routine": 1, "reply": 3},
    "forum": {"group": 1, "friend": 1, "peer": 1, "popular": 1, "trend": 5, "habit": 1, "again": 1, "reply": 1},
}
ONE_SIDED = ("messages", "forum")
TICKS = (SECOND, 60 * SECOND, 3600 * SECOND, DAY)


def generate(style: str, count: int, random: np.random.Generator) -> Events:
    """A log of about `count` events in one of the STYLES."""

    def between(low: float, high: float) -> float:
        return float(np.exp(random.uniform(np.log(low), np.log(high))))

    is_sparse, is_one_sided = style == "reviews", style in ONE_SIDED
    sources = max(10, round(count / (between(3, 20) if is_sparse else between(4, min(300, count / 10)))))
    items = sources if is_one_sided else max(10, round(count / between(3, 30 if is_sparse else min(500, count / 10))))
    users = _population(sources, random)
    catalogue = users if is_one_sided else _population(items, random)

    span, session = between(3, 1500) * DAY, between(1.05, 12 if style == "shop" else 4)
    actors, shares, is_first = _sessions(users, count, session, random)
    times, order = _times(shares, is_first, span, style, random)

    weights = np.array(
        [STYLES[style].get(reason, 0) + 0.03 * (reason != "reply" or is_one_sided) for reason in REASONS]
    )
    behaviour = Behaviour(
        reasons=np.cumsum(random.dirichlet(0.7 * weights + 1e-9)),
        is_one_sided=is_one_sided,
        never_repeats=is_sparse or random.random() < 0.08,
        group_size=int(min(between(4, 150), items / 2)),
        loyalty=random.uniform(0.3, 0.95),
        trend_reach=between(20, max(40, count / 20)),
    )
    moments = (times[order] - times.min()) / max(np.ptp(times), 1)
    src, dst = choose_partners(actors[order], moments, catalogue, behaviour, sources, int(random.integers(2**31)))
    keys = random.integers(1, 2**62, sources + items)
    found = dst >= 0
    return Events(keys[src[found]], keys[dst[found] + (0 if is_one_sided else sources)], times[order][found])


def _population(size: int, random: np.random.Generator) -> Population:
    """Some nodes are there from the start, and the rest arrive along the way. Interest in each fades."""
    late = random.random(size) < random.uniform(0.1, 1)
    arrival = late * random.random(size) ** random.uniform(0.4, 1.3)
    lifetime = np.exp(random.normal(random.uniform(-3, 1.5), 1, size))
    return Population(np.cumsum(random.lognormal(0, random.uniform(0.5, 1.7), size)), arrival, lifetime)


def _sessions(users: Population, count: int, mean_size: float, random: np.random.Generator) -> tuple[Array, ...]:
    """For each event, its source, when its session begins as a share of the span, and whether it begins it."""
    sizes = random.geometric(1 / mean_size, max(2, round(count / mean_size)))
    actors = np.searchsorted(users.cumulative_weight, random.random(len(sizes)) * users.cumulative_weight[-1])
    arrival, lifetime = users.arrival[actors], users.lifetime[actors]
    # This is an exponential wait after the source's arrival, cut off at the log's end.
    waits = -lifetime * np.log1p(random.random(len(sizes)) * np.expm1(-(1 - arrival) / lifetime))
    is_first = np.zeros(sizes.sum(), bool)
    is_first[np.cumsum(sizes) - sizes] = True
    return actors.repeat(sizes), (arrival + waits).repeat(sizes), is_first


def _times(shares: Array, is_first: Array, span: float, style: str, random: np.random.Generator) -> tuple[Array, Array]:
    """Each event's time, with a daily rhythm and perhaps a coarse clock, and the order of the events."""
    days, hours = np.divmod(shares * span / DAY, 1)
    begins = (days + hours + random.uniform(0, 0.9) * np.sin(2 * np.pi * hours) / (2 * np.pi)) * DAY
    is_at_once = random.random() < (0.6 if style == "shop" else 0.15)
    gaps = random.lognormal(np.log(random.uniform(5, 300) * SECOND), 1.5, len(shares)) * ~is_first * (not is_at_once)
    elapsed = np.cumsum(gaps)
    exact = begins + elapsed - np.maximum.accumulate(elapsed * is_first)
    tick = int(random.choice(TICKS, p=(0.3, 0.05, 0.05, 0.6) if style == "reviews" else (0.6, 0.2, 0.1, 0.1)))
    tick = tick if span > 50 * tick else SECOND
    times = START + (exact // tick * tick).astype(np.int64)
    return times, np.argsort(exact, kind="stable")
