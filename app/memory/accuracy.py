"""Live accuracy: some arriving events are scored against a false destination just before they are applied."""

import time
from collections import deque
from typing import Any

import numpy as np

from app.memory.builds import Build
from model.events import Events

KEPT = 2000
FEWEST = 20
PAUSE_SECONDS = 0.1


class LiveAccuracy:
    def __init__(self) -> None:
        self.version: str | None = None
        self.scores: deque[list[float]] = deque(maxlen=KEPT)
        self.random, self.sampled = np.random.default_rng(0), 0.0

    async def sample(self, build: Build, events: Events) -> None:
        """Only a batch's first event can be scored from the state just before it, and only if it is not a tie."""
        is_too_soon = time.monotonic() < self.sampled + PAUSE_SECONDS
        if is_too_soon or not len(events) or build.model.no_links or events.time[0] <= build.position.newest:
            return
        if not build.model.kinds.target_mask >> build.model.kinds.codes(events[:1])[0] & 1:  # The test has only those.
            return
        if not len(destinations := build.graph.trained_destinations()):  # The base model was fitted to an empty log.
            return
        self.sampled = time.monotonic()
        if self.version != build.name.version:
            self.version = build.name.version
            self.scores.clear()
        # As in the version's test, the false destination is any node that has been one.
        false = self.random.choice(destinations)
        if false != events.dst[0]:
            keys = np.array([events.src[0], events.dst[0], false])
            await build.fetch(keys, neighbours=True)
            self.scores.append(build.graph.score(keys[None], events.time[:1].copy())[0].tolist())

    def report(self) -> dict[str, Any]:
        auc = None
        if len(self.scores) >= FEWEST:
            true, false = np.array(list(self.scores)).T
            false.sort()
            beaten = (np.searchsorted(false, true, "left") + np.searchsorted(false, true, "right")) / 2
            auc = float(beaten.mean() / len(false))
        return {"model": self.version, "auc": auc, "events": len(self.scores)}
