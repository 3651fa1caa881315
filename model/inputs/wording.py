"""How an input is put into words, for its description and for the reasons that /classify gives.

A text may hold these names, each after a $: `it` and `other`, for the node that the input is about and the other end;
`value`; `feature`; `source` and `destination`; `class_1` and `class_2`; `kind_1` to `kind_8`;
and `scale_1` to `scale_6`.
"""

from string import Template
from typing import Literal, NamedTuple

from model.clock import SCALES
from model.kinds import MOST_KINDS

NODE, PARTNER = "node", "partner"  # whom a class input can be about

GENERAL_WORDS = {
    "source": "source",
    "destination": "destination",
    "class_1": "the first class to alert on",
    "class_2": "the second class to alert on",
    **{f"kind_{n}": f"kind number {n}, from the commonest" for n in range(1, MOST_KINDS + 1)},
    **{f"scale_{n}": f"time scale {n} of {SCALES}, from short to long" for n in range(1, SCALES + 1)},
}


class Unit(NamedTuple):
    """What an input's number stands for. The input is the natural value times `scale`."""

    kind: Literal["number", "yes_or_no", "share", "gap", "recency", "days", "amount", "attribute", "category"]
    scale: float = 1


NUMBER, YES_OR_NO, SHARE = Unit("number"), Unit("yes_or_no"), Unit("share", 20)
GAP, RECENCY, DAYS = Unit("gap"), Unit("recency"), Unit("days")  # as `in_units` and `recency` give them, and in days
AMOUNT = Unit("amount")  # in the feature's spread
ATTRIBUTE, CATEGORY = Unit("attribute"), Unit("category")  # in the attribute's spread; and about one of its values


class Meaning(NamedTuple):
    description: str
    says: str  # a sentence about one value
    says_of_zero: str  # another for the value 0, if that one would not do
    unit: Unit
    about: str = NODE
    feature: str = ""

    def in_general(self) -> str:
        description = Template(self.description).substitute(GENERAL_WORDS)
        return f"in {self.feature}, {description}" if self.feature else description
