"""A short way to the busiest routes.

FastAPI's routing and dependency solving cost twice what a score does. This calls the same endpoint functions, with
their query parameters checked against their own signatures in one pydantic call.
"""

import inspect
from collections.abc import Callable, Iterable
from typing import Any, NotRequired
from urllib.parse import parse_qsl

from fastapi import Request, Response
from fastapi.routing import APIRoute
from pydantic import TypeAdapter
from pydantic_core import to_json
from starlette.routing import BaseRoute
from starlette.types import ASGIApp, Receive, Scope, Send
from typing_extensions import TypedDict

from app.api.parameters import check_names
from app.api.prefix import route_path
from app.api.problems import REFUSALS, problem_of

BUSIEST = {"/score", "/classify", "/embedding", "/events"}


class _Call:
    def __init__(self, route: APIRoute) -> None:
        parameters = inspect.signature(route.endpoint).parameters
        fields = {
            name: each.annotation if each.default is each.empty else NotRequired[each.annotation]
            for name, each in parameters.items()
            if name not in ("request", "response")
        }
        self.route, self.names, self.sets_status = route, list(fields), "response" in parameters
        self.validate: Callable[[Any], Any] = TypeAdapter(TypedDict("Query", fields)).validator.validate_python  # type: ignore[operator]

    async def __call__(self, scope: Scope, receive: Receive) -> Response:
        pairs = parse_qsl(scope["query_string"].decode(errors="replace"), keep_blank_values=True)
        check_names([name for name, _ in pairs], self.names)
        given = self.validate(dict(pairs))
        if self.sets_status:
            given["response"] = Response()
        body = to_json(await self.route.endpoint(Request(scope, receive), **given))
        return Response(body, given["response"].status_code if self.sets_status else 200, media_type="application/json")


class Direct:
    def __init__(self, app: ASGIApp, routes: Iterable[BaseRoute]) -> None:
        self.app = app
        chosen = [route for route in routes if isinstance(route, APIRoute) and route.path in BUSIEST]
        self.calls = {(method, route.path): _Call(route) for route in chosen for method in route.methods or ()}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not (call := self.calls.get((scope.get("method", ""), route_path(scope)))):
            return await self.app(scope, receive, send)
        scope["route"] = call.route
        try:
            response = await call(scope, receive)
        except REFUSALS as error:
            response = problem_of(error)
        return await response(scope, receive, send)
