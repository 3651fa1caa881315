"""What every request passes first: keys, the checks that keep web pages out, and the timer."""

import functools
import hmac
import time
from typing import Any
from urllib.parse import urlsplit

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app import limits
from app.api.prefix import route_path
from app.api.problems import problem
from app.errors import ForbiddenError, OverloadedError, ServiceError, UnauthorisedError
from app.settings import Settings, is_loopback
from app.telemetry import REQUEST_SECONDS

OPEN_PATHS = frozenset({"/", "/docs", "/docs/oauth2-redirect", "/openapi.json", "/health/live", "/health/ready"})
OPEN_FOLDERS = ("/console/", "/static-offline-docs/")
ALWAYS_REACHABLE = ("/status", "/metrics", "/admin")  # An operator needs these most under overload.
# By default nginx sends none of these, but it can be told by its HTTP/1.0, which no usual client speaks.
PROXY_HEADERS = frozenset(
    b"forwarded via x-forwarded-for x-forwarded-host x-forwarded-proto x-forwarded-port x-forwarded-prefix "
    b"x-forwarded-server x-real-ip x-client-ip true-client-ip cf-connecting-ip x-envoy-external-address".split()
)


@functools.lru_cache(64)
def _names_this_machine(host: bytes) -> bool:
    try:
        return is_loopback(urlsplit(b"//" + host).hostname.decode())  # type: ignore[union-attr]
    except ValueError, AttributeError:
        return False


def _require_local(headers: dict[bytes, bytes], http_version: str) -> None:
    """With no key, being on this machine is the only credential, and a page in a browser must not borrow it."""
    if http_version == "1.0" or not PROXY_HEADERS.isdisjoint(headers):
        raise ForbiddenError("this request came through a proxy, and those need a key: set CPDG_API_KEY")
    host = headers.get(b"host", b"")
    if not _names_this_machine(host):
        raise ForbiddenError("without an API key, only requests addressed to localhost are served: set CPDG_API_KEY")
    has_other_origin = b"origin" in headers and headers[b"origin"].partition(b"://")[2] != host
    if has_other_origin or headers.get(b"sec-fetch-site", b"none") not in (b"none", b"same-origin"):
        raise ForbiddenError("without an API key, requests from other sites' pages are refused")


@functools.cache
def _timer(route: str, status: int) -> Any:
    return REQUEST_SECONDS.labels(route, status)


class Guard:
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self.app, self.in_progress = app, 0
        self.admin_key = settings.admin_secret().encode()
        self.api_key = settings.api_key.get_secret_value().encode() if settings.api_key else None

    def check(self, path: str, headers: dict[bytes, bytes], http_version: str) -> None:
        if path in OPEN_PATHS or path.startswith(OPEN_FOLDERS):
            return
        if self.in_progress > limits.REQUESTS_AT_ONCE and not path.startswith(ALWAYS_REACHABLE):
            raise OverloadedError("too many requests are in progress; try again shortly")
        scheme, _, key = headers.get(b"authorization", b"").partition(b" ")
        key = key.strip() if scheme.lower() == b"bearer" else b""
        if key and hmac.compare_digest(key, self.admin_key):
            return
        send = "that key was refused: send" if key else "send"
        if path.startswith("/admin"):
            raise UnauthorisedError(
                f"{send} the admin key as `Authorization: Bearer KEY`. "
                "It is CPDG_ADMIN_KEY, or in admin.key in the data folder"
            )
        if not self.api_key:
            _require_local(headers, http_version)
        elif not hmac.compare_digest(key, self.api_key):
            raise UnauthorisedError(f"{send} CPDG_API_KEY as `Authorization: Bearer KEY`")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        began, status = time.perf_counter(), 500

        async def noting(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        self.in_progress += 1
        try:
            try:
                self.check(route_path(scope), dict(scope["headers"]), scope["http_version"])
            except ServiceError as error:
                return await problem(error.status, str(error))(scope, receive, noting)
            await self.app(scope, receive, noting)
        finally:
            self.in_progress -= 1
            _timer(getattr(scope.get("route"), "path", "other"), status).observe(time.perf_counter() - began)
