"""The types that several queries share."""

import re
from typing import Annotated

from fastapi import Query
from pydantic import AfterValidator, BaseModel, ConfigDict
from typing_extensions import TypedDict

from app import limits
from app.errors import InvalidError
from app.events.schema import Moment
from app.events.times import parse_time
from app.serving.queries import Answer

ZONE_SPACE = re.compile(r"(?<=:\d\d) (?=\d\d:?\d\d$)|(?<=\.\d{3}) |(?<=\.\d{6}) ")

QueryId = Annotated[str, Query(min_length=1, max_length=limits.ID_LENGTH)]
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
