"""An input block, as a contributor would write one: how many of a node's events came at night."""

import numpy as np

from model.events import DAY
from model.inputs.block import Input, InputBlock, Reader

STATE = np.dtype([("at_night", "i4")])


def note(state, node, partner, meeting, clock):
    state.at_night += meeting.time % DAY < DAY // 4


def read_nodes(states, histories, query, clock, out):
    for at, row in enumerate(query.rows):
        out[at].events = states[row].at_night


def read_pairs(states, histories, query, clock, out):
    for at in range(len(out)):
        out[at].both = min(states[query.rows[0]].at_night, states[query.rows[1 + at]].at_night)


BLOCK = InputBlock(
    name="night",
    state=STATE,
    note=note,
    node_inputs=Reader([Input("events", "its events before six in the morning")], read_nodes),
    pair_inputs=Reader([Input("both", "the night events that the less active of the two has had")], read_pairs),
)
