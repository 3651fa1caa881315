"""An event, a label and a node, as they are written over HTTP. The file reader makes the same dictionaries."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, NotRequired, TypedDict

from pydantic import AfterValidator, ConfigDict, GetPydanticSchema, StrictBool, TypeAdapter, with_config
from pydantic_core import core_schema as core

from app import limits
from app.events.times import parse_past_time
from model.attributes import Scalar, Side, Value
from model.config import TASK_NAME, TASK_NAME_RULE
from model.events import TAGS
from model.numbers import EXACT_DIGITS

# These keys of an event each hold a short text, and are stored in columns of the same names.
TEXT_KEYS = ("label", "task", *TAGS)


def _one_of(message: str, *choices: core.CoreSchema) -> core.CoreSchema:
    return core.union_schema(
        list(choices), mode="left_to_right", custom_error_type="invalid", custom_error_message=message
    )


def _checked(schema: core.CoreSchema) -> GetPydanticSchema:
    return GetPydanticSchema(lambda *_: schema)


def _text(most: int, least: int = 1) -> core.CoreSchema:
    return core.str_schema(strict=True, min_length=least, max_length=most, pattern=r"^[^\x00]*$")


def _digits(number: float) -> str:
    if not number.is_integer():
        raise ValueError("it is not whole")
    return str(int(number))


_EXACT = 10**EXACT_DIGITS
_name = _text(limits.ID_LENGTH)
_whole = core.no_info_after_validator_function(str, core.int_schema(strict=True, gt=-(10**40), lt=10**40))
_whole_float = core.no_info_after_validator_function(_digits, core.float_schema(strict=True, gt=-_EXACT, lt=_EXACT))
_flag = core.no_info_after_validator_function(lambda flag: str(flag).lower(), core.bool_schema(strict=True))
_number = core.float_schema(strict=True, allow_inf_nan=False)
_string = f"a string of 1 to {limits.ID_LENGTH} characters"
_value = _one_of(
    f"must be a finite number, a boolean, or a string of at most {limits.TEXT_LENGTH} characters",
    core.float_schema(strict=True, gt=-_EXACT, lt=_EXACT),
    _whole,  # A longer whole number is a code, whose digits a float would lose.
    _number,
    _text(limits.TEXT_LENGTH, 0),
    core.no_info_after_validator_function(float, core.bool_schema(strict=True)),
    core.none_schema(),
)


def _by_name(features: object) -> object:
    return {str(at): value for at, value in enumerate(features)} if isinstance(features, list) else features


Id = Annotated[str, _checked(_one_of(f"must be an integer or {_string}", _name, _whole, _whole_float))]
Class = Annotated[
    str, _checked(_one_of(f"must be an integer, a boolean or {_string}", _name, _whole, _flag, _whole_float))
]
_task_name = core.str_schema(strict=True, pattern=f"^{TASK_NAME}$")
TaskName = Annotated[
    str, _checked(core.custom_error_schema(_task_name, "invalid", custom_error_message=TASK_NAME_RULE))
]
Moment = Annotated[
    Any,
    _checked(
        _one_of("must be ISO 8601, or Unix seconds or milliseconds", core.int_schema(strict=True), _number, _text(64))
    ),
]
PastTime = Annotated[Moment, AfterValidator(parse_past_time)]
Features = Annotated[
    dict[str, float | str | None],
    _checked(
        core.no_info_before_validator_function(
            _by_name,
            core.dict_schema(_name, _value, max_length=limits.FEATURES),
            json_schema_input_schema=core.union_schema([core.dict_schema(_name, _value), core.list_schema(_number)]),
        )
    ),
]

_scalars = (
    core.bool_schema(strict=True),
    core.int_schema(strict=True, gt=-_EXACT, lt=_EXACT),
    _whole,
    _number,
    _text(limits.ATTRIBUTE_LENGTH, 0),
)
_scalar_rule = f"must be a finite number, a boolean or a string of at most {limits.ATTRIBUTE_LENGTH:,} characters"
_scalar = _one_of(_scalar_rule, *_scalars)
_attribute = _one_of(
    f"{_scalar_rule}; a list of at most {limits.ATTRIBUTE_ELEMENTS} of those; or null",
    *_scalars,
    core.list_schema(_scalar, max_length=limits.ATTRIBUTE_ELEMENTS, fail_fast=True),
    core.none_schema(),
)
AttributeName = Annotated[str, _checked(_name)]
AttributeScalar = Annotated[Scalar, _checked(_scalar)]
AttributeChanges = Annotated[
    dict[str, Value | None], _checked(core.dict_schema(_name, _attribute, max_length=limits.ATTRIBUTES))
]


@with_config(ConfigDict(extra="forbid"))
class Event(TypedDict):
    """An interaction between two nodes. `label` is the source's class just after it, for the `task`."""

    src: Id
    dst: NotRequired[Id | None]
    time: NotRequired[PastTime | None]
    id: NotRequired[Id | None]
    features: NotRequired[Features | None]
    label: NotRequired[Class | None]
    task: NotRequired[TaskName | None]
    field: NotRequired[Id | None]
    kind: NotRequired[Id | None]


@with_config(ConfigDict(extra="forbid"))
class SessionEvent(TypedDict):
    """An event that a query supposes its source to have had."""

    dst: Id
    kind: NotRequired[Id | None]
    time: NotRequired[PastTime | None]
    features: NotRequired[Features | None]
    src: NotRequired[Id | None]


@with_config(ConfigDict(extra="forbid"))
class PostedNode(TypedDict):
    """A change to a node. `side` tells what it is, where its id has no prefix to do that."""

    node: Id
    attributes: NotRequired[AttributeChanges | None]
    hidden: NotRequired[StrictBool | None]
    time: NotRequired[PastTime | None]
    side: NotRequired[Side | None]


@with_config(ConfigDict(extra="forbid"))
class PostedLabel(TypedDict):
    """The class of a node at a time, or of an event's source just after that event."""

    label: Class
    task: NotRequired[TaskName | None]
    node: NotRequired[Id | None]
    time: NotRequired[PastTime | None]
    event: NotRequired[Id | None]
    known: NotRequired[PastTime | None]


def _one_subject(label: PostedLabel) -> PostedLabel:
    if (label.get("node") is None) == (label.get("event") is None):
        raise ValueError("give either node or event")
    if label.get("event") is not None and label.get("time") is not None:
        raise ValueError("a label on an event takes that event's time: leave time out, or send it as known")
    return label


Label = Annotated[PostedLabel, AfterValidator(_one_subject)]

EVENT, NODE = TypeAdapter(Event), TypeAdapter(PostedNode)
ATTRIBUTES: TypeAdapter[AttributeChanges | None] = TypeAdapter(AttributeChanges | None)
LABEL: TypeAdapter[PostedLabel] = TypeAdapter(Label)


def describe(errors: Iterable[Mapping[str, Any]]) -> list[dict[str, str]]:
    """pydantic's errors as field and cause. The input is left out, as it may be huge or not valid JSON."""
    described = []
    for error in errors:
        path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in error["loc"])
        cause = (
            "is not a known key"
            if error["type"] in ("extra_forbidden", "unexpected_keyword_argument")
            else error["msg"]
        )
        described.append({"field": path.lstrip(".")[:300], "error": cause.removeprefix("Value error, ")})
    return described


def one_line(errors: Iterable[Mapping[str, Any]]) -> str:
    return "; ".join(f"{each['field']}: {each['error']}".removeprefix(": ") for each in describe(errors)[:5])
