"""Runs transactions on threads, so that they never hold up the event loop."""

import asyncio
from collections.abc import Callable

from sqlalchemy import Connection

from app.sql.database import USUAL, Database


class AsyncDatabase:
    def __init__(self, blocking: Database) -> None:
        self.blocking = blocking

    async def read[T](self, query: Callable[[Connection], T], patience: float = USUAL) -> T:
        def run() -> T:
            with self.blocking.read(patience) as connection:
                return query(connection)

        return await asyncio.to_thread(run)

    async def write[T](self, change: Callable[[Connection], T], patience: float = USUAL, *, commit: bool = True) -> T:
        def run() -> T:
            with self.blocking.write(patience, commit=commit) as connection:
                return change(connection)

        return await asyncio.to_thread(run)
