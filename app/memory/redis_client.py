"""The connection to Redis, and its failures in words that name the remedy."""

import time
from collections.abc import Awaitable
from typing import Any

from redis import exceptions
from redis.asyncio import Redis, RedisCluster

from app.errors import UnavailableError
from app.settings import Settings

TIMEOUT_SECONDS = 2.0
DOWN_SECONDS = 0.25  # After Redis has not answered, queries fail at once for this long, and do not each wait for it.
MEGABYTE = 10**6


class RedisFullError(UnavailableError):
    """Redis refuses writes, as it is at `maxmemory`."""


class RedisClient:
    def __init__(self, url: str, *, cluster: bool) -> None:
        timeouts: dict[str, Any] = {"socket_timeout": TIMEOUT_SECONDS, "socket_connect_timeout": TIMEOUT_SECONDS}
        self.raw: Redis | RedisCluster = (RedisCluster if cluster else Redis).from_url(url, **timeouts)
        self._down, self._down_until = "", 0.0

    @classmethod
    def of(cls, settings: Settings) -> RedisClient | None:
        return (
            cls(settings.redis_url.get_secret_value(), cluster=settings.redis_cluster) if settings.redis_url else None
        )

    def refuse_if_down(self) -> None:
        if time.monotonic() < self._down_until:
            raise UnavailableError(self._down)

    async def run(self, call: Awaitable[Any]) -> Any:
        try:
            return await call
        except exceptions.OutOfMemoryError as error:
            raise RedisFullError("Redis is full, so node memory cannot change: raise its maxmemory") from error
        except exceptions.ReadOnlyError as error:
            await self.reconnect()
            raise UnavailableError(
                "Redis has become a read-only replica: make the host in CPDG_REDIS_URL lead to the primary"
            ) from error
        except (exceptions.NoPermissionError, exceptions.AuthenticationError) as error:
            raise UnavailableError(
                f"Redis refuses this user ({error}): check the password in CPDG_REDIS_URL, and give the user "
                "`~cpdg:* +@all -@dangerous`"
            ) from error
        except (exceptions.RedisError, exceptions.RedisClusterException, OSError) as error:
            remedy = "check that it runs, and can be reached at CPDG_REDIS_URL"
            remedy = "if this is a cluster, set CPDG_REDIS_CLUSTER=true" if "MOVED" in repr(error).upper() else remedy
            message = f"Redis is not available ({str(error).rstrip('.')}): {remedy}"
            if isinstance(error, exceptions.TimeoutError):
                self._down, self._down_until = message, time.monotonic() + DOWN_SECONDS
            raise UnavailableError(message) from error

    async def reconnect(self) -> None:
        """After a failover the host's name leads to the new primary, but open connections stay with the old one."""
        if isinstance(self.raw, Redis):
            await self.raw.connection_pool.disconnect(inuse_connections=False)

    async def check_room(self, needed: int) -> None:
        """Refuse a server that evicts, or that a new build of this many bytes would fill under the one that serves."""
        everywhere = {"target_nodes": RedisCluster.PRIMARIES} if isinstance(self.raw, RedisCluster) else {}
        try:
            info = await self.run(self.raw.info("memory", **everywhere))
        except UnavailableError as error:
            if isinstance(error.__cause__, exceptions.NoPermissionError):  # INFO counts as dangerous.
                return
            raise
        servers = [info] if "maxmemory_policy" in info else list(info.values())
        for server in servers:
            if (policy := server["maxmemory_policy"]).startswith("allkeys"):
                raise UnavailableError(
                    f"Redis has maxmemory-policy {policy}, which would drop node memory: use noeviction"
                )
            if (
                server["maxmemory"]
                and (short := server["used_memory"] + needed // len(servers) - server["maxmemory"]) > 0
            ):
                raise no_room(needed, f"by at least {short / MEGABYTE:,.1f} MB")


def no_room(needed: int, by: str = "by that much") -> RedisFullError:
    return RedisFullError(
        f"Redis has no room for a new build of node memory, which needs {needed / MEGABYTE:,.1f} MB beside the one "
        f"that serves: raise its maxmemory {by}"
    )
