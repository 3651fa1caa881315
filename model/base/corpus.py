"""The logs that the base model learns from: generated ones, and many different cuts of a few real ones."""

from collections.abc import Sequence

import numpy as np

from model.base.generator import generate
from model.evaluation.negatives import first_meetings
from model.events import DAY, Events
from model.index import KeyIndex

SMALLEST, LARGEST = 500, 120_000  # events in one log
STYLE_SHARES = {"reviews": 0.32, "shop": 0.18, "browsing": 0.2, "messages": 0.18, "forum": 0.12}
REAL_SHARE = 0.35


def draw_logs(real: Sequence[Events], count: int, random: np.random.Generator) -> list[Events]:
    """Small logs are as common as large ones, since a new deployment's log is small."""
    logs: list[Events] = []
    while len(logs) < count:
        size = round(SMALLEST * (LARGEST / SMALLEST) ** random.random() ** 0.6)
        if real and random.random() < REAL_SHARE:
            log = cut_of(real[int(random.integers(len(real)))], size, random)
        else:
            log = generate(str(random.choice(list(STYLE_SHARES), p=list(STYLE_SHARES.values()))), size, random)
        if len(log) >= SMALLEST // 2 and min(len(np.unique(log.dst)), len(np.unique(log.time))) >= 20:
            logs.append(log)
    return logs


def cut_of(log: Events, size: int, random: np.random.Generator) -> Events:
    """A stretch of a real log, which may be thinned, rid of its repeats, turned round, or timed only by the day."""
    log = Events(log.src, log.dst, log.time)
    if random.random() < 0.15:
        log = Events(log.dst, log.src, log.time)
    if random.random() < 0.4:
        log = log[first_meetings(KeyIndex().add(log.ends))]
    kept_share = min(1, size / len(log)) ** random.random()
    if random.random() < 0.5:
        log = log[random.random(len(log)) < kept_share]
    else:
        sources = np.unique(log.src)
        log = log[np.isin(log.src, sources[random.random(len(sources)) < kept_share])]
    start = random.integers(max(len(log) - size, 0) + 1)
    log = log[start : start + size]
    return Events(log.src, log.dst, log.time // DAY * DAY) if random.random() < 0.2 else log
