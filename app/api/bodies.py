"""Reads request bodies within the stated limits, and describes them to OpenAPI."""

import asyncio
import codecs
from typing import Annotated, Any

from fastapi import Request
from pydantic import Field, TypeAdapter

from app import limits
from app.api.examples import Examples, for_body
from app.errors import MediaTypeError, OverloadedError, TooLargeError, TooSlowError

JSON, NDJSON = "application/json", "application/x-ndjson"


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


class Body[T]:
    """A dependency that gives a JSON body as a typed model.

    FastAPI's own reading has no limits, and parses the JSON before it validates it, which takes twice as long.
    """

    def __init__(self, kind: Any, examples: Examples, *, required: bool = True) -> None:
        self.adapter: TypeAdapter[T] = TypeAdapter(kind)
        self.examples, self.required = for_body(examples), required

    async def read(self, request: Request) -> T:
        return self.validate(await read_body(request) or (b"" if self.required else b"{}"))

    __call__ = read

    def validate(self, body: bytes) -> T:
        return self.adapter.validate_json(body)

    def content(self) -> dict[str, Any]:
        schema = self.adapter.json_schema()
        return {JSON: {"schema": _inlined(schema, schema.pop("$defs", {})), "examples": self.examples}}

    def openapi(self) -> dict[str, Any]:
        """What its route must pass as `openapi_extra`."""
        return {"requestBody": {"required": self.required, "content": self.content()}}


class OneOrMany[T](Body[list[T]]):
    """A JSON object, or an array of them. A union would report each mistake twice."""

    def __init__(self, kind: Any, examples: Examples, *, stream: str | None = None) -> None:
        super().__init__(Annotated[list[kind], Field(max_length=limits.EVENTS_A_REQUEST, fail_fast=True)], examples)
        self.one: TypeAdapter[T] = TypeAdapter(kind)
        self.stream = stream  # an example, if the route also takes NDJSON

    def validate(self, body: bytes) -> list[T]:
        return self.adapter.validate_json(body) if body.lstrip().startswith(b"[") else [self.one.validate_json(body)]

    def content(self) -> dict[str, Any]:
        content = super().content()
        content[JSON]["schema"] = {"anyOf": [self.one.json_schema(), content[JSON]["schema"]]}
        if self.stream:
            content[NDJSON] = {
                "schema": {"type": "string"},
                "examples": for_body({"An event on each line": self.stream}),
            }
        return content
