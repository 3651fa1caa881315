"""Every error in one shape: RFC 9457."""

from http import HTTPStatus
from typing import Any, NotRequired, TypedDict

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from app.errors import ServiceError
from app.events.schema import describe, one_line
from model.errors import CpdgError, NoClassifierError, NoLinksError, QueryError

MEDIA_TYPE = "application/problem+json"
ERRORS_LISTED = 100
HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    408: {"Connection": "close"},
    429: {"Retry-After": "1"},
    503: {"Retry-After": "1"},
}


class FieldError(TypedDict):
    field: str
    error: str


class Problem(TypedDict):
    type: str
    title: str
    status: int
    detail: str
    errors: NotRequired[list[FieldError]]


RESPONSES: dict[int | str, dict[str, Any]] = {
    status: {"model": Problem, "description": "An RFC 9457 problem"} for status in ("4XX", "5XX")
}
MODEL_STATUS = {QueryError: 422, NoLinksError: 409}  # Any other error of the model's means that it cannot answer now.
MODEL_HEADERS: dict[type[CpdgError], dict[str, str]] = {NoClassifierError: {"Retry-After": "300"}}  # It takes training.


def describe_in(responses: dict[str, Any]) -> None:
    """Give the problems among an operation's responses their own media type."""
    for status in RESPONSES:
        response = responses[str(status)]
        response["content"] = {MEDIA_TYPE: next(iter(response["content"].values()))}


def problem(status: int, detail: str, headers: dict[str, str] | None = None, **more: Any) -> JSONResponse:
    detail = detail.encode(errors="replace").decode()
    body = {"type": "about:blank", "title": HTTPStatus(status).phrase, "status": status, "detail": detail, **more}
    return JSONResponse(body, status, HEADERS.get(status, {}) | (headers or {}), MEDIA_TYPE)


REFUSALS = (CpdgError, RequestValidationError, ValidationError, HTTPException, ClientDisconnect)


def problem_of(error: Exception) -> JSONResponse:
    match error:
        case ServiceError():
            return problem(error.status, str(error))
        case CpdgError():
            return problem(MODEL_STATUS.get(type(error), 503), str(error), MODEL_HEADERS.get(type(error)))
        case RequestValidationError() | ValidationError():
            skip = 1 if isinstance(error, RequestValidationError) else 0  # Its paths begin with "query" or "path".
            errors = [{**each, "loc": each["loc"][skip:]} for each in error.errors()[:ERRORS_LISTED]]
            return problem(422, one_line(errors), errors=describe(errors))
        case HTTPException():
            return problem(error.status_code, error.detail, dict(error.headers or {}))
        case ClientDisconnect():
            return problem(400, "the client left before its request was complete")
    return problem(500, "the server failed; its log has the cause")


def install(app: FastAPI) -> None:
    async def handle(_: Request, error: Exception) -> JSONResponse:
        return problem_of(error)

    for kind in (*REFUSALS, Exception):
        app.add_exception_handler(kind, handle)
