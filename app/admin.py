"""Erasing data and switching versions, whether by endpoint or by command."""

import asyncio
import contextlib
from collections.abc import Callable

from sqlalchemy import Connection

from app.errors import ConflictError, UnavailableError
from app.housekeeping import clear_leftovers
from app.settings import Settings
from app.sql import versions
from app.sql.database import LONG, Database
from app.sql.erasure import Removed, still_in_memory
from app.sql.head import read_head
from app.storage import Storage
from model.errors import DamagedError
lazy from app.memory.redis_client import RedisClient
lazy from app.memory.store import drop_records, hash_names

SCRUB_SECONDS = 10  # how long an erasure waits for a backup or an export to give way


def erase(settings: Settings, database: Database, remove: Callable[[Connection], Removed]) -> Removed:
    """Take events out of the log, and out of every file that was made with them."""
    with database.write(LONG) as connection:
        removed = remove(connection)
        head, keys = read_head(connection), still_in_memory(connection)
        database.note_scrub_needed()
    if settings.redis_url and head.build and keys:
        with contextlib.suppress(UnavailableError):  # The updater does the same, once Redis is back.
            asyncio.run(_drop_records(settings, head.deployment, head.build, keys))
    database.scrub(SCRUB_SECONDS)
    clear_leftovers(settings, database)
    return removed


async def _drop_records(settings: Settings, deployment: str, build: str, keys: list[int]) -> None:
    if redis := RedisClient.of(settings):
        async with redis.raw:
            await drop_records(redis, hash_names(deployment, build, cluster=settings.redis_cluster), keys)


def activate(database: Database, storage: Storage, choose: Callable[[Connection], str], *, commit: bool = True) -> str:
    """Choose the version that should serve, if its file is sound."""
    with database.read() as connection:
        name = versions.get(connection, choose(connection)).version
    try:
        storage.read_checked(storage.model_file(name))
    except DamagedError as error:
        raise ConflictError(f"{name} cannot serve: {error}") from None
    with database.write(commit=commit) as connection:
        versions.activate(connection, name)
    return str(name)
