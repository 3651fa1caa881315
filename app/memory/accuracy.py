"""Live accuracy: some arriving events are scored against a false destination just before they are applied."""

import time
from collections import deque
from typing import Any

import numpy as np

from app.memory.builds import Build
from model.events import Events
from model.state.replay import look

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
        if (
            not len(events)
            or build.predictor.no_links
            or events.time[0] <= build.position.newest
            or time.monotonic() < self.sampled + PAUSE_SECONDS
        ):
            return
        self.sampled, predictor = time.monotonic(), build.predictor
        if self.version != build.name.version:
            self.version = build.name.version
            self.scores.clear()
        # As in the version's test, the false destination is any node that has been one.
        false = self.random.choice(predictor.destinations.numpy())
        if false != events.dst[0]:
            keys = np.array([events.src[0], events.dst[0], false])
            await build.fetch(keys, predictor.memory.neighbours)
            view = look(predictor, build.table, build.table.index.find(keys)[None], events.time[:1].copy())
            self.scores.append(predictor.link(view)[0].tolist())

    def report(self) -> dict[str, Any]:
        scores, auc = np.array(list(self.scores)), None
        if len(scores) >= FEWEST:
            false = np.sort(scores[:, 1])
            beaten = np.searchsorted(false, scores[:, 0], "left") + np.searchsorted(false, scores[:, 0], "right")
            auc = float(beaten.mean() / 2 / len(false))
        return {"model": self.version, "auc": auc, "events": len(scores)}
