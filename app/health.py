"""The one account of health, which /status, readiness, the metrics, `cpdg models` and the console all read."""

import asyncio
import time
from collections import deque
from dataclasses import dataclass, field
from typing import Any, Self

from sqlalchemy import Connection

from app.base_keeper import base_status
from app.errors import UnavailableError
from app.events.times import iso
from app.memory.accuracy import LiveAccuracy
from app.memory.lease import UpdaterLease
from app.memory.state import ServingState
from app.sql import jobs, leases, versions
from app.sql.head import Head, read_head
from app.status import BaseStatus, LoopStatus, Status
from app.watching import records
from app.watching.figures import task_watch
from model.errors import CpdgError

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


@dataclass(frozen=True)
class Stored:
    """What the database says of health."""

    head: Head
    jobs: dict[str, int] = field(default_factory=dict)
    job_retries: int = 0
    test_auc: float | None = None
    holder: dict[str, Any] = field(default_factory=dict)  # the summary of the process that holds the updater's lease
    trainer: dict[str, Any] | None = None
    watched: list[records.Stored] = field(default_factory=list)
    base: BaseStatus | None = None

    @classmethod
    def read(cls, connection: Connection, model: str | None) -> Self:
        return cls(
            read_head(connection),
            jobs.count_by_state(connection),
            jobs.count_retries(connection),
            versions.test_auc(connection, model),
            leases.holder_report(connection, leases.UPDATER) or {},
            jobs.trainer_report(connection),
            records.read_all(connection),
            base_status(connection, model),
        )


class Health:
    def __init__(self, state: ServingState, lease: UpdaterLease, accuracy: LiveAccuracy) -> None:
        self.state, self.lease, self.accuracy, self.staleness = state, lease, accuracy, Staleness()
        self._stored = Stored(state.head)
        self._answering: dict[str, Any] = {}

    async def watch(self) -> None:
        """Follow staleness even while nobody asks. A replica that is stuck may be reading from a demoted Redis."""
        model = await self.answering()
        stale, stuck = self.staleness.seconds(self.state.head_read)
        self._answering = {"model": model, "stale_seconds": round(stale, 1)} if model else {}
        if stuck > STUCK_SECONDS:
            await self._read_stored()
            if self.state.redis:
                await self.state.redis.reconnect()

    def summary(self) -> dict[str, Any]:
        """What other processes learn of this one while it holds the lease."""
        return self._answering | {"problem": self.state.problems.first, "accuracy": self.accuracy.report()}

    async def answering(self) -> str | None:
        """The version that a query would be answered by now."""
        applied, _ = await self._applied()
        return self.state.build.name.version if self.state.build and applied is not None else None

    async def require_ready(self) -> None:
        _, unanswerable = await self._applied()
        if reason := self._not_ready(unanswerable):
            raise UnavailableError(reason)

    async def status(self) -> Status:
        (applied, unanswerable), unread = await asyncio.gather(self._applied(), self._read_stored())
        stored, build = self._stored, self.state.build
        head, model = self.state.head if unread else stored.head, build.name.version if build else None
        stale, stuck = self.staleness.seconds(self.state.head_read)
        not_ready = self._not_ready(unanswerable)
        problems = [not_ready, *self._problems(), unread, self._stuck(stuck) if stuck > STUCK_SECONDS else None]
        loops = {each.name: LoopStatus(error=each.error, retries=each.retries) for each in self.state.problems.loops}
        if stored.trainer:
            loops["trainer"] = LoopStatus(error=stored.trainer["error"], retries=stored.trainer["retries"])
            problems.append(stored.trainer["error"])

        live = self.accuracy.report() if self.lease.held else stored.holder.get("accuracy")
        live = live if live and live["model"] == model else {"auc": None, "events": 0}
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
            "base": stored.base,
            "tasks": list(build.model.tasks) if build else [],
            "activated": head.version,
            "ready": not not_ready,
            "problem": next(filter(None, problems), None),
            "loops": loops,
            "trainer": stored.trainer is not None,
            "store": "redis" if self.state.redis else "process",
            "accuracy": {"live_auc": live["auc"], "live_events": live["events"], "test_auc": stored.test_auc},
            "watch": {task: task_watch(build.model, task, stored.watched) for task in build.model.tasks}
            if build
            else {},
            "jobs": stored.jobs,
            "job_retries": stored.job_retries,
        }

    async def _applied(self) -> tuple[int | None, str | None]:
        """The offset that queries see, or else why they cannot be answered."""
        try:
            applied = await self.state.applied_offset()
        except CpdgError as error:
            return None, str(error)
        self.staleness.note(self.state.head.offset, applied)
        return applied, None

    def _problems(self) -> list[str]:
        """This process's own, and then that of the lease's holder."""
        theirs = None if self.lease.held else self._stored.holder.get("problem")
        return [problem for problem in (self.state.problems.first, theirs) if problem]

    def _not_ready(self, unanswerable: str | None) -> str | None:
        """Why the replica is not ready. Queries go on from the last applied event, but only so long counts as ready."""
        if unanswerable:
            causes = [problem for problem in self._problems() if problem not in unanswerable]
            return f"{unanswerable.removesuffix('; try again shortly')}: {causes[0]}" if causes else unanswerable
        _, stuck = self.staleness.seconds(self.state.head_read)
        return self._stuck(stuck) if stuck > self.state.settings.max_stale_seconds else None

    def _stuck(self, seconds: float) -> str:
        causes = [*self._problems(), "no updater is at work: check the other replicas, and restart any that hangs"]
        return f"node memory has stood still for {seconds:.0f} s: {causes[0]}"

    async def _read_stored(self) -> str | None:
        """Returns why the database could not be read, if it could not. The last facts from it then stand."""
        model = self.state.build.name.version if self.state.build else None
        try:
            async with asyncio.timeout(READ_SECONDS):
                self._stored = await self.state.database.read(lambda connection: Stored.read(connection, model))
        except UnavailableError as error:
            return str(error)
        except TimeoutError:
            return f"the database has not answered for {READ_SECONDS:.0f} s: check it, and any proxy before it"
        return None
