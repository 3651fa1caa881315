"""The parts of one API process, put together."""

import asyncio
import contextlib
import gc
from collections.abc import AsyncIterator
from typing import Any

import torch
from sqlalchemy import Connection

from app.errors import UnavailableError
from app.events.times import iso
from app.housekeeping import open_database
from app.memory.active import Active
from app.memory.updater import Updater
from app.serving.ingest import Ingest
from app.serving.queries import Queries
from app.serving.recommend import Recommender
from app.settings import Settings
from app.sql import jobs, versions
from app.sql.head import read_head


class Service:
    def __init__(self, settings: Settings) -> None:
        self.database = open_database(settings)
        self.active = Active(settings, self.database)
        self.updater = Updater(self.active)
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
        updating = asyncio.create_task(self.updater.run())
        try:
            yield
        finally:
            self.updater.stopping = True
            updating.cancel()
            await asyncio.gather(updating, return_exceptions=True)
            if self.active.redis:
                await self.active.redis.aclose()
            self.database.close()

    async def status(self) -> dict[str, Any]:
        applied, problem = None, None
        try:
            applied = await self.active.applied_offset()
        except UnavailableError as error:
            problem = str(error)
        build = self.active.build
        model = build.name.version if build else None

        def read(connection: Connection) -> dict[str, Any]:
            head, accuracy = read_head(connection), self.updater.live_accuracy(connection)
            tested = versions.get(connection, model).metrics.get("link", {}).get("auc") if model else None
            live = accuracy if accuracy and accuracy["model"] == model else {"auc": None, "events": 0}
            return {
                "events": head.events,
                "labels": head.labels,
                "offset": head.offset,
                "applied_offset": applied,
                "lag": None if applied is None else head.offset - applied,
                "in_order": None if build is None else head.late <= build.ordered,
                "ordered_offset": None if build is None else build.ordered,
                "newest_event": None if head.newest is None else iso(head.newest),
                "bipartite": head.bipartite,
                "no_dst": head.no_dst,
                "model": model,
                "ready": applied is not None,
                "problem": problem,
                "store": "redis" if self.active.redis else "process",
                "accuracy": {"live_auc": live["auc"], "live_events": live["events"], "test_auc": tested},
                "jobs": jobs.count_by_state(connection),
            }

        return await self.active.read(read)
