"""A build's records in Redis, or Redis Cluster.

A build is a few hashes, one for each partition. Each holds its nodes' records, and a head that says which offset of
the log they stand at, so one HMGET reads both as of one moment. Partition 0 is written last and so commits a batch.
"""

import contextlib
import functools
import itertools
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot
from xxhash import xxh3_64_intdigest

from app.errors import PassingError
from app.events.times import is_live
from app.memory.redis_client import RedisClient
from model.errors import check_format
from model.events import Array

FORMAT = 2
CLUSTER_PARTITIONS = 16
RECORDS_A_COMMAND = 2000

HEAD = struct.Struct("<HQqq?q")  # the format, a hash of the records' layout, and then a Position

# ARGV: epoch, the head expected ("" for none), the new head, then fields and values.
WRITE = """
local head, epoch = unpack(redis.call('HMGET', KEYS[1], 'head', 'epoch'))
if tonumber(epoch or 0) > tonumber(ARGV[1]) then return 'fenced' end
if head == ARGV[3] and head ~= ARGV[2] then return 'done' end
if (head or '') ~= ARGV[2] then return 'unsound' end
for at = 4, #ARGV, 2000 do redis.call('HSET', KEYS[1], unpack(ARGV, at, math.min(at + 1999, #ARGV))) end
redis.call('HSET', KEYS[1], 'head', ARGV[3], 'epoch', ARGV[1])
return 'done'
"""


class Position(NamedTuple):
    """How far along the log some memory stands."""

    offset: int
    newest: int  # the time of the newest event applied
    live: bool
    described: int = 0  # the offset of the newest change to a node's attributes

    def after(self, time: int, arrival: int) -> Position:
        """The position with one more event."""
        if time > self.newest:
            return self._replace(offset=self.offset + 1, newest=time, live=is_live(time, arrival))
        return self._replace(offset=self.offset + 1)


UNREAD = Position(-1, 0, False)  # of a build whose store has not been asked yet


class UnsoundError(PassingError):
    """The build's records are gone, out of step or of another layout, so a new build is needed."""

    def __init__(self) -> None:
        super().__init__("node memory is being rebuilt; try again shortly")


class FencedError(PassingError):
    """An updater with a newer lease has written to the build."""


@functools.cache
def _cluster_tags() -> list[str]:
    """A tag for the middle of each sixteenth of the slots, so that primaries with equal ranges get equal shares."""
    share, tags = REDIS_CLUSTER_HASH_SLOTS // CLUSTER_PARTITIONS, dict[int, str]()
    for number in itertools.count():
        partition, place = divmod(key_slot(str(number).encode()), share)
        if share // 4 < place < 3 * share // 4:
            tags.setdefault(partition, str(number))
        if len(tags) == CLUSTER_PARTITIONS:
            break
    return [tags[partition] for partition in range(CLUSTER_PARTITIONS)]


def hash_names(deployment: str, build: str, *, cluster: bool) -> list[str]:
    return [f"cpdg:{deployment}:{{{tag}}}:{build}" for tag in (_cluster_tags() if cluster else ["0"])]


def _fields(keys: Array) -> list[bytes]:
    return np.ascontiguousarray(keys, "<i8").view("V8").tolist()  # type: ignore[no-any-return]


class RedisStore:
    def __init__(self, redis: RedisClient, hashes: list[str], record: np.dtype[Any]) -> None:
        self.redis, self.hashes, self.record = redis, hashes, record
        self.layout = xxh3_64_intdigest(repr(record.descr).encode())

    def _packed(self, position: Position | None) -> bytes:
        return HEAD.pack(FORMAT, self.layout, *position) if position else b""

    def _unpacked(self, head: bytes | None) -> Position:
        """Records of an earlier format or another layout are not converted. They are made again from the log."""
        found = int.from_bytes((head or b"")[:2], "little")
        check_format("node memory in Redis", found, FORMAT)
        if not head or found < FORMAT or len(head) != HEAD.size:
            raise UnsoundError
        _, layout, *position = HEAD.unpack(head)
        if layout != self.layout:
            raise UnsoundError
        return Position(*position)

    def _parts(self, keys: Array) -> Sequence[Array | slice]:
        """Which of these keys lie in each partition."""
        if len(self.hashes) == 1:
            return [slice(None)]
        partition = (keys >> 16) % len(self.hashes)
        return [np.flatnonzero(partition == at) for at in range(len(self.hashes))]

    async def _each(self, commands: Sequence[tuple[Any, ...]]) -> list[Any]:
        if len(commands) == 1:
            return [await self.redis.run(self.redis.raw.execute_command(*commands[0]))]
        pipeline = self.redis.raw.pipeline(transaction=False)
        for command in commands:
            pipeline.execute_command(*command)
        return await self.redis.run(pipeline.execute())  # type: ignore[no-any-return]

    async def position(self) -> Position:
        return self._unpacked((await self._each([("HGET", self.hashes[0], b"head")]))[0])

    async def read(self, keys: Array) -> tuple[Position, Array] | None:
        """The records that exist, and the position that they stand at; or None in the midst of a write."""
        wanted = [(name, keys[part]) for name, part in zip(self.hashes, self._parts(keys), strict=True)]
        replies = await self._each(
            [("HMGET", name, b"head", *_fields(part)) for name, part in wanted if len(part) or name == self.hashes[0]]
        )
        positions = {self._unpacked(head) for head, *_ in replies}
        if len(positions) > 1:
            return None
        found = b"".join([record for _, *records in replies for record in records if record])
        return positions.pop(), np.frombuffer(found, self.record)

    def _write(
        self, name: str, epoch: int, before: bytes, after: bytes, records: Array, *more: bytes
    ) -> tuple[Any, ...]:
        pairs: list[bytes] = [b""] * (2 * len(records))
        pairs[::2], pairs[1::2] = _fields(records["history"]["key"]), records.view(f"V{records.itemsize}").tolist()
        return ("EVAL", WRITE, 1, name, epoch, before, after, *pairs, *more)

    async def _guarded(self, commands: Sequence[tuple[Any, ...]]) -> None:
        outcomes = set(await self._each(commands))
        if b"fenced" in outcomes:
            raise FencedError("another process has taken over the updater")
        if b"unsound" in outcomes:
            raise UnsoundError

    async def write(self, epoch: int, before: Position | None, after: Position, records: Array) -> None:
        """Move from one position to the next. Doing it twice is doing it once."""
        old, new = self._packed(before), self._packed(after)
        if len(self.hashes) > 1 and old not in (b"", new):
            # Half a batch could not be computed again, so keep the whole where the next updater will find it.
            with contextlib.suppress(UnsoundError):  # the partitions tell a repeat from a loss, below
                pending = (b"pending", new + records.tobytes())
                await self._guarded([self._write(self.hashes[0], epoch, old, old, records[:0], *pending)])
        await self._apply(epoch, old, new, records)

    async def _apply(self, epoch: int, old: bytes, new: bytes, records: Array) -> None:
        whole = records.view(f"V{records.itemsize}")
        first, *rest = (
            self._write(name, epoch, old, new, whole[part].view(self.record))
            for name, part in zip(self.hashes, self._parts(records["history"]["key"]), strict=True)
        )
        if rest:
            await self._guarded(rest)
        await self._guarded([(*first, b"pending", b"") if rest else first])

    async def drop(self) -> None:
        await self._each([("UNLINK", name) for name in self.hashes])

    async def take_over(self, epoch: int) -> None:
        """Fence off earlier updaters, finish what the last one left half done, and check every partition."""
        (head,) = await self._each([("HGET", self.hashes[0], b"head")])
        self._unpacked(head)
        nothing = np.zeros(0, self.record)
        await self._guarded([self._write(self.hashes[0], epoch, head, head, nothing)])
        (pending,) = await self._each([("HGET", self.hashes[0], b"pending")])
        if pending:
            await self._apply(epoch, head, pending[: HEAD.size], np.frombuffer(pending, self.record, offset=HEAD.size))
            head = pending[: HEAD.size]
        await self._apply(epoch, head, head, nothing)


async def drop_records(redis: RedisClient, hashes: list[str], keys: Sequence[int]) -> None:
    """Even a full Redis allows this."""
    for name in hashes:
        await redis.run(redis.raw.execute_command("HDEL", name, *_fields(np.array(keys, np.int64))))


async def drop_builds(redis: RedisClient, deployment: str, before: int, keep: int | None = None) -> None:
    """Drop the builds below a number. So a process that wakes from a pause cannot drop a later build than its own."""

    async def drop() -> None:
        async for name in redis.raw.scan_iter(f"cpdg:{deployment}:*", count=1000):
            number = int(name.rpartition(b".")[2])
            if number < before and number != keep:
                await redis.raw.unlink(name)

    await redis.run(drop())
