"""A short way to the busiest routes.

FastAPI's routing and dependency solving cost twice what a score does. This calls the same endpoint functions, with
their query parameters checked against their own signatures in one pydantic call.
"""

import inspect
from collections.abc import Callable
from typing import Any, NotRequired, TypedDict
from urllib.parse import parse_qsl

from fastapi import FastAPI, Request, Response
from fastapi.routing import RouteContext, iter_route_contexts
from pydantic import TypeAdapter
from pydantic_core import to_json
from starlette.types import ASGIApp, Receive, Scope, Send

from app.api.bodies import Body
from app.api.parameters import check_names, refuse_unknown_parameters, service_of
from app.api.prefix import route_path
from app.api.problems import REFUSALS, problem_of

BUSIEST = {"/score", "/classify", "/embedding", "/events", "/labels"}


class DirectCall:
    """Calls one route's endpoint. It can supply the service, a body, the request and the response, and no more."""

    def __init__(self, route: RouteContext) -> None:
        self.route, self.endpoint, dependant = route.original_route, route.dependant.call, route.dependant
        self.request_name, self.response_name = dependant.request_param_name, dependant.response_param_name
        self.supplied: dict[str, Callable[[Request], Any]] = {}
        for dependency in dependant.dependencies:
            if dependency.name and (dependency.call is service_of or isinstance(dependency.call, Body)):
                self.supplied[dependency.name] = dependency.call
            elif dependency.call is not refuse_unknown_parameters:
                raise TypeError(
                    f"{route.path} depends on {dependency.call}, which would not run: take it out of BUSIEST"
                )

        self.query_names = [parameter.name for parameter in dependant.query_params]
        parameters = inspect.signature(self.endpoint).parameters
        if others := parameters.keys() - {*self.query_names, *self.supplied, self.request_name, self.response_name}:
            raise TypeError(f"{route.path} takes {min(others)}, which would not be given: take it out of BUSIEST")
        fields = {
            name: each.annotation if each.default is each.empty else NotRequired[each.annotation]
            for name, each in parameters.items()
            if name in self.query_names
        }
        self.validate = TypeAdapter(TypedDict("Query", fields)).validator.validate_python  # type: ignore[operator]

    async def __call__(self, scope: Scope, receive: Receive) -> Response:
        pairs = parse_qsl(scope["query_string"].decode(errors="replace"), keep_blank_values=True)
        check_names([name for name, _ in pairs], self.query_names)
        arguments, request, status = self.validate(dict(pairs)), Request(scope, receive), 200
        for name, supply in self.supplied.items():
            arguments[name] = await supply(request)
        if self.request_name:
            arguments[self.request_name] = request
        if self.response_name:
            arguments[self.response_name] = Response()
        body = to_json(await self.endpoint(**arguments))
        if self.response_name:
            status = arguments[self.response_name].status_code
        return Response(body, status, media_type="application/json")


class Direct:
    """Middleware that answers the busiest routes itself. It is made as the application starts, from its routes."""

    def __init__(self, app: ASGIApp, api: FastAPI) -> None:
        self.app = app
        routes = [route for route in iter_route_contexts(api.routes) if route.path in BUSIEST]
        self.calls = {(method, route.path): DirectCall(route) for route in routes for method in route.methods or ()}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not (call := self.calls.get((scope.get("method", ""), route_path(scope)))):
            return await self.app(scope, receive, send)
        scope["route"] = call.route
        try:
            response = await call(scope, receive)
        except REFUSALS as error:
            response = problem_of(error)
        return await response(scope, receive, send)
