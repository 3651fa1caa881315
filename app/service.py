"""The parts of one API process, put together."""

import asyncio
import contextlib
import gc
import time
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import torch

from app.base_keeper import BaseKeeper
from app.garbage import collect_rarely
from app.health import Health
from app.housekeeping import open_database
from app.loops import Failures, Loop
from app.memory import upkeep
from app.memory.lease import UpdaterLease
from app.memory.rebuilder import Rebuilder
from app.memory.sharing import refuse_another_store
from app.memory.state import ServingState
from app.memory.updater import Updater
from app.retention import Retention
from app.serving.ingest import Ingest
from app.serving.queries import Queries
from app.serving.recommend import Recommender
from app.serving.similar import SimilarLists
from app.serving.trends import Trend
from app.settings import Settings

THREADS = 24
FIRST_FIT_SECONDS = 120  # A machine's first start spends most of a minute compiling.
SLOWEST_REPLAY = 2000  # events a second, from which a rebuild's time limit follows


class Service:
    def __init__(self, settings: Settings) -> None:
        self.state = ServingState(settings, open_database(settings))
        self.database, self.lease = self.state.database, UpdaterLease(self.state)
        self.updater = Updater(self.state, self.lease)
        self.health = Health(self.state, self.lease, self.updater.accuracy)
        self.ingest = Ingest(self.state, self.updater)
        self.queries = Queries(self.state)
        self.recommender = Recommender(self.state)
        self.busy = Trend(self.state, "src")
        self.similar = SimilarLists(self.state, self.busy, self.recommender.trend)

    def _loops(self) -> list[Loop]:
        """The background work, in the order in which its errors explain most."""
        state, lease, watched, rebuilder = self.state, self.lease, self.state.problems.watch, Rebuilder(self.updater)

        async def hold_lease() -> None:
            await lease.hold(self.health.summary())

        def replay_limit() -> float:
            return 600 + state.head.events / SLOWEST_REPLAY

        return [
            Loop(watched("follow", longest_pause=1), state.refresh, pause=0.2, limit=lambda: 300),
            Loop(
                watched("lease", longest_pause=1), hold_lease, pause=state.settings.lease_seconds / 6, limit=lambda: 30
            ),
            Loop(watched("apply", longest_pause=1), self.updater.run_once, pause=0, limit=lambda: 60),
            Loop(watched("load"), rebuilder.load_coming_version, pause=0.2, limit=lambda: 300),
            Loop(watched("catalogue"), rebuilder.follow_catalogue, pause=0.2, limit=lambda: 300),
            Loop(watched("rebuild"), rebuilder.rebuild_if_needed, pause=0.05, limit=replay_limit),
            Loop(watched("base"), BaseKeeper(state, lease).refit_if_due, pause=0.2, limit=replay_limit),
            Loop(watched("snapshot"), partial(upkeep.renew_snapshot, state, lease), pause=2, limit=replay_limit),
            Loop(watched("scrub"), partial(upkeep.finish_erasures, state), pause=1, limit=replay_limit),
            Loop(watched("trim"), Retention(state, lease).trim_if_due, pause=1, limit=replay_limit),
            Loop(watched("watch"), self.updater.watcher.run_once, pause=1, limit=lambda: 600),
            Loop(Failures("health"), self.health.watch, pause=0.5, limit=lambda: 30),
        ]

    async def _await_first_fit(self) -> None:
        """With an empty log, listen only once the base model answers, so that the very first query gets no 503."""
        state, deadline = self.state, time.monotonic() + FIRST_FIT_SECONDS
        while state.head.wants_base and not (state.head.events or state.build or state.problems.first):
            if time.monotonic() > deadline:
                return
            await asyncio.sleep(0.02)

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        _tune_process()
        await refuse_another_store(self.state.settings, self.database.blocking)
        loops = self._loops()
        tasks = [asyncio.create_task(loop.run()) for loop in loops]
        try:
            await self._await_first_fit()
            yield
        finally:
            for loop, task in zip(loops, tasks, strict=True):
                loop.stopping = True
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            await self.lease.release()
            if self.state.redis:
                await self.state.redis.raw.aclose()
            self.database.blocking.close()


def _tune_process() -> None:
    torch.set_num_threads(1)  # A query is too small to share out.
    gc.collect()
    gc.freeze()  # Otherwise each full collection walks all that torch has imported, for a tenth of a second.
    collect_rarely()
    # Each call to a database that has gone silent holds a thread for seconds, and the probes need some too.
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(THREADS))
