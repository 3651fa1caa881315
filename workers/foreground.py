"""Trains for someone who is waiting. It is a job like any other, which this process takes itself."""

import contextlib
import time
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from app.errors import InvalidError, UnavailableError
from app.settings import Settings
from app.sql import jobs
from app.sql.database import Database
from app.training_requests import PretrainedFile, Retrain, request_training
from model.errors import DamagedError, TrainingError
from model.training.callbacks import Progress
from workers.supervisor import POLL_SECONDS, supervise
lazy from model.files import load_model


def _pretrained_file(path: Path) -> PretrainedFile:
    path = path / "pretrained.safetensors" if path.is_dir() else path
    try:
        return PretrainedFile(str(path.resolve()), load_model(path.read_bytes()).config)
    except DamagedError, KeyError:
        raise InvalidError(f"{path} is damaged, or is not a CPDG model") from None


def train_now(
    settings: Settings,
    database: Database,
    request: Retrain,
    pretrained: Path | None,
    show: Callable[[dict[str, Any]], None],
) -> jobs.Job:
    file = _pretrained_file(pretrained) if pretrained else None
    with database.write() as connection:
        job = request_training(connection, request, file)
        lease = jobs.claim(connection, job.id, settings.lease_seconds)

    def follow(job: jobs.Job) -> None:
        if job.state in jobs.OPEN:
            show(job.progress or asdict(Progress(job.note or "starting")))

    try:
        while job.state in jobs.OPEN:
            if lease:
                supervise(settings, database, job.id, lease, follow)
            else:  # a worker is already doing the same
                follow(job)
                time.sleep(POLL_SECONDS)
            lease = None
            with contextlib.suppress(UnavailableError), database.write() as connection:
                lease, job = jobs.claim(connection, job.id, settings.lease_seconds), jobs.get(connection, job.id)
    except KeyboardInterrupt:
        if lease:
            with database.write() as connection:
                jobs.cancel(connection, job.id)
        raise
    if job.state != "succeeded":
        raise TrainingError(job.error or "the job was cancelled")
    return job
