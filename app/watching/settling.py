"""Keeps the stored outcomes up to date, as cases come of age and labels arrive."""

import time
from collections.abc import Iterable, Sequence
from functools import partial

from app.sql.async_database import AsyncDatabase
from app.sql.database import BULK
from app.sql.head import Head
from app.watching import records
from app.watching.outcomes import read_outcomes, settled_until, times_labelled
from app.watching.periods import Period
from model.description import ModelDescription

REST = 20  # After reading outcomes, it rests for this many times as long as that took.
LONGEST_REST_SECONDS = 60


class Settler:
    def __init__(self, database: AsyncDatabase) -> None:
        self.database = database
        self._settled: dict[Period, int] = {}  # the time up to which each one's stored outcomes are up to date
        self._offset = self._erasures = 0  # of the log, as it was last seen
        self._rests_until = 0.0

    def outdate(self, periods: Iterable[Period]) -> None:
        for period in list(periods):
            self._settled.pop(period, None)

    async def settle(self, model: ModelDescription, head: Head, stored: Sequence[records.Stored]) -> None:
        if (began := time.monotonic()) < self._rests_until:
            return
        open_periods = [each for each in stored if _is_open(model, each.period, stored)]
        self._settled = {each.period: self._settled.get(each.period, 0) for each in open_periods}
        await self._follow_labels(model, head)
        for period, _, before in open_periods:
            until = settled_until(model, period, head.newest or 0)
            if until > period.start and until != self._settled.get(period):
                read = partial(read_outcomes, model=model, period=period, until=until)
                if (outcomes := await self.database.read(read, BULK)) != before:
                    await self.database.write(partial(records.set_outcomes, period=period, outcomes=outcomes))
                self._settled[period] = until
        self._rests_until = time.monotonic() + min(REST * (time.monotonic() - began), LONGEST_REST_SECONDS)

    async def _follow_labels(self, model: ModelDescription, head: Head) -> None:
        """A label on an event bears on its own period, and any other on all earlier ones."""
        if self._erasures != head.erasures or not 0 < self._offset <= head.offset:
            self._settled.clear()
        elif times := await self.database.read(partial(times_labelled, start=self._offset, end=head.offset), BULK):
            first, last = times
            self.outdate(
                period
                for period in self._settled
                if period.start <= last and (first < period.end or not model.tasks[period.task].on_events)
            )
        self._offset, self._erasures = head.offset, head.erasures


def _is_open(model: ModelDescription, period: Period, stored: Sequence[records.Stored]) -> bool:
    """Whether its cases are still kept, and answer a question that the model knows."""
    task = model.tasks.get(period.task)
    newest = max((each.period for each in stored if each.period.task == period.task), key=lambda each: each.end)
    return bool(task and task.question == period.question and period.start >= records.oldest_case(newest))
