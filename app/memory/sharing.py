"""Makes sure that all servers of a deployment share one node memory. Any other would take the lease and freeze it."""

import asyncio
import time
from urllib.parse import parse_qs, urlsplit

from xxhash import xxh3_64_hexdigest

from app.errors import ConflictError, UnavailableError
from app.memory.redis_client import RedisClient
from app.memory.store import hash_names
from app.settings import Settings
from app.sql import leases
from app.sql.database import Database
from app.sql.head import read_head

IN_PROCESS = "process"


def store_name(settings: Settings) -> str:
    """It names the server and the database in Redis, but not the password."""
    if not settings.redis_url:
        return IN_PROCESS
    url = urlsplit(settings.redis_url.get_secret_value())
    place = [url.netloc.rpartition("@")[2], url.path.strip("/") or "0", *parse_qs(url.query).get("db", [])]
    return xxh3_64_hexdigest("/".join(place).encode())


async def objection(settings: Settings, database: Database, redis: RedisClient | None) -> str | None:
    """Why this process must not serve beside the one that holds the updater's lease, if there is one."""

    def read() -> tuple[str | None, str, str | None]:
        with database.read() as connection:
            head, report = read_head(connection), leases.holder_report(connection, leases.UPDATER)
        return (report or {}).get("store"), head.deployment, head.build

    theirs, deployment, build = await asyncio.to_thread(read)
    if theirs is None or theirs == store_name(settings) != IN_PROCESS:
        return None
    if theirs == IN_PROCESS:
        return "another server has this data's node memory in its own process: stop it, or give both one CPDG_REDIS_URL"
    if redis and build:  # The same Redis may go by another name here.
        (first, *_) = hash_names(deployment, build, cluster=settings.redis_cluster)
        if await redis.run(redis.raw.exists(first)):
            return None
    return "another server has this data's node memory in a Redis that this one lacks: give both one CPDG_REDIS_URL"


async def refuse_another_store(settings: Settings, database: Database) -> None:
    """The holder may have just been killed, so wait for as long as its lease could last."""
    redis, deadline = RedisClient.of(settings), time.monotonic() + settings.lease_seconds + 0.5
    try:
        while reason := await objection(settings, database, redis):
            if time.monotonic() > deadline:
                raise ConflictError(reason)
            await asyncio.sleep(0.2)
    except UnavailableError:  # Events must be taken even while Redis is down. The lease loop goes on checking.
        return
    finally:
        if redis:
            await redis.raw.aclose()
