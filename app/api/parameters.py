"""The types that several queries share, and the check that every query parameter is understood."""

import re
from collections.abc import Collection, Sequence
from typing import Annotated, TypedDict

from fastapi import Depends, Query, Request
from fastapi.routing import APIRoute
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from app import limits
from app.api import examples
from app.errors import InvalidError
from app.events.schema import Moment, TaskName
from app.events.times import LIKELY_DAYS, seconds
from app.events.values import loosely
from app.service import Service
from app.serving.queries import Answer
from model.numbers import read_plain
from model.times import parse_time

ZONE_SPACE = re.compile(r"(?<=:\d\d) (?=\d\d:?\d\d$)|(?<=\.\d{3}) |(?<=\.\d{6}) ")


def _window(value: object) -> object:
    """A small bare number was hardly meant as seconds."""
    if isinstance(value, bool) or (isinstance(value := seconds(given := value), str) and read_plain(value) is None):
        raise ValueError("must be a length of time, such as 7d, 12h, 30m or 90s")
    if value is given and isinstance(value, str | int | float) and 0 < float(value) < LIKELY_DAYS:
        raise ValueError(f"needs a unit: {value}d for days, or {value}s for seconds")
    return value


QueryNode = Annotated[
    str, Query(min_length=1, max_length=limits.ID_LENGTH, openapi_examples=examples.one(examples.SOURCE))
]
QueryDestination = Annotated[
    str, Query(min_length=1, max_length=limits.ID_LENGTH, openapi_examples=examples.one(examples.DESTINATION))
]
DryRun = Annotated[
    bool, Query(description="Tell what would happen, and change nothing", openapi_examples=examples.one(True))
]
AllowGap = Annotated[bool, Query(description="Accept times far outside the rest of the log")]
QueryTask = Annotated[TaskName | None, Query(description="It may be left out when there is one task")]
QueryIds = Annotated[list[str] | None, Query(description="Repeat it for each id, or separate them with commas")]
QueryKind = Annotated[
    str | None, Query(min_length=1, max_length=limits.ID_LENGTH, description="By default, the model's target kinds")
]
Window = Annotated[
    float, BeforeValidator(_window, json_schema_input_type=str | float), Field(gt=0, allow_inf_nan=False)
]
QueryWindow = Annotated[Window | None, Query(description="Such as 7d, 12h or 30m")]
QueryTime = Annotated[str | None, Query(max_length=64, description="ISO 8601, or Unix seconds or milliseconds")]


async def service_of(request: Request) -> Service:
    return request.app.state.service  # type: ignore[no-any-return]


TheService = Annotated[Service, Depends(service_of)]


class TimedBody(BaseModel):
    model_config = ConfigDict(extra="forbid")

    time: Annotated[Moment, AfterValidator(parse_time)] | None = None


class Answered(TypedDict):
    """What every answer has."""

    time: str  # that it is for
    model: str  # the version that gave it
    cold: list[str]  # the ids that are in no event


def about(answer: Answer) -> Answered:
    return {"time": answer.time, "model": answer.build.name.version, "cold": answer.cold}


def read_time(time: str | None) -> int | None:
    try:
        # An unescaped "+" in a URL arrives as a space.
        return None if time is None else parse_time(ZONE_SPACE.sub("+", time))
    except ValueError as error:
        raise InvalidError(f"time: {error}") from None


def check_names(given: Sequence[str], known: Collection[str], repeatable: Collection[str] = ()) -> None:
    for at, name in enumerate(given):
        if name not in known:
            meant = [each for each in known if loosely(each) == loosely(name)]
            hint = f"; did you mean {meant[0]}?" if meant else f". This call takes {', '.join(known) or 'none'}"
            raise InvalidError(f"{name[:100]}: is not a known query parameter{hint}")
        if name not in repeatable and given.index(name) < at:
            raise InvalidError(f"{name}: is given more than once")


async def refuse_unknown_parameters(request: Request) -> None:
    route: APIRoute = request.scope["route"]
    dependants = (route.dependant, *route.dependant.dependencies)
    known = [parameter.alias for dependant in dependants for parameter in dependant.query_params]
    check_names([name for name, _ in request.query_params.multi_items()], known, ("allow", "deny", "max_per"))
