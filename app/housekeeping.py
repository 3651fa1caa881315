"""What each command and server does as it opens a deployment: upgrade it, and clear what killed processes left."""

import contextlib
import time

from app.errors import UnavailableError
from app.scratch import clear_abandoned
from app.settings import Settings
from app.sql import jobs, versions
from app.sql.database import Database
from app.sql.head import BASE, is_base, read_head
from app.storage import Storage
from app.upgrade import upgrade_versions
from model.paging import page_into

DRAFT_SECONDS = 600  # No file takes this long to write, so an older draft has been abandoned.


def open_database(settings: Settings, *, remote: bool = False) -> Database:
    """Model files at a remote URL are tidied only with `remote`, so that most commands need not wait for them."""
    page_into(settings.folder())
    database, storage = Database.of(settings), Storage.of(settings)
    upgrade_versions(database, storage)
    with contextlib.suppress(OSError, UnavailableError):  # Leftovers must not keep a service from starting.
        clear_leftovers(settings, database, remote=remote)
    return database


def clear_leftovers(settings: Settings, database: Database, *, remote: bool = True) -> None:
    storage = Storage.of(settings)
    clear_abandoned(settings.folder())
    database.scrub()
    if not remote and not storage.is_local:
        return
    checkpoints = storage.children(storage.root / "jobs")
    with database.read() as connection:
        head, kept, unfinished = read_head(connection), versions.newest_first(connection), jobs.unfinished(connection)
    # A folder with a number that this database never gave out is another deployment's.
    for folder in checkpoints:
        if folder.name.isdigit() and int(folder.name) <= head.last_job and int(folder.name) not in unfinished:
            storage.remove(folder)
    for version in kept:
        storage.drop_snapshots(version.version, (head.erasures, 0))
    drop_unregistered(database, storage)
    if storage.is_local:
        for draft in storage.root.rglob("*.draft"):
            if draft.stat().st_mtime < time.time() - DRAFT_SECONDS:
                draft.unlink(missing_ok=True)


def drop_unregistered(database: Database, storage: Storage) -> None:
    """Delete the files of pruned versions, and of any that a killed trainer left half published."""
    folders = storage.version_folders()
    with database.frozen() as connection:
        kept = {version.version for version in versions.newest_first(connection)}
        publishing, last = jobs.count_by_state(connection).get("running", 0), read_head(connection).last_version
    # The base model is fitted with no job, so a folder that is newer than the newest fit may still be being written.
    newest_fit = 0 if publishing else max((int(name.removeprefix(BASE)) for name in kept if is_base(name)), default=0)
    for name in folders.keys() - kept:
        highest = newest_fit if is_base(name) else last - 1 - publishing if publishing else last
        if int(name.removeprefix(BASE).removeprefix("v")) <= highest:
            storage.remove(folders[name])
