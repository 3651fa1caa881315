"""The parts of one API process, put together."""

import asyncio
import contextlib
import gc
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor

import torch

from app.health import Health
from app.housekeeping import open_database
from app.memory.active import Active
from app.memory.sharing import refuse_another_store
from app.memory.updater import Updater
from app.serving.ingest import Ingest
from app.serving.queries import Queries
from app.serving.recommend import Recommender
from app.settings import Settings

THREADS = 24


class Service:
    def __init__(self, settings: Settings) -> None:
        self.database = open_database(settings)
        self.active = Active(settings, self.database)
        self.updater = Updater(self.active)
        self.health = Health(self.updater)
        self.ingest, self.queries, self.recommender = (
            Ingest(self.updater),
            Queries(self.active),
            Recommender(self.active),
        )

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        torch.set_num_threads(1)  # a query is too small to share out
        gc.collect()
        gc.freeze()  # or each full collection walks all that torch has imported, for a tenth of a second
        gc.set_threshold(50_000, 20, 100)  # a batch makes thousands of objects, and none of them in cycles
        # Each call to a database that has gone silent holds a thread for seconds, and the probes need some too.
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(THREADS))
        await refuse_another_store(self.active.settings, self.database)
        loops = [*self.updater.loops, self.health.loop]
        tasks = [asyncio.create_task(loop.run()) for loop in loops]
        try:
            yield
        finally:
            for loop, task in zip(loops, tasks, strict=True):
                loop.stopping = True
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            await self.updater.resign()
            if self.active.redis:
                await self.active.redis.raw.aclose()
            self.database.close()
