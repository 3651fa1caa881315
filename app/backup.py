"""A backup is a data folder: one SQLite file and the model files. It restores into either kind of database."""

import secrets
import shutil
from collections.abc import Callable
from pathlib import Path

from upath import UPath

from app.errors import ConflictError, InvalidError
from app.sql import versions
from app.sql.copy import copy_tables, is_empty
from app.sql.database import Database
from app.sql.head import change_head, read_head
from app.storage import Storage

Show = Callable[[str, float], None]


def _transfer(
    source: Database, source_files: Storage, target: Database, target_files: Storage, show: Show
) -> dict[str, int]:
    """The target changes in one transaction, after its files are in place. The source is read as of one moment."""
    with source.frozen() as reading, target.write(patient=True) as writing:
        if not is_empty(writing):
            raise ConflictError(
                "this deployment already has data, and a restore never overwrites: "
                "point CPDG_HOME or CPDG_DATABASE_URL at an empty one"
            )
        kept, without_snapshot = versions.newest_first(reading), []
        for version in kept:
            show(f"copying {version.version}", 0)
            for pretrained in (False, True)[: 1 + version.pretrained]:
                data = source_files.model_file(version.version, pretrained=pretrained).read_bytes()
                target_files.write(target_files.model_file(version.version, pretrained=pretrained), data)
            if version.snapshot and not source_files.copy_snapshot(version.version, version.snapshot, target_files):
                without_snapshot.append(version.version)
        copy_tables(reading, writing, show)
        for name in without_snapshot:
            versions.set_snapshot(writing, name, None)
        # A name of its own keeps the copy's node memory apart from the original's, should they share a Redis.
        change_head(writing, deployment=secrets.token_hex(4), build=None)
        head = read_head(writing)
    return {"events": head.events, "labels": head.labels, "versions": len(kept)}


def _opened(folder: Path) -> tuple[Database, Storage]:
    return Database(f"sqlite:///{folder / 'cpdg.sqlite'}"), Storage(UPath(folder / "models"))


def back_up(database: Database, storage: Storage, folder: Path, show: Show) -> dict[str, int]:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InvalidError(f"{folder} exists already: name a new folder")
    with database.read() as connection:
        if not read_head(connection).offset:
            raise InvalidError("nothing was ever stored in this deployment: check CPDG_HOME and CPDG_DATABASE_URL")
    draft = folder.resolve().with_name(f"{folder.resolve().name}.{secrets.token_hex(4)}.incomplete")
    draft.mkdir(mode=0o700, parents=True)
    try:
        target, files = _opened(draft)
        counts = _transfer(database, storage, target, files, show)
        target.close()
        draft.rename(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    return counts


def restore(database: Database, storage: Storage, folder: Path, show: Show) -> dict[str, int]:
    if not (folder / "cpdg.sqlite").is_file():
        raise InvalidError(f"{folder} is not a backup: it has no cpdg.sqlite")
    return _transfer(*_opened(folder), database, storage, show)
