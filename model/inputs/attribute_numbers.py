"""One numeric attribute of a node and of its newest partner, such as an age or a price."""

import numpy as np

from model.compiled import Struct, kernel
from model.events import Array
from model.inputs.block import OWN, PARTNERS_OWN, Input, InputBlock, Query, Reader, own_and_partner
from model.inputs.wording import ATTRIBUTE, YES_OR_NO

INPUTS = [
    Input("value", "the attribute's value", unit=ATTRIBUTE, says="$it's $feature is $value"),
    Input(
        "missing",
        "whether the attribute is missing",
        unit=YES_OR_NO,
        says="$it has no $feature",
        says_of_zero="$it's $feature is known",
    ),
]


@kernel
def _read_one(value: float, out: Struct) -> None:
    out.missing = np.isnan(value)
    out.value = 0 if out.missing else value


def read(states: Array, histories: Array, query: Query, clock: Struct, out: Array) -> None:
    _read_one(query.attributes[OWN, query.column], out[0].own)
    _read_one(query.attributes[PARTNERS_OWN, query.column], out[0].partner)


BLOCK = InputBlock(name="attribute_number", class_inputs=Reader(own_and_partner(INPUTS), read), for_attribute="number")
