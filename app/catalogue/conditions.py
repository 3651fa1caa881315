"""A filter on attributes, as a query writes it. Its values are only ever compared, and never become SQL."""

import re
from datetime import UTC, datetime
from typing import Annotated, Any, NamedTuple, TypedDict

from pydantic import BeforeValidator, ConfigDict, Discriminator, Field, Tag, TypeAdapter, ValidationError, with_config

from app import limits
from app.errors import InvalidError
from app.events.schema import AttributeName, AttributeScalar, one_line
from model.attributes import Scalar
from model.numbers import read_plain

DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d[\d:.+Z-]*)?")


def magnitude(value: Scalar) -> float | None:
    """What a range compares: a number, also as text, or the time of a date in ISO 8601."""
    if not isinstance(value, str):
        return None if isinstance(value, bool) else value
    if not DATE.fullmatch(value):
        return read_plain(value) if len(value) < limits.ID_LENGTH else None
    try:
        moment = datetime.fromisoformat(value)  # Any year will do, as 9999 often stands for "never".
    except ValueError:
        return None
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def _bound(value: Any) -> float:
    if not isinstance(value, str | int | float) or (bound := magnitude(value)) is None:
        raise ValueError("must be a number, or a date in ISO 8601")
    return bound


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


Bound = Annotated[float, BeforeValidator(_bound, json_schema_input_type=float | str), Field(allow_inf_nan=False)]
Choices = Annotated[
    list[AttributeScalar | None],
    Field(max_length=limits.FILTER_VALUES, fail_fast=True),
    BeforeValidator(_listed, json_schema_input_type=AttributeScalar | list[AttributeScalar | None] | None),
]
Tests = TypedDict(
    "Tests", {"in": Choices, "not": Choices, "lt": Bound, "lte": Bound, "gt": Bound, "gte": Bound}, total=False
)
with_config(ConfigDict(extra="forbid"))(Tests)

# One value or a list of them, of which None stands for having no such attribute; or tests that must all hold.
Condition = Annotated[
    Annotated[Tests, Tag("tests")] | Annotated[Choices, Tag("values")],
    Discriminator(lambda value: "tests" if isinstance(value, dict) else "values"),
]
Where = Annotated[dict[AttributeName, Condition], Field(max_length=limits.ATTRIBUTES)]
WHERE: TypeAdapter[Where] = TypeAdapter(Where)


def read_where(text: str | None) -> Where | None:
    """Read a filter from a URL or a command line."""
    try:
        return None if text is None else WHERE.validate_json(text)
    except ValidationError as error:
        raise InvalidError(
            f'where: {one_line(error.errors())}. It takes JSON, such as {{"price": {{"lte": 20}}}}'
        ) from None


class MaxPer(NamedTuple):
    """At most so many nodes of a list may have one value of the attribute."""

    name: str
    most: int


def read_max_per(texts: list[str] | str | None) -> list[MaxPer]:
    rules = []
    for text in _listed(texts or []):
        if not (parts := re.fullmatch(r"(.+):0*([1-9][0-9]{0,8})", text, re.S)):
            raise InvalidError("max_per: give an attribute and a number from 1, such as brand:2")
        rules.append(MaxPer(parts[1], int(parts[2])))
    return rules
