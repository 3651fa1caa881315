"""What is said of nodes apart from their events: attributes, and how changes to them add up over time."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Literal, NamedTuple

Scalar = str | float | bool
Value = Scalar | list[Scalar]
Attributes = dict[str, Value]
Side = Literal["user", "item"]

FROM_THE_START = -(2**63)


class Described(NamedTuple):
    """All of a node's attributes, from one time until they next change."""

    key: int
    attributes: Attributes
    side: Side | None = None  # if it was stated, or its id tells
    since: int = FROM_THE_START


def merged(attributes: Attributes, change: Mapping[str, Value | None]) -> Attributes:
    """The attributes after a change, in which None removes one."""
    return {name: value for name, value in (attributes | dict(change)).items() if value is not None}


def history_of(
    key: int, side: Side | None, changes: Iterable[tuple[int, Mapping[str, Value | None]]]
) -> Iterator[Described]:
    """The states that a node goes through. Changes apply in the order of their times, and then as they are given."""
    attributes: Attributes = {}
    for since, change in sorted(changes, key=lambda each: each[0]):
        attributes = merged(attributes, change)
        yield Described(key, attributes, side, since)


def as_text(value: Scalar) -> str:
    """The form in which two values are compared, so that 7, 7.0 and "7" are equal."""
    if isinstance(value, str):
        return value
    return str(value).lower() if isinstance(value, bool) else f"{value:.15g}"


def elements(value: Value) -> list[Scalar]:
    return value if isinstance(value, list) else [value]
