"""Makes a build. Activating, rolling back, recovering, reordering and erasing all come down to this."""

import asyncio

from sqlalchemy import Connection

from app.catalogue.following import Catalogue, Catalogues
from app.memory import snapshots
from app.memory.builds import Build, BuildName, RedisBuild
from app.memory.models import LoadedModels
from app.memory.redis_client import RedisClient, RedisFullError, no_room
from app.memory.store import RECORDS_A_COMMAND, UNREAD, Position, RedisStore, drop_builds, hash_names
from app.settings import Settings
from app.sql.async_database import AsyncDatabase
from app.sql.head import Head, next_number, read_head
from app.storage import Storage
from model.events import NOTHING
from model.inference import GraphState

REDIS_OVERHEAD = 100  # bytes for each record


class BuildMaker:
    def __init__(self, settings: Settings, database: AsyncDatabase) -> None:
        self.settings, self.database, self.storage = settings, database, Storage.of(settings)
        self.redis, self.models = RedisClient.of(settings), LoadedModels(self.storage)
        self.catalogues = Catalogues(database)

    async def catalogue(self, version: str, erasures: int) -> Catalogue:
        return await self.catalogues.get(version, erasures, await self.models.get(version))

    async def open(self, head: Head) -> RedisBuild:
        """Open the build that the head names, which lies in Redis."""
        assert head.build
        name = BuildName.of(head.build)
        return await self._in_redis(head, name, UNREAD, head.ordered)

    async def make(self, head: Head, epoch: int, *, in_order: bool = False) -> Build:
        """Make a new build of the head's version. With `in_order`, any late events are put in time order."""
        assert head.version
        model = await self.models.get(head.version)
        restored = await asyncio.to_thread(
            snapshots.restore, self.database.blocking, self.storage, head.version, model, in_order=in_order
        )
        position = Position(restored.offset, restored.graph.newest, restored.live, restored.described)
        catalogue = await self.catalogue(head.version, restored.erasures)

        def take_number(connection: Connection) -> tuple[int, str | None]:
            """Another process may have switched builds during the restore, so the one to spare is read only now."""
            return next_number(connection, "last_build"), read_head(connection).build

        number, serving = await self.database.write(take_number)
        name = BuildName(head.version, restored.erasures, number)
        if not self.redis:
            return Build(name, restored.graph, catalogue, position, restored.ordered)
        build = await self._in_redis(head, name, position, restored.ordered)
        await drop_builds(self.redis, head.deployment, number, keep=BuildName.of(serving).number if serving else None)
        await _fill(build, restored.graph, epoch)
        return build

    async def _in_redis(self, head: Head, name: BuildName, position: Position, ordered: int) -> RedisBuild:
        assert self.redis
        model, catalogue = await self.models.get(name.version), await self.catalogue(name.version, name.erasures)
        hashes = hash_names(head.deployment, str(name), cluster=self.settings.redis_cluster)
        store = RedisStore(self.redis, hashes, model.record_type)
        return RedisBuild(name, model, catalogue, position, ordered, store, self.database, self.settings.cached_nodes)


async def _fill(build: RedisBuild, graph: GraphState, epoch: int) -> None:
    """Write all the graph's records to the build's store."""
    store, position, keys = build.store, build.position, graph.keys()
    needed = len(keys) * (store.record.itemsize + REDIS_OVERHEAD)
    await store.redis.check_room(needed)
    try:
        await store.write(epoch, None, position, graph.records(NOTHING))
        for start in range(0, len(keys), RECORDS_A_COMMAND):
            await store.write(epoch, position, position, graph.records(keys[start : start + RECORDS_A_COMMAND]))
    except BaseException as error:
        await build.discard()  # If Redis is full, the build that serves needs the room.
        if isinstance(error, RedisFullError):
            raise no_room(needed) from error
        raise
