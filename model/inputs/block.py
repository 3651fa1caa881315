"""What an input block is made of: the state that it keeps for each node, its named inputs, and its functions.

A block's module defines `BLOCK`. Its functions are plain Python that Numba can compile, with these signatures:

    note(state, node, partner, meeting, clock)
    note_label(state, change)
    read(states, histories, query, clock, out)

The `read` of a block's ranker inputs also gets the model's TasteTables, as a last argument.

`state` is the block's part of one node's record, and `states` holds that by row. `node` and `partner` are histories.
`out` is an array of structs, with a field for each input, and starts at zero.

Inputs must not be negative. They need no scaling, since the model is shown log(1 + x), standardised.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from model.config import Config, TaskConfig
from model.events import Array

Axis = Mapping[str, str]  # for each position along an axis, its name and the words that describe it


class Meeting(NamedTuple):
    """An event as one of its two nodes sees it. `note` gets it before either history has changed."""

    role: int  # AS_SOURCE or AS_DESTINATION
    time: int  # A late event counts as simultaneous with the node's newest.
    entry: int  # the partner's place in the node's list of partners
    is_new: bool  # whether the partner is only now joining that list


class Query(NamedTuple):
    """What `read` is asked about."""

    rows: Array  # the source, and then any candidates
    neighbours: Array  # the rows of the partners in the source's newest events, newest first; 0 where it has no more
    time: int


# A label as it reaches one node. A correction takes one count back, and adds another.
LABEL_CHANGE = np.dtype(
    [("row", "i8"), ("time", "i8"), ("block", "i2"), ("counted_class", "i2"), ("role", "i2"), ("change", "i2")]
)


class Input:
    """A named number. With axes it is an array of them, and the description has a {} for each axis."""

    def __init__(self, name: str, description: str, *axes: Axis) -> None:
        self.name, self.description, self.axes = name, description, axes

    def field(self) -> tuple[Any, ...]:
        return self.name, "f4", tuple(map(len, self.axes))

    def described(self) -> Iterator[tuple[str, str]]:
        """The name and the description of each number, in the order in which they lie."""
        for position in itertools.product(*(axis.items() for axis in self.axes)):
            names, words = [name for name, _ in position], [word for _, word in position]
            yield ".".join([self.name, *names]), self.description.format(*words)


class Group:
    """Inputs under one name. Its description has a {} where each input's goes."""

    def __init__(self, name: str, description: str, inputs: Sequence["Input | Group"]) -> None:
        self.name, self.description, self.inputs = name, description, inputs

    def field(self) -> tuple[Any, ...]:
        return self.name, struct_of(self.inputs)

    def described(self) -> Iterator[tuple[str, str]]:
        for each in self.inputs:
            for name, description in each.described():
                yield f"{self.name}.{name}", self.description.format(description)


def struct_of(inputs: Sequence[Input | Group]) -> np.dtype[Any]:
    return np.dtype([each.field() for each in inputs])


class Reader(NamedTuple):
    """Some inputs, and the function that fills them in."""

    inputs: Sequence[Input | Group]
    read: Callable[..., None]


def with_traces(config: Config) -> bool:
    return config.network.traces


@dataclass(frozen=True, kw_only=True)
class InputBlock:
    """One kind of input. All but its name is optional."""

    name: str
    state: np.dtype[Any] | None = None
    note: Callable[..., None] | None = None  # called for each end of an event, and once for a self-loop
    note_label: Callable[..., None] | None = None
    node_inputs: Reader | None = None  # `out` has a struct for each of the query's rows.
    pair_inputs: Reader | None = None  # `out` has a struct for each candidate. The link head reads these.
    ranker_inputs: Reader | None = None  # The same, but only the ranker reads them, so they cost pre-training nothing.
    class_inputs: Reader | None = None  # `out` has one struct. Classifiers read these.
    wanted: Callable[[Config], bool] = with_traces  # whether a new version has the block
    for_task: Callable[[TaskConfig], bool] | None = None  # With this, each task that wants the block has its own.

    def __post_init__(self) -> None:
        if self.for_task and (self.node_inputs or self.pair_inputs or self.ranker_inputs):
            raise TypeError(f"{self.name}: a block of one task can have only class inputs, as all tasks see the others")
        if self.note_label and not self.for_task:
            raise TypeError(f"{self.name}: labels belong to a task, so note_label needs for_task")
