"""Reads request bodies within the stated limits, and describes them to OpenAPI."""

import asyncio
import codecs
from typing import Annotated, Any, Generic, TypeVar

from fastapi import Request
from pydantic import Field, TypeAdapter

from app import limits
from app.api.examples import Examples, for_body
from app.errors import MediaTypeError, OverloadedError, TooLargeError, TooSlowError
from app.service import Service

T = TypeVar("T")

JSON, NDJSON = "application/json", "application/x-ndjson"


def service_of(request: Request) -> Service:
    """A dependency would do the same, at several times the cost."""
    return request.app.state.service  # type: ignore[no-any-return]


def media_type(request: Request) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()


class Budget:
    """The bytes of all the bodies that this process is still receiving."""

    used = 0


async def read_body(request: Request) -> bytes:
    too_large = TooLargeError(
        f"a body may have at most {limits.BODY_BYTES} bytes: send less, or stream events as {NDJSON}"
    )
    if int(request.headers.get("content-length", 0)) > limits.BODY_BYTES:
        raise too_large
    chunks, size = [], 0
    try:
        async with asyncio.timeout(limits.SECONDS_TO_SEND_A_BODY):
            async for chunk in request.stream():
                size, Budget.used = size + len(chunk), Budget.used + len(chunk)
                if size > limits.BODY_BYTES:
                    raise too_large
                if Budget.used > limits.BYTES_BEING_READ and size > limits.LINE_BYTES:
                    raise OverloadedError("too many large requests are arriving at once; try again shortly")
                chunks.append(chunk)
    except TimeoutError:
        raise TooSlowError(f"a body must arrive within {limits.SECONDS_TO_SEND_A_BODY} seconds") from None
    finally:
        Budget.used -= size
    if size and media_type(request) != JSON:
        raise MediaTypeError(f"send the header `Content-Type: {JSON}`, or {NDJSON} for a stream of events")
    return b"".join(chunks).removeprefix(codecs.BOM_UTF8)


def _inlined(schema: Any, definitions: dict[str, Any]) -> Any:
    """A reference to $defs would dangle once the schema stands inside the OpenAPI document."""
    if isinstance(schema, list):
        return [_inlined(part, definitions) for part in schema]
    if not isinstance(schema, dict):
        return schema
    if "$ref" in schema:
        return _inlined(definitions[schema["$ref"].rpartition("/")[2]], definitions)
    return {name: _inlined(part, definitions) for name, part in schema.items()}


class Body(Generic[T]):
    """A JSON body, validated straight from its bytes."""

    def __init__(self, kind: type[T], examples: Examples, *, required: bool = True) -> None:
        self.adapter, self.examples, self.required = TypeAdapter(kind), for_body(examples), required

    async def read(self, request: Request) -> T:
        return self.adapter.validate_json(await read_body(request) or (b"" if self.required else b"{}"))

    def openapi(self) -> dict[str, Any]:
        schema = self.adapter.json_schema()
        return {
            "requestBody": {
                "required": self.required,
                "content": {JSON: {"schema": _inlined(schema, schema.pop("$defs", {})), "examples": self.examples}},
            }
        }


class OneOrMany(Generic[T]):
    """A JSON object, or an array of them. A union would report each mistake twice."""

    def __init__(self, one: TypeAdapter[T], kind: Any, examples: Examples) -> None:
        self.one, self.examples = one, for_body(examples)
        self.many: TypeAdapter[list[T]] = TypeAdapter(
            Annotated[list[kind], Field(max_length=limits.EVENTS_A_REQUEST, fail_fast=True)]
        )

    async def read(self, request: Request) -> list[T]:
        body = (await read_body(request)).lstrip()
        return self.many.validate_json(body) if body.startswith(b"[") else [self.one.validate_json(body)]

    def openapi(self, stream: str | None = None) -> dict[str, Any]:
        one = self.one.json_schema()
        schema = {"anyOf": [one, {"type": "array", "items": one, "maxItems": limits.EVENTS_A_REQUEST}]}
        content = {JSON: {"schema": schema, "examples": self.examples}}
        if stream:
            content[NDJSON] = {"schema": {"type": "string"}, "examples": for_body({"An event on each line": stream})}
        return {"requestBody": {"required": True, "content": content}}
