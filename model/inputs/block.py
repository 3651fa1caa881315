"""What an input block is made of: the state that it keeps for each node, its named inputs, and its functions.

A block's module defines `BLOCK`. Its functions are plain Python that Numba can compile, with these signatures:

    note(state, node, partner, meeting, clock)
    note_label(state, change)
    read(states, histories, query, clock, out)

The `read` of a block's ranker inputs also gets a `ForRanker`, as a last argument.

`state` is the block's part of one node's record, and `states` holds that by row. `node` and `partner` are histories.
`out` is an array of structs, with a field for each input, and starts at zero.

Only class inputs may be negative. None needs scaling, since the model is shown log(1 + |x|), with the sign of x.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from model.config import Config, TaskConfig
from model.content.tables import ContentTables
from model.events import Array
from model.inputs.wording import NODE, NUMBER, PARTNER, Meaning, Unit
from model.taste.tables import SourceTaste, TasteTables

Axis = Mapping[str, str]  # for each position along an axis, its name and the words that describe it


class Meeting(NamedTuple):
    """An event as one of its two nodes sees it. `note` gets it before either history has changed."""

    role: int  # AS_SOURCE or AS_DESTINATION
    time: int  # A late event counts as simultaneous with the node's newest.
    entry: int  # the partner's place in the node's list of partners
    is_new: bool  # whether the partner is only now joining that list
    value: float  # of the block's feature: a number in the feature's spread, or a text's hash. It is NaN if missing.
    # A block that needs kinds gets the code of the event's kind as its value.


class Query(NamedTuple):
    """What `read` is asked about."""

    rows: Array  # the source, and then any candidates
    neighbours: Array  # the rows of the partners in the source's newest events, newest first; 0 where it has no more
    time: int
    kinds: int  # a mask of the kinds of event that it asks about
    attributes: Array  # for class inputs, the content values of the node and of its newest partner
    column: int  # where the block's attribute lies among those


OWN, PARTNERS_OWN = 0, 1  # the rows of a query's attributes


class ForRanker(NamedTuple):
    """What the ranker's inputs read besides records. The last two go by entry in the source's list of partners."""

    taste: TasteTables
    contents: ContentTables
    source: SourceTaste
    keys: Array  # of the query's nodes, since one that is in no event has no record to tell it
    liked_kinds: int  # a mask of the kinds that are not negative
    partner_kinds: Array  # a mask of the kinds that the source has sent
    is_wanted: Array  # 1 where the source has sent an event, and none of a negative kind


# A label as it reaches one node. A correction takes one count back, and adds another.
LABEL_CHANGE = np.dtype(
    [
        ("row", "i8"),
        ("time", "i8"),  # when it became known
        ("about", "i8"),  # the time that it describes
        ("delay", "i8"),  # the task's label_delay
        ("block", "i2"),
        ("counted_class", "i2"),
        ("role", "i2"),
        ("change", "i2"),
    ]
)


class Input:
    """A named number. With axes it is an array of them, and each of its texts has a {} for each axis.

    `says` is the sentence that gives it as a reason. `wording.py` lists what a text may refer to.
    """

    def __init__(
        self, name: str, description: str, *axes: Axis, unit: Unit = NUMBER, says: str = "", says_of_zero: str = ""
    ) -> None:
        self.name, self.axes, self.unit = name, axes, unit
        says = says or f"for $it, {description}: $value"
        self.texts = (description, says, says_of_zero or says)

    def field(self) -> tuple[Any, ...]:
        return self.name, "f4", tuple(map(len, self.axes))

    def meanings(self) -> Iterator[tuple[str, Meaning]]:
        """The name and the meaning of each number, in the order in which they lie."""
        for position in itertools.product(*(axis.items() for axis in self.axes)):
            names, words = [name for name, _ in position], [word for _, word in position]
            description, says, says_of_zero = (text.format(*words) for text in self.texts)
            yield ".".join([self.name, *names]), Meaning(description, says, says_of_zero, self.unit)


class Group:
    """Inputs under one name. Its description has a {} where each input's goes."""

    def __init__(self, name: str, description: str, inputs: Sequence["Input | Group"], about: str = NODE) -> None:
        self.name, self.description, self.inputs, self.about = name, description, inputs, about

    def field(self) -> tuple[Any, ...]:
        return self.name, struct_of(self.inputs)

    def meanings(self) -> Iterator[tuple[str, Meaning]]:
        for each in self.inputs:
            for name, meaning in each.meanings():
                description = self.description.format(meaning.description)
                yield f"{self.name}.{name}", meaning._replace(description=description, about=self.about)


def of_partner(inputs: Sequence[Input]) -> Group:
    return Group("partner", "for the newest partner, {}", inputs, PARTNER)


def own_and_partner(inputs: Sequence[Input]) -> list[Input | Group]:
    """The same class inputs for the node, and for the other end of its newest event."""
    return [Group("own", "for the node, {}", inputs), of_partner(inputs)]


def struct_of(inputs: Sequence[Input | Group]) -> np.dtype[Any]:
    return np.dtype([each.field() for each in inputs])


class Reader(NamedTuple):
    """Some inputs, and the function that fills them in."""

    inputs: Sequence[Input | Group]
    read: Callable[..., None]


def with_traces(config: Config) -> bool:
    return config.network.traces


def with_ranker(config: Config) -> bool:
    return config.network.traces and config.finetune.ranker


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
    for_classes: bool = False  # whether a version has it only when it has a classifier
    for_feature: Literal["number", "text"] | None = None  # The same, and each feature of this kind has its own.
    for_attribute: Literal["number", "category"] | None = None  # The same, for each attribute of this type.
    needs: Literal["kinds", "attributes", "texts"] | None = None  # A version whose log has none lacks the block.

    @property
    def serves_classifiers(self) -> bool:
        return bool(self.for_task or self.for_classes or self.for_feature or self.for_attribute)

    def __post_init__(self) -> None:
        if self.serves_classifiers and (self.node_inputs or self.pair_inputs or self.ranker_inputs):
            raise TypeError(f"{self.name}: a block for classifiers can have only class inputs")
        if self.note_label and not self.for_task:
            raise TypeError(f"{self.name}: labels belong to a task, so note_label needs for_task")
