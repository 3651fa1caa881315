"""The trainer worker: takes jobs one at a time, and queues the scheduled ones."""

import time

import structlog
from sqlalchemy import Connection

from app.admin import Retrain, request_training
from app.errors import UnavailableError
from app.events.times import now
from app.housekeeping import open_database
from app.settings import Settings
from app.sql import jobs
from app.sql.database import Database
from app.sql.head import read_head
from model.events import SECOND
from workers.supervisor import supervise

POLL_SECONDS = 0.25

log = structlog.get_logger()


def is_due(connection: Connection, settings: Settings) -> bool:
    """Counted from the last job, however it ended, so that one which fails is not repeated at once."""
    head, last = read_head(connection), next(iter(jobs.newest(connection, 1)), None)
    if last and last.state in jobs.OPEN:
        return False
    arrived = head.offset - ((last.offset or 0) if last else 0)
    if last and last.offset is None:  # cancelled before it began
        arrived *= now() - last.created > 600 * SECOND
    waited = not last or now() - last.created >= settings.retrain_every * SECOND
    return arrived > 0 and ((bool(settings.retrain_every) and waited) or 0 < settings.retrain_after_events <= arrived)


def work_once(settings: Settings, database: Database) -> None:
    with database.read() as connection:
        due = (settings.retrain_every or settings.retrain_after_events) and is_due(connection, settings)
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
    database, said = open_database(settings, remote=True), None
    log.info("trainer_waiting")
    while True:
        try:
            work_once(settings, database)
            said = None
        except UnavailableError as error:
            if said != (said := str(error)):
                log.warning("trainer_retrying", error=said)
        time.sleep(POLL_SECONDS)
