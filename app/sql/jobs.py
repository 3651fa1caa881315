"""The queue of training jobs."""

from typing import Any, Literal

from sqlalchemy import Connection, Row, func, insert, select, update

from app.errors import ConflictError, NotFoundError, OverloadedError
from app.events.times import now
from app.sql import leases
from app.sql.head import lock_head, next_number
from app.sql.leases import Lease
from app.sql.tables import jobs

State = Literal["queued", "running", "succeeded", "failed", "cancelled"]
OPEN = ("queued", "running")
MOST_QUEUED = 20
MOST_ATTEMPTS = 3
MOST_RETRIES = 40  # after passing faults, which covers at least five minutes of them

Job = Row[Any]

BY_STATE = select(jobs.c.state, func.count()).group_by(jobs.c.state)
RETRIES = select(func.sum(jobs.c.retries))
UNFINISHED = select(jobs.c.id).where(jobs.c.state.in_(OPEN)).order_by(jobs.c.id)


def enqueue(connection: Connection, request: dict[str, Any]) -> Job:
    """The same request joins a job that has yet to start, or one that is training on the log as it is now."""
    head = lock_head(connection)
    pending = connection.execute(select(jobs).where(jobs.c.state.in_(OPEN))).all()
    for job in pending:
        if job.request == request and (job.offset, job.erasures) in ((None, None), (head.offset, head.erasures)):
            return job
    if len(pending) >= MOST_QUEUED:
        raise OverloadedError(
            f"{MOST_QUEUED} jobs are already waiting: cancel some, or check that a trainer is running"
        )
    number = next_number(connection, "last_job")
    connection.execute(
        insert(jobs).values(id=number, state="queued", request=request, created=now(), attempts=0, retries=0)
    )
    return get(connection, number)


def get(connection: Connection, number: int) -> Job:
    if not (job := connection.execute(select(jobs).where(jobs.c.id == number)).first()):
        raise NotFoundError(f"there is no job {number}")
    return job


def newest(connection: Connection, count: int) -> list[Job]:
    return list(connection.execute(select(jobs).order_by(jobs.c.id.desc()).limit(count)))


def note_on(connection: Connection, version: str) -> str | None:
    """Why the job that made this version did not activate it."""
    return connection.scalars(select(jobs.c.note).where(jobs.c.version == version)).first()


def count_by_state(connection: Connection) -> dict[str, int]:
    return dict(connection.execute(BY_STATE).all())


def count_retries(connection: Connection) -> int:
    return int(connection.scalar(RETRIES) or 0)


def trainer_report(connection: Connection) -> dict[str, Any] | None:
    """A trainer's last error and its retries, or None if no trainer is alive. One that has a job holds that lease."""
    report: dict[str, Any] | None = leases.holder_report(connection, leases.TRAINER)
    held = (number for number in unfinished(connection) if leases.is_held(connection, lease_name(number)))
    if number := next(held, None):
        job = get(connection, number)
        return {"error": job.note if job.state == "queued" else None, "retries": job.retries}
    return report


def unfinished(connection: Connection) -> list[int]:
    return list(connection.scalars(UNFINISHED))


def claimable(connection: Connection) -> list[int]:
    """Jobs that wait, and jobs whose trainer has gone silent."""
    return [number for number in unfinished(connection) if not leases.is_held(connection, lease_name(number))]


def lease_name(number: int) -> str:
    return f"job {number}"


def claim(connection: Connection, number: int, seconds: float) -> Lease | None:
    head, job = lock_head(connection), get(connection, number)
    if job.state not in OPEN or not (lease := leases.take(connection, lease_name(number), seconds)):
        return None
    if job.attempts >= MOST_ATTEMPTS:
        problem = (
            f"the trainer was killed {job.attempts} times, most likely for want of memory: "
            "give it more, or train on less with newest_events or newest_days"
        )
        change(connection, number, state="failed", finished=now(), error=problem)
        return None
    resumes = job.offset is not None and job.erasures == head.erasures
    start = {} if resumes else {"offset": head.offset, "erasures": head.erasures, "started": now(), "losses": []}
    change(connection, number, state="running", attempts=job.attempts + 1, **start)
    return lease


def change(connection: Connection, number: int, **values: Any) -> bool:
    """False once the job has ended, as when it was cancelled."""
    return bool(
        connection.execute(update(jobs).where(jobs.c.id == number, jobs.c.state.in_(OPEN)).values(**values)).rowcount
    )


def cancel(connection: Connection, number: int) -> Job:
    change(connection, number, state="cancelled", finished=now())
    if (job := get(connection, number)).state != "cancelled":
        raise ConflictError(f"job {number} has already {job.state}")
    return job
