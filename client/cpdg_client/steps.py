"""Lets each call be written once for both clients.

A call is a generator. It yields a request, and is sent the response; or it yields a number of seconds to sleep.
The blocking client and the async one each run such generators in their own way.
"""

import functools
from collections.abc import Callable, Coroutine, Generator
from typing import Any, Concatenate, Literal, Protocol, overload

import httpx

type Steps[T] = Generator[httpx.Request | float, Any, T]
type Blocking = Literal["blocking"]
type Awaited = Literal["awaited"]


class Runner[Mode](Protocol):
    @property
    def _mode(self) -> Mode: ...

    def _run(self, steps: Steps[Any]) -> Any: ...


class call[**P, T]:
    """Makes such a generator a method. It returns T on a blocking client, and must be awaited on an async one."""

    def __init__(self, steps: Callable[Concatenate[Any, P], Steps[T]]) -> None:
        self.steps, self.__doc__ = steps, steps.__doc__

    @overload
    def __get__(self, runner: Runner[Blocking], owner: type) -> Callable[P, T]: ...
    @overload
    def __get__(self, runner: Runner[Awaited], owner: type) -> Callable[P, Coroutine[Any, Any, T]]: ...
    def __get__(self, runner: Runner[Any] | None, owner: type) -> Any:
        if runner is None:
            return self.steps

        @functools.wraps(steps := self.steps.__get__(runner))
        def method(*arguments: Any, **options: Any) -> Any:
            return runner._run(steps(*arguments, **options))

        return method
