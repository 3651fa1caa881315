"""Makes one request: its key, its retries, and the reading of its answer."""

import random
import time
from collections.abc import Callable
from email.utils import parsedate_to_datetime
from typing import Any, ClassVar

import httpx
import msgspec

from cpdg_client.errors import ApiError, CpdgError, UnreachableError
from cpdg_client.steps import Steps
from cpdg_client.values import as_query, given, to_json

JSON, NDJSON = "application/json", "application/x-ndjson"
THIS_MACHINE = ("localhost", "127.0.0.1", "::1")
PASSING_STATUSES = (408, 429, 502, 503, 504)
FIRST_PAUSE, LONGEST_PAUSE = 0.1, 5.0


class Connection[Mode]:
    _mode: Mode
    _http: Any
    _http_type: ClassVar[Callable[..., Any]]

    def __init__(
        self,
        url: str = "http://localhost:8000",
        *,
        api_key: str | None = None,
        admin_key: str | None = None,
        timeout: float | None = 60,
        retry_for: float = 30,
        **httpx_options: Any,
    ) -> None:
        """A request may take `timeout` seconds, and one that meets a passing fault is retried for `retry_for`.

        Any further options, such as `verify` or `transport`, go to httpx.
        """
        if (address := httpx.URL(url)).scheme not in ("http", "https"):
            raise ValueError(f"{url!r} must begin with http:// or https://")
        self._api_key, self._admin_key = (key.strip() if key else None for key in (api_key or admin_key, admin_key))
        self._retry_for = retry_for
        # A proxy from the environment would look for this machine's server on its own machine.
        options = {"base_url": url, "timeout": timeout, "trust_env": address.host not in THIS_MACHINE}
        self._http = type(self)._http_type(**options | httpx_options)

    def _run(self, steps: Steps[Any]) -> Any:
        """Run a call to its end. Each client has its own way."""
        raise NotImplementedError

    def _ask[T](
        self,
        answer: type[T],
        method: str,
        path: str,
        query: dict[str, Any] | None = None,
        body: dict[str, Any] | bytes | None = None,
        *,
        media_type: str = JSON,
        repeatable: bool = True,
    ) -> Steps[T]:
        """A request that is not `repeatable` is sent again only if the server cannot have acted on it."""
        request = self._request(
            method, path, query, to_json(given(body)) if isinstance(body, dict) else body, media_type
        )
        deadline, pause = time.monotonic() + self._retry_for, FIRST_PAUSE
        while isinstance(outcome := (yield request), httpx.TransportError) or not outcome.is_success:
            wait = _retry_after(outcome) + pause * random.random()
            if not _may_pass(outcome, repeatable) or time.monotonic() + wait > deadline:
                raise _error_of(outcome, request)
            yield wait
            pause = min(2 * pause, LONGEST_PAUSE)
        if answer is str:
            return outcome.text  # type: ignore[no-any-return]
        try:
            return msgspec.json.decode(outcome.content, type=answer)
        except msgspec.DecodeError as error:
            raise CpdgError(f"{_place(request)} did not answer as a CPDG server does: {error}") from None

    def _request(
        self, method: str, path: str, query: dict[str, Any] | None, content: bytes | None = None, media_type: str = JSON
    ) -> httpx.Request:
        key, headers = self._admin_key if path.startswith("/admin") else self._api_key, {}
        if key:
            headers["Authorization"] = f"Bearer {key}"
        if content is not None:
            headers["Content-Type"] = media_type
        request: httpx.Request = self._http.build_request(
            method, path, params=as_query(query) if query else None, content=content, headers=headers
        )
        return request


def _may_pass(outcome: httpx.Response | httpx.TransportError, repeatable: bool) -> bool:
    if isinstance(outcome, httpx.Response):
        return outcome.status_code in (PASSING_STATUSES if repeatable else (429,))
    if isinstance(outcome, httpx.ConnectError | httpx.ConnectTimeout | httpx.PoolTimeout):
        return True
    return repeatable and not isinstance(outcome, httpx.LocalProtocolError)


def _retry_after(outcome: httpx.Response | httpx.TransportError) -> float:
    """The seconds that the answer asks for. A proxy may give a date in their place."""
    header = outcome.headers.get("Retry-After", "0") if isinstance(outcome, httpx.Response) else "0"
    try:
        return int(header) if header.isdigit() else max(parsedate_to_datetime(header).timestamp() - time.time(), 0)
    except ValueError:
        return 0


def _error_of(outcome: httpx.Response | httpx.TransportError, request: httpx.Request) -> CpdgError:
    if isinstance(outcome, httpx.TransportError):
        return UnreachableError(f"{_place(request)} gave no answer: {str(outcome) or type(outcome).__name__}")
    if outcome.headers.get("Content-Type", "").startswith("application/problem+json"):
        return ApiError(outcome.json()["detail"], outcome.status_code)
    said = f"{_place(request)} answered {outcome.status_code} {outcome.reason_phrase}: {outcome.text[:200]}"
    return ApiError(said.removesuffix(": "), outcome.status_code)


def _place(request: httpx.Request) -> httpx.URL:
    return request.url.copy_with(query=None, username=None, password=None)
