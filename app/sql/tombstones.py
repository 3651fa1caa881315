"""Keeps an erased node's earlier events from coming back. Only a salted hash of its id is stored."""

import hashlib
from collections.abc import Iterable

from sqlalchemy import Connection, delete, insert, select

from app.sql.head import Head, change_head
from app.sql.nodes import rows_among
from app.sql.tables import tombstones


def _hashed(head: Head, name: str) -> str:
    return hashlib.blake2b(name.encode(), digest_size=16, key=head.salt.encode()).hexdigest()


def add(connection: Connection, head: Head, name: str, until: int) -> None:
    connection.execute(delete(tombstones).where(tombstones.c.hash == _hashed(head, name)))
    connection.execute(insert(tombstones).values(hash=_hashed(head, name), until=until))
    change_head(connection, erased_until=max(until, head.erased_until or until))


def erased_among(connection: Connection, head: Head, meetings: Iterable[tuple[str, str, int]]) -> set[int]:
    """The positions of those (full id, full id, time) that are from before an erasure. Live ones cost no look-up."""
    if (latest := head.erased_until) is None:
        return set()
    old = [(at, name, time) for at, (*ends, time) in enumerate(meetings) if time <= latest for name in ends]
    by_hash = {_hashed(head, name): name for name in {name for _, name, _ in old}}
    found = rows_among(connection, select(tombstones), tombstones.c.hash, by_hash)
    until = {by_hash[row.hash]: row.until for row in found}
    return {at for at, name, time in old if name in until and time <= until[name]}
