"""Model files and snapshots, in a folder or at any fsspec URL. The database says which of them count."""

import contextlib
import os
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
from upath import UPath

from app.settings import Settings
from model.events import Array

if TYPE_CHECKING:  # Importing torch takes seconds, which commands that only tidy or copy files should not pay.
    from model.predictor import Predictor
    from model.state.table import Table

RECORDS_A_PART = 20_000


class Snapshot(NamedTuple):
    """A version's state after the log's entries up to `offset`."""

    offset: int
    erasures: int  # how many the log had seen
    parts: int
    nonce: str

    @property
    def name(self) -> str:
        return "-".join(map(str, self))

    @classmethod
    def named(cls, name: str) -> Self:
        offset, erasures, parts, nonce = name.split("-")
        return cls(int(offset), int(erasures), int(parts), nonce)


class Storage:
    def __init__(self, root: UPath) -> None:
        self.root = root

    @classmethod
    def of(cls, settings: Settings) -> Self:
        return cls(UPath(settings.models_url or settings.folder() / "models"))

    @property
    def is_local(self) -> bool:
        return self.root.protocol in ("", "file")

    def write(self, path: UPath, data: bytes) -> None:
        """Whole or not at all, and on disk before the database is told of it."""
        if not self.is_local:
            path.write_bytes(data)
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f"{path.name}.{os.getpid()}.draft")
        with open(draft.path, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft.path, path.path)

    def remove(self, folder: UPath) -> None:
        with contextlib.suppress(FileNotFoundError):
            folder.fs.rm(folder.path, recursive=True)

    def children(self, folder: UPath) -> list[UPath]:
        folder.fs.invalidate_cache()
        return list(folder.iterdir()) if folder.exists() else []

    def model_file(self, version: str, *, pretrained: bool = False) -> UPath:
        return self.root / version / ("pretrained.safetensors" if pretrained else "model.safetensors")

    def save_model(self, version: str, predictor: "Predictor", through: int, *, pretrained: bool = False) -> None:
        from model.version import dump_model

        self.write(self.model_file(version, pretrained=pretrained), dump_model(predictor, through))

    def load_model(self, version: str, *, pretrained: bool = False) -> tuple["Predictor", int]:
        from model.version import load_model

        return load_model(self.model_file(version, pretrained=pretrained).read_bytes())

    def version_folders(self) -> dict[str, UPath]:
        return {folder.name: folder for folder in self.children(self.root) if re.fullmatch(r"v\d+", folder.name)}

    def job_folder(self, number: int) -> UPath:
        return self.root / "jobs" / str(number)

    def snapshots(self, version: str) -> UPath:
        return self.root / version / "snapshots"

    def save_snapshot(self, version: str, table: "Table", offset: int, erasures: int) -> Snapshot:
        from model.version import dump_records

        starts = range(1, len(table) + 1, RECORDS_A_PART)
        snapshot = Snapshot(offset, erasures, len(starts), os.urandom(4).hex())
        for part, start in enumerate(starts):
            records = table.records(np.arange(start, min(start + RECORDS_A_PART, len(table) + 1)))
            self.write(self.snapshots(version) / snapshot.name / f"{part}.safetensors", dump_records(records))
        return snapshot

    def load_snapshot(self, version: str, snapshot: Snapshot) -> Iterator[Array]:
        from model.version import load_records

        for part in range(snapshot.parts):
            yield load_records((self.snapshots(version) / snapshot.name / f"{part}.safetensors").read_bytes())

    def copy_snapshot(self, version: str, name: str, target: "Storage") -> bool:
        """False if a newer one has replaced it meanwhile. State can then be made again from the log."""
        try:
            for part in range(Snapshot.named(name).parts):
                data = (self.snapshots(version) / name / f"{part}.safetensors").read_bytes()
                target.write(target.snapshots(version) / name / f"{part}.safetensors", data)
        except FileNotFoundError:
            return False
        return True

    def drop_snapshots(self, version: str, before: tuple[int, int]) -> None:
        """Remove those from before this (erasures, offset)."""
        for folder in self.children(self.snapshots(version)):
            if re.fullmatch(r"\d+-\d+-\d+-\w+", folder.name):
                snapshot = Snapshot.named(folder.name)
                if (snapshot.erasures, snapshot.offset) < before:
                    self.remove(folder)
