"""Handles concurrent requests as one batch, without a timer: a batch is whatever came while the last one ran."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence

from app.errors import OverloadedError


class Coalescer[Item, Result]:
    def __init__(
        self,
        handle: Callable[[list[Item]], Awaitable[Sequence[Result | Exception]]],
        batch_rows: int,
        waiting_rows: int,
    ) -> None:
        self.handle, self.batch_rows, self.waiting_rows = handle, batch_rows, waiting_rows
        self.waiting: deque[tuple[Item, int, asyncio.Future[Result]]] = deque()
        self.rows = 0
        self.draining: asyncio.Task[None] | None = None

    def submit(self, item: Item, rows: int) -> asyncio.Future[Result]:
        if self.rows + rows > self.waiting_rows:
            raise OverloadedError("too much work is already waiting; try again shortly")
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self.waiting.append((item, rows, future))
        self.rows += rows
        self.draining = self.draining or asyncio.create_task(self._drain())
        return future

    async def _drain(self) -> None:
        while self.waiting:
            batch = [self.waiting.popleft()]
            rows = batch[0][1]
            while self.waiting and rows + self.waiting[0][1] <= self.batch_rows:
                batch.append(self.waiting.popleft())
                rows += batch[-1][1]
            try:
                results = await self.handle([item for item, _, _ in batch])
            except Exception as error:
                results = [error] * len(batch)
            self.rows -= rows
            for (_, _, future), result in zip(batch, results, strict=True):
                if future.done():  # Its client has left.
                    continue
                if isinstance(result, Exception):
                    future.set_exception(result)
                else:
                    future.set_result(result)
            await asyncio.sleep(0)
        self.draining = None
