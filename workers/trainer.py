"""The trainer worker: takes jobs one at a time, and queues the scheduled ones."""

import math
import time

import structlog
from sqlalchemy import Connection

from app.events.times import now
from app.housekeeping import open_database
from app.loops import Failures
from app.settings import Settings
from app.sql import catalogue, jobs, leases
from app.sql.database import Database
from app.sql.head import Head, read_head
from app.sql.log import time_at
from app.training_requests import Retrain, request_training
from app.watching import records
from app.watching.figures import drifted
from model.events import SECOND
from workers.supervisor import supervise

POLL_SECONDS = 0.25
PAUSE_AFTER_CANCELLING = 600  # seconds
JOBS_SEARCHED = 200

log = structlog.get_logger()


def _is_full(job: jobs.Job) -> bool:
    return not job.request.get("task") and not job.request["config"].get("base_only")


def is_due(connection: Connection, settings: Settings) -> bool:
    """Whether a retraining is due, by the schedule or by drift.

    It counts from the last full job, however that ended, so that one which fails is not repeated at once.
    """
    recent = jobs.newest(connection, 1)
    if recent and recent[0].state in jobs.OPEN:
        return False
    if recent and not _is_full(recent[0]):
        recent = jobs.newest(connection, JOBS_SEARCHED)
    last = next((job for job in recent if _is_full(job)), None)
    seconds_since = (now() - last.created) / SECOND if last else math.inf
    if last and last.offset is None and seconds_since < PAUSE_AFTER_CANCELLING:  # It was cancelled before it began.
        return False
    head, trained_on = read_head(connection), (last.offset or 0) if last else 0
    if (arrived := head.offset - trained_on - catalogue.count_changes(connection, trained_on, head.described)) <= 0:
        return False
    is_scheduled = 0 < settings.retrain_every <= seconds_since or 0 < settings.retrain_after_events <= arrived
    return is_scheduled or _has_drifted(connection, settings, head, trained_on)


def _has_drifted(connection: Connection, settings: Settings, head: Head, trained_on: int) -> bool:
    """A job that did not end the drift is repeated only once the log has moved on by one of the task's periods."""
    if not settings.retrain_on_drift or head.newest is None:
        return False
    periods = [each.period for each in drifted(records.read_all(connection), head.version, settings.retrain_on_drift)]
    return any(head.newest - time_at(connection, trained_on) >= each.end - each.start for each in periods)


def work_once(settings: Settings, database: Database) -> None:
    with database.read() as connection:
        has_triggers = settings.retrain_every or settings.retrain_after_events or settings.retrain_on_drift
        due = has_triggers and is_due(connection, settings)
        waiting = jobs.claimable(connection)
    if due:
        with database.write() as connection:
            request_training(connection, Retrain())
    for number in waiting[:1]:
        with database.write() as connection:
            lease = jobs.claim(connection, number, settings.lease_seconds)
        if lease:
            log.info("job_started", job=number)
            supervise(settings, database, number, lease, lambda job: None)
            with database.read() as connection:
                job = jobs.get(connection, number)
            log.info("job_stopped", job=number, state=job.state, version=job.version, note=job.note, error=job.error)


def work(settings: Settings) -> None:
    database, failures, announced = open_database(settings, remote=True), Failures("trainer"), 0.0
    log.info("trainer_waiting")
    while True:
        try:
            if time.monotonic() > announced + settings.lease_seconds / 3:
                with database.write() as connection:
                    report = {"error": failures.error, "retries": failures.retries}
                    pause = failures.longest_pause if failures.error else 0
                    leases.announce(connection, leases.TRAINER, settings.lease_seconds + pause, report)
                announced = time.monotonic()
            work_once(settings, database)
            failures.clear()
        except Exception as error:
            time.sleep(failures.note(error))
        time.sleep(POLL_SECONDS)
