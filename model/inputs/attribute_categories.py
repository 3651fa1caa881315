"""One categorical attribute of a node and of its newest partner, such as a plan or a country."""

import numpy as np

from model.compiled import Struct, kernel
from model.events import Array
from model.inputs.block import OWN, PARTNERS_OWN, Input, InputBlock, Query, Reader, own_and_partner
from model.inputs.wording import CATEGORY

NAMED_VALUES = 16
SAYS = "$it's $feature is $value"  # All the inputs come to the same sentence, and so to one reason.

INPUTS = [
    Input(
        "has",
        "whether the attribute has its {}",
        {f"value_{n}": f"value number {n}, from the commonest" for n in range(1, NAMED_VALUES + 1)},
        unit=CATEGORY,
        says=SAYS,
    ),
    Input("place", "the value's place from the commonest, or 0 if it is missing", unit=CATEGORY, says=SAYS),
]


@kernel
def _read_one(place: float, out: Struct) -> None:
    if not np.isnan(place):
        out.place = 1 + place
        if place < NAMED_VALUES:
            out.has[int(place)] = 1


def read(states: Array, histories: Array, query: Query, clock: Struct, out: Array) -> None:
    _read_one(query.attributes[OWN, query.column], out[0].own)
    _read_one(query.attributes[PARTNERS_OWN, query.column], out[0].partner)


BLOCK = InputBlock(
    name="attribute_category", class_inputs=Reader(own_and_partner(INPUTS), read), for_attribute="category"
)
