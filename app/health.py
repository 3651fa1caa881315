"""The one account of health, which /status, readiness, the metrics, `cpdg models` and the console all read."""

import asyncio
import time
from collections import deque
from typing import Any

from sqlalchemy import Connection

from app.errors import UnavailableError
from app.events.times import iso
from app.loops import Failures, Loop
from app.memory.updater import Updater
from app.sql import jobs, leases, versions
from app.sql.head import read_head
from model.errors import CpdgError

WATCH_SECONDS = 0.5
READ_SECONDS = 2.0
STUCK_SECONDS = 5.0  # with no progress, before that is a problem even though no loop has failed


class Staleness:
    """Follows how long the log's entries have waited to be applied."""

    def __init__(self) -> None:
        self._waiting: deque[tuple[int, float]] = deque()  # the log's end, and when it was first seen there
        self._applied, self._moved = -1, time.monotonic()

    def note(self, offset: int, applied: int) -> None:
        now = time.monotonic()
        while self._waiting and self._waiting[-1][0] > offset:  # The database was wound back.
            self._waiting.pop()
        if applied != self._applied or not self._waiting:
            self._applied, self._moved = applied, now
        while self._waiting and self._waiting[0][0] <= applied:
            self._waiting.popleft()
        if offset > (self._waiting[-1][0] if self._waiting else applied):
            self._waiting.append((offset, now))

    def seconds(self, log_read: float) -> tuple[float, float]:
        """How old memory is, and how long it has stood still. Nothing is known of the log after `log_read`."""
        now = time.monotonic()
        if not self._waiting:
            return now - log_read, now - log_read
        return now - min(self._waiting[0][1], log_read), now - min(self._moved, log_read)


class Health:
    def __init__(self, updater: Updater) -> None:
        self.updater, self.active, self.staleness = updater, updater.active, Staleness()
        self.loop = Loop(Failures("health"), self._watch, WATCH_SECONDS, lambda: 30)
        self._stored: dict[str, Any] = {"jobs": {}, "job_retries": 0, "test_auc": None, "holder": {}, "trainer": None}

    async def _watch(self) -> None:
        """Staleness must be followed even while nobody asks. A replica may be reading from a demoted Redis."""
        model = await self.answering()
        stale, stuck = self.staleness.seconds(self.active.head_read)
        self.updater.health = {"model": model, "stale_seconds": round(stale, 1)} if model else {}
        if stuck > STUCK_SECONDS:
            await self._read_stored()
            if self.active.redis:
                await self.active.redis.reconnect()

    async def _applied(self) -> tuple[int | None, str | None]:
        """The offset that queries see, or why they cannot be answered."""
        try:
            applied = await self.active.applied_offset()
        except CpdgError as error:
            return None, str(error)
        self.staleness.note(self.active.head.offset, applied)
        return applied, None

    async def answering(self) -> str | None:
        """The version that a query would be answered by now."""
        applied, _ = await self._applied()
        return self.active.build.name.version if self.active.build and applied is not None else None

    def _problems(self) -> list[str]:
        theirs = None if self.updater.lease else self._stored["holder"].get("problem")
        return [problem for problem in (self.updater.problem, theirs) if problem]

    def _not_ready(self, unanswerable: str | None) -> str | None:
        """Queries go on from the last applied event, but past a bound the replica no longer calls itself ready."""
        _, stuck = self.staleness.seconds(self.active.head_read)
        if unanswerable:
            causes = [problem for problem in self._problems() if problem not in unanswerable]
            return ": ".join([unanswerable.removesuffix("; try again shortly"), causes[0]]) if causes else unanswerable
        return self._stuck(stuck) if stuck > self.active.settings.max_stale_seconds else None

    def _stuck(self, seconds: float) -> str:
        cause = next(
            iter(self._problems()), "no updater is at work: check the other replicas, and restart any that hangs"
        )
        return f"node memory has stood still for {seconds:.0f} s: {cause}"

    async def require_ready(self) -> None:
        if reason := self._not_ready((await self._applied())[1]):
            raise UnavailableError(reason)

    async def _read_stored(self) -> str | None:
        """Returns why the database could not be read. The last facts from it then stand."""

        def read(connection: Connection) -> dict[str, Any]:
            return {
                "head": read_head(connection),
                "jobs": jobs.count_by_state(connection),
                "job_retries": jobs.count_retries(connection),
                "test_auc": versions.test_auc(connection, model),
                "holder": leases.holder_report(connection, leases.UPDATER) or {},
                "trainer": jobs.trainer_report(connection),
            }

        model = self.active.build.name.version if self.active.build else None
        try:
            async with asyncio.timeout(READ_SECONDS):
                self._stored = await self.active.read(read)
        except UnavailableError as error:
            return str(error)
        except TimeoutError:
            return f"the database has not answered for {READ_SECONDS:.0f} s: check it, and any proxy before it"
        return None

    async def status(self) -> dict[str, Any]:
        (applied, unanswerable), unread = await asyncio.gather(self._applied(), self._read_stored())
        stored, build = self._stored, self.active.build
        head, model = self.active.head if unread else stored["head"], build.name.version if build else None
        stale, stuck = self.staleness.seconds(self.active.head_read)
        not_ready, trainer = self._not_ready(unanswerable), stored["trainer"]
        problems = [not_ready, *self._problems(), unread, self._stuck(stuck) if stuck > STUCK_SECONDS else None]
        problems.append(trainer and trainer.get("error"))

        live = self.updater.accuracy.report() if self.updater.lease else stored["holder"].get("accuracy")
        live = live if live and live["model"] == model else {"auc": None, "events": 0}
        loops = {each.name: {"error": each.error, "retries": each.retries} for each in self.updater.failures}
        return {
            "events": head.events,
            "labels": head.labels,
            "offset": head.offset,
            "applied_offset": applied,
            "lag": None if applied is None else max(head.offset - applied, 0),
            "stale_seconds": None if applied is None else round(stale, 1),
            "in_order": None if build is None else head.late <= build.ordered,
            "ordered_offset": None if build is None else build.ordered,
            "newest_event": None if head.newest is None else iso(head.newest),
            "bipartite": head.bipartite,
            "no_dst": head.no_dst,
            "model": model,
            "activated": head.version,
            "ready": not not_ready,
            "problem": next(filter(None, problems), None),
            "loops": loops | ({"trainer": trainer} if trainer else {}),
            "trainer": trainer is not None,
            "store": "redis" if self.active.redis else "process",
            "accuracy": {"live_auc": live["auc"], "live_events": live["events"], "test_auc": stored["test_auc"]},
            "jobs": stored["jobs"],
            "job_retries": stored["job_retries"],
        }
