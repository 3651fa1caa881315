"""Stores the watched cases and periods, and removes the old ones."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, delete, insert, select, update

from app.sql.head import lock_head
from app.sql.inserting import insert_rows
from app.sql.tables import watched_cases, watched_periods
from app.watching.periods import PERIODS_KEPT, RECENT_PERIODS, Outcomes, Period, Tally

CASE_PERIODS = 2 * RECENT_PERIODS + 1  # A task's wait takes half of these. Labels may still come in the rest.


class Case(NamedTuple):
    """A row of `watched_cases`."""

    task: str
    version: str
    time: int
    node: int
    event: int | None
    risk: float
    alert: bool
    weight: float


class Stored(NamedTuple):
    period: Period
    tally: Tally
    outcomes: Outcomes


def _is(period: Period) -> list[ColumnElement[bool]]:
    return [watched_periods.c[name] == getattr(period, name) for name in ("task", "version", "start")]


def add(connection: Connection, tallies: Mapping[Period, Tally], cases: Sequence[Case], erasures: int) -> None:
    """Cases from before the newest erasure are dropped, as they may be of an erased node."""
    if lock_head(connection).erasures == erasures:
        insert_rows(connection, watched_cases, cases)
    for period, tally in tallies.items():
        if earlier := connection.scalar(select(watched_periods.c.tally).where(*_is(period))):
            connection.execute(
                update(watched_periods).where(*_is(period)).values(tally=asdict(Tally(**earlier) + tally))
            )
        else:
            connection.execute(insert(watched_periods).values(**period._asdict(), tally=asdict(tally), outcomes={}))
            _prune(connection, period)


def _prune(connection: Connection, newest: Period) -> None:
    oldest, periods, cases = newest.end - PERIODS_KEPT * (newest.end - newest.start), watched_periods.c, watched_cases.c
    connection.execute(delete(watched_periods).where(periods.task == newest.task, periods.start < oldest))
    connection.execute(delete(watched_cases).where(cases.task == newest.task, cases.time < oldest_case(newest)))


def oldest_case(newest: Period) -> int:
    """The time from which a task's cases are kept, given its newest period."""
    return newest.end - CASE_PERIODS * (newest.end - newest.start)


def set_outcomes(connection: Connection, period: Period, outcomes: Outcomes) -> None:
    connection.execute(update(watched_periods).where(*_is(period)).values(outcomes=outcomes._asdict()))


def read_all(connection: Connection) -> list[Stored]:
    """Oldest first."""
    rows = connection.execute(select(watched_periods).order_by(watched_periods.c.start))
    return [
        Stored(Period(*(getattr(row, name) for name in Period._fields)), Tally(**row.tally), Outcomes(**row.outcomes))
        for row in rows
    ]
