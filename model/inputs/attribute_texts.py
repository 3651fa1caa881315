"""The texts among the attributes of a node and of its newest partner, summed up as a few topics."""

from model.compiled import Struct
from model.content.tables import TOPICS
from model.events import Array
from model.inputs.block import OWN, PARTNERS_OWN, Input, InputBlock, Query, Reader, own_and_partner

INPUTS = [
    Input(
        "topic",
        "the weight of {} in its texts",
        {f"number_{n}": f"topic {n}" for n in range(1, TOPICS + 1)},
        says="the wording of the texts that describe $it",
    )
]


def read(states: Array, histories: Array, query: Query, clock: Struct, out: Array) -> None:
    for topic in range(TOPICS):
        out[0].own.topic[topic] = query.attributes[OWN, topic]
        out[0].partner.topic[topic] = query.attributes[PARTNERS_OWN, topic]


BLOCK = InputBlock(
    name="attribute_texts", class_inputs=Reader(own_and_partner(INPUTS), read), for_classes=True, needs="texts"
)
