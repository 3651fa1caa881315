"""A backup is a data folder: one SQLite file and the model files. It restores into either kind of database."""

import contextlib
import secrets
import shutil
from pathlib import Path
from typing import Any

from sqlalchemy import Connection
from upath import UPath

from app.errors import ConflictError, InvalidError
from app.scratch import scratch_beside, scratch_folder
from app.settings import Settings
from app.sql import versions
from app.sql.copy import copy_tables, is_empty
from app.sql.database import DATABASE_FILE, LONG, Database
from app.sql.head import change_head, read_head
from app.sql.long_reads import Show, read_whole
from app.sql.versions import Version
from app.storage import Storage
from app.upgrade import upgrade_versions
from model.errors import DamagedError


def _copy_version(version: Version, source: Storage, target: Storage, left_out: list[str]) -> dict[str, Any] | None:
    """Copies the files that are sound, and returns what must change in its row. None means that it has no model."""
    copied = []
    for pretrained in (False, True) if version.pretrained else (False,):
        try:
            data = source.read_checked(source.model_file(version.version, pretrained=pretrained))
        except DamagedError as error:
            left_out.append(str(error))
            break
        target.write(target.model_file(version.version, pretrained=pretrained), data)
        copied.append(pretrained)
    if not copied:
        return None
    has_snapshot = version.snapshot and source.copy_snapshot(version.version, version.snapshot, target)
    return {"pretrained": True in copied, "snapshot": version.snapshot if has_snapshot else None}


def _transfer(
    source: Connection, source_files: Storage, target: Database, target_files: Storage, show: Show
) -> dict[str, Any]:
    """The target changes in one transaction, after its files are in place."""
    with target.write(LONG) as writing:
        if not is_empty(writing):
            raise ConflictError(
                "this deployment already has data, and a restore never overwrites: "
                "point CPDG_HOME or CPDG_DATABASE_URL at an empty one"
            )
        changes, left_out = {}, list[str]()
        for version in versions.newest_first(source):
            show(f"copying {version.version}", 0)
            changes[version.version] = _copy_version(version, source_files, target_files, left_out)
        copy_tables(source, writing, show)
        for name, change in changes.items():
            if change:
                versions.change(writing, name, **change)
            else:
                versions.forget(writing, name)
        # A name of its own keeps the copy's node memory apart from the original's, should they share a Redis.
        change_head(writing, deployment=secrets.token_hex(4), build=None)
        head = read_head(writing)
    counts = {"events": head.events, "labels": head.labels, "versions": sum(map(bool, changes.values()))}
    return counts | ({"left_out": left_out} if left_out else {})


def back_up(settings: Settings, database: Database, folder: Path, show: Show) -> dict[str, Any]:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InvalidError(f"{folder} exists already: name a new folder")
    with database.read() as connection:
        if not read_head(connection).offset:
            raise InvalidError("nothing was ever stored in this deployment: check CPDG_HOME and CPDG_DATABASE_URL")
    folder.resolve().parent.mkdir(parents=True, exist_ok=True)

    def copy(source: Connection, show: Show) -> dict[str, Any]:
        with scratch_beside(folder, settings.folder()) as scratch:
            (draft := scratch / "backup").mkdir(mode=0o700)
            with contextlib.closing(Database.in_folder(draft)) as target:
                counts = _transfer(source, Storage.of(settings), target, Storage(UPath(draft / "models")), show)
            show("finishing", 1)
            draft.rename(folder)
        return counts

    return read_whole(database, show, copy)


def restore(settings: Settings, database: Database, folder: Path, show: Show) -> dict[str, Any]:
    """It reads a copy of the backup's database, since opening an older one would migrate it."""
    if not (folder / DATABASE_FILE).is_file():
        raise InvalidError(f"{folder} is not a backup: it has no {DATABASE_FILE}")
    storage = Storage.of(settings)
    with scratch_folder() as scratch:
        for file in (folder / DATABASE_FILE, *folder.glob(f"{DATABASE_FILE}-wal")):
            shutil.copyfile(file, scratch / file.name)
        with contextlib.closing(Database.in_folder(scratch)) as source, source.frozen() as reading:
            if versions.newest_first(reading) and not (folder / "models").is_dir():
                raise InvalidError(
                    f"{folder} has no models folder: copy the whole backup, or make an empty one to restore the log"
                )
            counts = _transfer(reading, Storage(UPath(folder / "models")), database, storage, show)
    upgrade_versions(database, storage)
    return counts
