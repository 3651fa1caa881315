"""One attempt at one job. Under torchrun, only rank 0 reports and publishes."""

import contextlib
import os
import threading
from dataclasses import replace
from pathlib import Path

import structlog
import torch
import torch.distributed as distributed

from app.errors import UnavailableError
from app.events.times import now
from app.settings import Settings
from app.sql import jobs, versions
from app.sql.database import Database
from app.sql.head import is_base, read_head
from app.sql.leases import Lease, LeaseLostError
from app.sql.log import read_dataset, with_attributes
from app.storage import Storage
from app.telemetry import configure_logs
from model.config import Config
from model.devices import usable_gpus
from model.errors import CpdgError, DamagedError
from model.events import Dataset
from model.files import load_model
from model.paging import page_into
from model.predictor import Predictor
from model.training.callbacks import Progress, TrainingCallback
from model.training.one_task import train_one_task
from model.training.pipeline import train
from model.training.ranks import agreed
from model.training.trained import TrainedModel
from workers.progress import JobCallback
from workers.publish import publish
from workers.supervisor import RETRY

log = structlog.get_logger()


def attempt(settings: Settings, database: Database, number: int, lease: Lease, *, leads: bool) -> None:
    storage = Storage.of(settings)
    with database.read() as connection:
        job, serving_name = jobs.get(connection, number), agreed(read_head(connection).version)
        trained_name = agreed(versions.last_trained_to_serve(connection)) if is_base(serving_name) else serving_name
    # A job for one task builds on the version that serves now, so that two of them in a row do not undo each other.
    base = (job.request["base"] or trained_name) if job.request.get("task") else None
    callback = JobCallback(database, storage, job, lease, base) if leads else TrainingCallback()
    serving = _serving_model(storage, trained_name if base else serving_name)
    if base:
        trained = _train_one_task(database, storage, job, base, serving, callback)
    else:
        source, config = _pretrained_model(storage, job.request["encoder"]), Config.of(**job.request["config"])
        trained = train(
            _read_log(database, job, None, callback), config, source=source, serving=serving, callback=callback
        )
    if leads:
        callback.on_progress(Progress("publishing"))
        publish(settings, database, job, lease, trained, serving.description if serving else None, base)


def _read_log(database: Database, job: jobs.Job, features: set[str] | None, callback: TrainingCallback) -> Dataset:
    def show(done: float) -> None:
        callback.on_progress(Progress("reading the log", done=done))

    log = with_attributes(database, job.offset, read_dataset(database, job.offset, features, show))
    if agreed(sizes := (len(log.events), len(log.labels))) != sizes:
        raise UnavailableError("the log was trimmed or erased from while the ranks read it")
    return log


def _train_one_task(
    database: Database,
    storage: Storage,
    job: jobs.Job,
    base: str,
    serving: Predictor | None,
    callback: TrainingCallback,
) -> TrainedModel:
    with database.read() as connection:
        version = versions.get(connection, base)
    kept, asked, task = storage.load_model(base, load_model), Config.of(**job.request["config"]), job.request["task"]
    config = replace(kept.config, data=asked.data, trainer=asked.trainer).with_task(task, asked.tasks[task])
    log = _read_log(database, job, kept.description.features.names, callback)
    trained = train_one_task(log, config, task, kept, version.metrics, serving=serving, callback=callback)
    if version.pretrained:
        with contextlib.suppress(DamagedError):  # Only a later `--mode finetune` needs it.
            return replace(trained, pretrained=storage.load_model(base, load_model, pretrained=True))
    return trained


def _serving_model(storage: Storage, name: str | None) -> Predictor | None:
    """A damaged one is passed over, since training anew is the remedy for that."""
    try:
        return storage.load_model(name, load_model) if name else None
    except DamagedError as error:
        log.warning("serving_version_damaged", version=name, error=str(error))
        return None


def _pretrained_model(storage: Storage, encoder: dict[str, str]) -> Predictor | None:
    if "version" in encoder:
        return storage.load_model(encoder["version"], load_model, pretrained=True)
    return load_model(Path(encoder["file"]).read_bytes()) if encoder else None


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
    page_into(settings.folder())
    lease = Lease(jobs.lease_name(number), epoch, settings.lease_seconds)
    try:
        database = Database.of(settings)
        try:
            leads = not distributed.is_initialized() or distributed.get_rank() == 0
            attempt(settings, database, number, lease, leads=leads)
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
    except UnavailableError, LeaseLostError:
        return RETRY
    if distributed.is_initialized():
        distributed.destroy_process_group()
    return 0
