"""Writes a job's progress to its row, and its epochs to storage."""

import contextlib
import time
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import numpy as np
from upath import UPath

from app.errors import UnavailableError
from app.sql import jobs
from app.sql.database import Database
from app.sql.leases import Lease, LeaseLostError
from app.storage import Storage
from model.archive import pack, unpack
from model.errors import DamagedError
from model.training.callbacks import Progress, TrainingCallback
from model.upgrade import MODEL_FORMAT

PAUSE_SECONDS = 0.5
MOST_POINTS = 400


class JobCallback(TrainingCallback):
    def __init__(
        self, database: Database, storage: Storage, job: jobs.Job, lease: Lease, base: str | None = None
    ) -> None:
        self.database, self.storage, self.job, self.lease = database, storage, job, lease
        self.losses: list[dict[str, Any]] = job.losses or []
        self.written, self.stage = 0.0, ""
        # Saved epochs count only for the log that they were trained on, and for any version that the job builds on.
        self.trained_on = f"{job.offset}-{job.erasures}-{base or 'new'}"

    def on_progress(self, progress: Progress) -> None:
        if progress.stage == self.stage and progress.done < 1 and time.monotonic() < self.written + PAUSE_SECONDS:
            return
        self.written, self.stage = time.monotonic(), progress.stage
        if progress.loss is not None:
            earlier = [
                point for point in self.losses if point["stage"] != progress.stage or point["done"] < progress.done
            ]
            point = {"stage": progress.stage, "done": progress.done, "loss": progress.loss}
            self.losses = [*(earlier[::2] if len(earlier) >= MOST_POINTS else earlier), point]
        with contextlib.suppress(UnavailableError), self.database.write() as connection:
            self.lease.renew(connection)
            if not jobs.change(connection, self.job.id, progress=asdict(progress), losses=self.losses):
                raise LeaseLostError("the job was cancelled")

    def _file(self, stage: str) -> UPath:
        return self.storage.job_folder(self.job.id) / f"{self.trained_on}-{stage}.safetensors"

    def save_epoch(self, stage: str, serialise: Callable[[], bytes]) -> None:
        self.storage.write(
            self._file(stage), pack({"epoch": np.frombuffer(serialise(), np.uint8)}, {"format": MODEL_FORMAT})
        )

    def load_epoch(self, stage: str) -> bytes | None:
        """A damaged one only means that the stage begins again."""
        try:
            return self.storage.read(self._file(stage), unpack)[0]["epoch"].tobytes()
        except DamagedError:
            return None
