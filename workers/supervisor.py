"""Runs one job in a fresh process, or several under torchrun, and holds its lease meanwhile."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable

import structlog

from app.errors import UnavailableError
from app.events.times import now
from app.settings import Settings
from app.sql import jobs
from app.sql.database import Database
from app.sql.leases import Lease, LeaseLostError
from app.storage import Storage

POLL_SECONDS = 0.2
STANDARD_ERROR = 2
RETRY = 75  # the exit status of a child that met a passing fault

log = structlog.get_logger()


def _command(settings: Settings, job: jobs.Job, lease: Lease) -> list[str]:
    ranks = settings.trainer_ranks
    if not ranks and job.request["config"]["device"] != "cpu":
        import torch

        ranks = torch.cuda.device_count()
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", f"--nproc-per-node={ranks}"]
    return [sys.executable, "-P", *(torchrun if ranks > 1 else []), "-m", "workers.job", str(job.id), str(lease.epoch)]


def supervise(
    settings: Settings, database: Database, number: int, lease: Lease, show: Callable[[jobs.Job], None]
) -> None:
    """Returns when the job has ended, or must wait for another attempt. `show` gets the job several times a second."""
    with database.read() as connection:
        job = jobs.get(connection, number)
    # The child ends when its standard input does, so it cannot outlive this process however this one ends.
    environment = os.environ | settings.environment() | {"PYTHONSAFEPATH": "1"}
    command = _command(settings, job, lease)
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


def _end(child: "subprocess.Popen[bytes]") -> None:
    assert child.stdin
    child.stdin.close()
    if child.poll() is None:
        os.killpg(child.pid, signal.SIGKILL)
    child.wait()


def _settle(storage: Storage, database: Database, number: int, lease: Lease, status: int | None) -> None:
    """A child that was killed, or that this process stopped, leaves its job for another attempt."""
    with contextlib.suppress(LeaseLostError, UnavailableError), database.write() as connection:
        lease.renew(connection)
        job = jobs.get(connection, number)
        if status in (None, RETRY):
            jobs.change(connection, number, state="queued", attempts=job.attempts - 1)
        elif status is not None and status > 0 and job.attempts >= jobs.MOST_ATTEMPTS:
            jobs.change(
                connection,
                number,
                state="failed",
                finished=now(),
                error=f"the trainer exited with status {status}; see its log",
            )
        lease.release(connection)
        if jobs.get(connection, number).state not in jobs.OPEN:
            storage.remove(storage.job_folder(number))
