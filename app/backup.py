"""A backup is a data folder: one SQLite file and the model files. It restores into either kind of database."""

import contextlib
import secrets
import shutil
from pathlib import Path

from sqlalchemy import Connection
from upath import UPath

from app.errors import ConflictError, InvalidError
from app.scratch import scratch_beside, scratch_folder
from app.settings import Settings
from app.sql import versions
from app.sql.copy import copy_tables, is_empty
from app.sql.database import Database
from app.sql.head import change_head, read_head
from app.sql.long_reads import Show, read_whole
from app.storage import Storage
from app.upgrade import upgrade_versions

DATABASE_FILE = "cpdg.sqlite"


def _transfer(
    source: Connection, source_files: Storage, target: Database, target_files: Storage, show: Show
) -> dict[str, int]:
    """The target changes in one transaction, after its files are in place."""
    with target.write(patient=True) as writing:
        if not is_empty(writing):
            raise ConflictError(
                "this deployment already has data, and a restore never overwrites: "
                "point CPDG_HOME or CPDG_DATABASE_URL at an empty one"
            )
        kept, without_snapshot = versions.newest_first(source), []
        for version in kept:
            show(f"copying {version.version}", 0)
            for pretrained in (False, True)[: 1 + version.pretrained]:
                data = source_files.model_file(version.version, pretrained=pretrained).read_bytes()
                target_files.write(target_files.model_file(version.version, pretrained=pretrained), data)
            if version.snapshot and not source_files.copy_snapshot(version.version, version.snapshot, target_files):
                without_snapshot.append(version.version)
        copy_tables(source, writing, show)
        for name in without_snapshot:
            versions.change(writing, name, snapshot=None)
        # A name of its own keeps the copy's node memory apart from the original's, should they share a Redis.
        change_head(writing, deployment=secrets.token_hex(4), build=None)
        head = read_head(writing)
    return {"events": head.events, "labels": head.labels, "versions": len(kept)}


def _opened(folder: Path) -> contextlib.closing[Database]:
    return contextlib.closing(Database(f"sqlite:///{folder / DATABASE_FILE}"))


def back_up(settings: Settings, database: Database, folder: Path, show: Show) -> dict[str, int]:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InvalidError(f"{folder} exists already: name a new folder")
    with database.read() as connection:
        if not read_head(connection).offset:
            raise InvalidError("nothing was ever stored in this deployment: check CPDG_HOME and CPDG_DATABASE_URL")
    folder.resolve().parent.mkdir(parents=True, exist_ok=True)

    def copy(source: Connection, show: Show) -> dict[str, int]:
        with scratch_beside(folder, settings.folder()) as scratch:
            (draft := scratch / "backup").mkdir(mode=0o700)
            with _opened(draft) as target:
                counts = _transfer(source, Storage.of(settings), target, Storage(UPath(draft / "models")), show)
            show("finishing", 1)
            draft.rename(folder)
        return counts

    return read_whole(database, show, copy)


def restore(settings: Settings, database: Database, folder: Path, show: Show) -> dict[str, int]:
    """It reads a copy of the backup's database, since opening an older one would migrate it."""
    if not (folder / DATABASE_FILE).is_file():
        raise InvalidError(f"{folder} is not a backup: it has no {DATABASE_FILE}")
    storage = Storage.of(settings)
    with scratch_folder() as scratch:
        for file in (folder / DATABASE_FILE, *folder.glob(f"{DATABASE_FILE}-wal")):
            shutil.copyfile(file, scratch / file.name)
        with _opened(scratch) as source, source.frozen() as reading:
            counts = _transfer(reading, Storage(UPath(folder / "models")), database, storage, show)
    upgrade_versions(database, storage)
    return counts
