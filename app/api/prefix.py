"""Serves under a path prefix, whether or not the proxy in front strips it."""

from starlette.responses import RedirectResponse
from starlette.types import ASGIApp, Receive, Scope, Send


def route_path(scope: Scope) -> str:
    """The path after the prefix."""
    path: str = scope.get("path", "")
    return path.removeprefix(scope.get("root_path", ""))


class Prefix:
    """Further in, every path begins with the prefix, as ASGI has it."""

    def __init__(self, app: ASGIApp, prefix: str) -> None:
        self.app, self.prefix = app, prefix

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            if scope["path"] == self.prefix:  # The console's links are relative, so they need the slash.
                return await RedirectResponse(f"{self.prefix}/")(scope, receive, send)
            if not scope["path"].startswith(f"{self.prefix}/"):
                scope["path"] = self.prefix + scope["path"]
            scope["root_path"] = self.prefix
        return await self.app(scope, receive, send)
