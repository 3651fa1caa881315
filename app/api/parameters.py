"""The types that several queries share, and the check that every query parameter is understood."""

import re
from collections.abc import Collection, Sequence
from typing import Annotated

from fastapi import Query, Request
from fastapi.routing import APIRoute
from pydantic import AfterValidator, BaseModel, ConfigDict
from typing_extensions import TypedDict

from app import limits
from app.api import examples
from app.errors import InvalidError
from app.events.schema import Moment
from app.events.times import parse_time
from app.events.values import loosely
from app.memory.active import Active
from app.serving.queries import Answer
from app.sql.spelling import stored_as_written

ZONE_SPACE = re.compile(r"(?<=:\d\d) (?=\d\d:?\d\d$)|(?<=\.\d{3}) |(?<=\.\d{6}) ")

QueryNode = Annotated[
    str, Query(min_length=1, max_length=limits.ID_LENGTH, openapi_examples=examples.one(examples.SOURCE))
]
QueryDestination = Annotated[
    str, Query(min_length=1, max_length=limits.ID_LENGTH, openapi_examples=examples.one(examples.DESTINATION))
]
DryRun = Annotated[
    bool, Query(description="Tell what would happen, and change nothing", openapi_examples=examples.one(True))
]
QueryIds = Annotated[list[str] | None, Query(description="Repeat it for each id, or separate them with commas")]
QueryTime = Annotated[str | None, Query(max_length=64, description="ISO 8601, or Unix seconds or milliseconds")]


class TimedBody(BaseModel):
    model_config = ConfigDict(extra="forbid")

    time: Annotated[Moment, AfterValidator(parse_time)] | None = None


class Answered(TypedDict):
    time: str
    model: str
    cold: list[str]


def about(answer: Answer) -> Answered:
    return {"time": answer.time, "model": answer.build.name.version, "cold": answer.cold}


def moment(time: str | None) -> int | None:
    try:
        # An unescaped "+" in a URL arrives as a space.
        return None if time is None else parse_time(ZONE_SPACE.sub("+", time))
    except ValueError as error:
        raise InvalidError(f"time: {error}") from None


async def split_lists(active: Active, given: list[str] | None) -> list[str] | None:
    """Destinations from a URL. A value with commas is a list, unless the log has it as one id."""
    if not given:
        return given
    joined, bipartite = {value for value in given if "," in value}, active.head.bipartite
    if joined:
        joined -= await active.read(lambda connection: stored_as_written(connection, bipartite, "dst", joined))
    return [name for value in given for name in (value.split(",") if value in joined else [value]) if name]


def check_names(given: Sequence[str], known: Collection[str], repeatable: Collection[str] = ()) -> None:
    for at, name in enumerate(given):
        if name not in known:
            meant = next((f"; did you mean {each}?" for each in known if loosely(each) == loosely(name)), "")
            listed = meant or f". This call takes {', '.join(known) or 'none'}"
            raise InvalidError(f"{name[:100]}: is not a known query parameter{listed}")
        if name not in repeatable and given.index(name) < at:
            raise InvalidError(f"{name}: is given more than once")


async def refuse_unknown_parameters(request: Request) -> None:
    route: APIRoute = request.scope["route"]
    known = [parameter.alias for parameter in route.dependant.query_params]
    check_names([name for name, _ in request.query_params.multi_items()], known, ("allow", "deny"))
