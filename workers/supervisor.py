"""Runs one job in a fresh process, or several under torchrun, and holds its lease meanwhile."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable

import structlog
from sqlalchemy import Connection

from app.errors import UnavailableError
from app.events.times import now
from app.settings import Settings
from app.sql import jobs
from app.sql.database import Database
from app.sql.leases import Lease, LeaseLostError
from app.storage import Storage
from model.errors import TrainingError
lazy from model.devices import check_ranks

POLL_SECONDS = 0.2
STANDARD_ERROR = 2
RETRY = 75  # the exit status of a child that met a passing fault
LONGEST_PAUSE_SECONDS = 8
# On a GPU, torch would compile some small products with Triton, which needs a C compiler at run time.
NO_COMPILER = {"TORCH_DISABLE_NATIVE_JIT": "1"}

log = structlog.get_logger()


def _command(settings: Settings, job: jobs.Job, lease: Lease) -> list[str]:
    ranks = settings.trainer_ranks
    if ranks > 1:
        check_ranks(job.request["config"]["device"], ranks)
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", f"--nproc-per-node={ranks}"]
    return [sys.executable, "-P", *(torchrun if ranks > 1 else []), "-m", "workers", str(job.id), str(lease.epoch)]


def supervise(
    settings: Settings, database: Database, number: int, lease: Lease, show: Callable[[jobs.Job], None]
) -> None:
    """Returns when the job has ended, or must wait for another attempt. `show` gets the job several times a second."""
    with database.read() as connection:
        job = jobs.get(connection, number)
    # The child ends when its standard input does, so it cannot outlive this process however this one ends.
    environment = os.environ | settings.environment() | {"PYTHONSAFEPATH": "1"} | NO_COMPILER
    try:
        command = _command(settings, job, lease)
    except TrainingError as error:
        with database.write() as connection:
            jobs.change(connection, number, state="failed", finished=now(), error=str(error))
        return
    child = subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=STANDARD_ERROR, env=environment, start_new_session=True
    )
    try:
        renewed = time.monotonic()
        while job.state == "running" and child.poll() is None:
            time.sleep(POLL_SECONDS)
            with contextlib.suppress(UnavailableError):
                if time.monotonic() > renewed + lease.seconds / 6:
                    with database.write() as connection:
                        lease.renew(connection)
                    renewed = time.monotonic()
                with database.read() as connection:
                    show(job := jobs.get(connection, number))
        if job.state == "succeeded":
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(30)  # it is pruning old versions
    except LeaseLostError:
        log.warning("job_taken_over", job=number)
    finally:
        status = child.poll()
        _end(child)
        _settle(Storage.of(settings), database, number, lease, status)


def _end(child: subprocess.Popen[bytes]) -> None:
    assert child.stdin
    child.stdin.close()
    if child.poll() is None:
        os.killpg(child.pid, signal.SIGKILL)
    child.wait()


def _settle(storage: Storage, database: Database, number: int, lease: Lease, status: int | None) -> None:
    """After a passing fault, the database itself may be what is down, so wait for it to count the retry."""
    ended = False
    while True:
        try:
            with contextlib.suppress(LeaseLostError), database.write() as connection:
                ended = _record_end(connection, number, lease, status)
            break
        except UnavailableError:
            if status != RETRY:
                return
            time.sleep(1)
    if ended:
        with contextlib.suppress(UnavailableError):
            storage.remove(storage.job_folder(number))


def _record_end(connection: Connection, number: int, lease: Lease, status: int | None) -> bool:
    """A child that was killed, stopped or met a passing fault leaves its job for another try. True if it is over."""
    lease.renew(connection)
    job, pause, failure = jobs.get(connection, number), 0.0, None
    cause = job.note or "the database could not be reached"
    if status == RETRY and job.retries >= jobs.MOST_RETRIES:
        failure = f"it was tried {job.retries} more times, and then given up: {cause}"
    elif status == RETRY:
        jobs.change(connection, number, state="queued", attempts=job.attempts - 1, retries=job.retries + 1, note=cause)
        pause = min(2.0**job.retries / 2, LONGEST_PAUSE_SECONDS)
    elif status is None:
        jobs.change(connection, number, state="queued", attempts=job.attempts - 1)
    elif status > 0 and job.attempts >= jobs.MOST_ATTEMPTS:
        failure = f"the trainer exited with status {status}; see its log"
    if failure:
        jobs.change(connection, number, state="failed", finished=now(), error=failure)
    lease.release(connection, pause)
    return jobs.get(connection, number).state not in jobs.OPEN
