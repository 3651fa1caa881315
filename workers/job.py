"""One attempt at one job: `python -m workers.job NUMBER EPOCH`. Under torchrun, only rank 0 reports and publishes."""

import os
import sys
import threading
from pathlib import Path

import structlog
import torch
import torch.distributed as distributed

from app.errors import UnavailableError
from app.events.times import now
from app.settings import Settings
from app.sql import jobs
from app.sql.database import Database
from app.sql.head import read_head
from app.sql.leases import Lease, LeaseLostError
from app.sql.log import read_dataset
from app.storage import Storage
from app.telemetry import configure_logs
from model.config import Config
from model.devices import usable_gpus
from model.errors import CpdgError, DamagedError
from model.predictor import Taught
from model.training.pipeline import train
from model.training.ranks import agreed
from model.training.watch import Progress, Watch
from model.version import load_model
from workers.progress import JobWatch
from workers.publish import publish
from workers.supervisor import RETRY

log = structlog.get_logger()


def attempt(settings: Settings, database: Database, number: int, lease: Lease, *, leads: bool) -> None:
    storage = Storage.of(settings)
    with database.read() as connection:
        job, name = jobs.get(connection, number), agreed(read_head(connection).version)
    watch = JobWatch(database, storage, job, lease) if leads else Watch()
    serving, encoder, source = None, job.request["encoder"], None
    try:
        serving = Taught(*storage.load_model(name)) if name else None
    except DamagedError as error:
        log.warning("serving_version_damaged", version=name, error=str(error))
    if "version" in encoder:
        source = Taught(*storage.load_model(encoder["version"], pretrained=True))
    elif encoder:
        source = Taught(*load_model(Path(encoder["file"]).read_bytes()))
    data = read_dataset(database, job.offset, note=lambda done: watch.note(Progress("reading the log", done=done)))
    trained = train(data, Config(**job.request["config"]), source=source, serving=serving, watch=watch)
    if leads:
        watch.note(Progress("publishing"))
        publish(settings, database, job, lease, trained, serving.predictor if serving else None)


def explain(error: Exception) -> str:
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or "allocate memory" in str(error):
        return (
            "training ran out of memory: lower batch_size or width, or train on less with newest_events or newest_days"
        )
    if isinstance(error, CpdgError | OSError):
        return str(error)
    log.error("job_failed", exc_info=error)
    return f"{type(error).__name__}: {error}"


def exit_with_parent() -> None:
    os.read(0, 1)
    os._exit(RETRY)


def main(number: int, epoch: int) -> int:
    threading.Thread(target=exit_with_parent, daemon=True).start()
    os.nice(10)  # the API may share these cores
    configure_logs()
    if "RANK" in os.environ and "TORCHELASTIC_RUN_ID" in os.environ:
        if on_gpu := usable_gpus() >= int(os.environ["LOCAL_WORLD_SIZE"]):
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        distributed.init_process_group("cpu:gloo,cuda:nccl" if on_gpu else "gloo")
    settings = Settings.load()
    lease = Lease(jobs.lease_name(number), epoch, settings.lease_seconds)
    try:
        database = Database.of(settings)
        try:
            attempt(
                settings, database, number, lease, leads=not distributed.is_initialized() or not distributed.get_rank()
            )
        except UnavailableError as error:
            log.warning("job_put_off", job=number, error=str(error))
            with database.write() as connection:
                lease.renew(connection)
                jobs.change(connection, number, note=str(error))
            raise
        except LeaseLostError:
            raise
        except Exception as error:
            if distributed.is_initialized() and type(error) is RuntimeError and "allocate" not in str(error):
                raise  # most likely another rank has died, and that one knows why
            with database.write() as connection:
                lease.renew(connection)
                jobs.change(connection, number, state="failed", finished=now(), error=explain(error))
    except (UnavailableError, LeaseLostError):
        return RETRY
    if distributed.is_initialized():
        distributed.destroy_process_group()
    return 0


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
