"""The two clients. They differ only in how they send a request and how they sleep."""

import asyncio
import contextlib
import time
from typing import Any, Self

import httpx

from cpdg_client.calls import Calls
from cpdg_client.steps import Awaited, Blocking, Steps


class Client(Calls[Blocking]):
    """A client whose calls block. Threads may share one."""

    _http: httpx.Client
    _http_type = httpx.Client

    def _run(self, steps: Steps[Any]) -> Any:
        with contextlib.closing(steps):
            outcome: httpx.Response | httpx.TransportError | None = None
            while True:
                try:
                    step = steps.send(outcome)
                except StopIteration as end:
                    return end.value
                try:
                    outcome = self._http.send(step) if isinstance(step, httpx.Request) else time.sleep(step)  # type: ignore[func-returns-value]
                except httpx.TransportError as error:
                    outcome = error

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(Calls[Awaited]):
    """The same calls, each to be awaited."""

    _http: httpx.AsyncClient
    _http_type = httpx.AsyncClient

    async def _run(self, steps: Steps[Any]) -> Any:
        with contextlib.closing(steps):
            outcome: httpx.Response | httpx.TransportError | None = None
            while True:
                try:
                    step = steps.send(outcome)
                except StopIteration as end:
                    return end.value
                try:
                    outcome = await (self._http.send(step) if isinstance(step, httpx.Request) else asyncio.sleep(step))
                except httpx.TransportError as error:
                    outcome = error

    async def aclose(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
