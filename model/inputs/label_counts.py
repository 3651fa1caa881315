"""The labels of one task that are known of a node so far.

A label on an event is also counted on its destination, so a merchant's record knows of the fraud committed there.
"""

import numpy as np

from model.clock import recency
from model.compiled import Struct, kernel
from model.events import Array
from model.inputs.block import Group, Input, InputBlock, Query, Reader
from model.inputs.history import AS_DESTINATION, AS_SOURCE, ROLES

# Only the commonest classes after the usual one are counted.
CLASSES = {"class_1": "the first class to alert on", "class_2": "the second class to alert on"}
COUNTED_CLASSES = len(CLASSES)

STATE = np.dtype([("last", "i8", (COUNTED_CLASSES, len(ROLES))), ("count", "i4", (COUNTED_CLASSES, len(ROLES)))])

COUNTS = [
    Input("any", "whether it has a label of {}, {}", CLASSES, ROLES),
    Input("count", "its labels of {}, {}", CLASSES, ROLES),
    Input("share", "the share of its events with a label of {}, {}", CLASSES, ROLES),
    Input("recency", "how lately it got a label of {}, {}", CLASSES, ROLES),
]
INPUTS: list[Input | Group] = [
    Group("own", "for the node, {}", COUNTS),
    Group("partner", "for the newest partner, {}", COUNTS),
    Input(
        "nearby",
        "its recent partners' share of events with a label of {}, {}, where the node met them {}",
        CLASSES,
        ROLES,
        {f"met_{name}": words for name, words in ROLES.items()},
    ),
]


def note_label(state: Struct, change: Struct) -> None:
    which = change.counted_class, change.role
    if change.change > 0:
        state.last[which] = max(change.time, state.last[which])
    state.count[which] += change.change  # It is negative while a correction is known before the label that it corrects.


@kernel
def _read_counts(state: Struct, node: Struct, time: int, clock: Struct, out: Struct) -> None:
    for counted in range(COUNTED_CLASSES):
        for role in (AS_DESTINATION, AS_SOURCE):
            count = state.count[counted, role]
            if count > 0:
                out.any[counted, role] = 2
                out.count[counted, role] = count
                out.share[counted, role] = 20 * min(count / max(node.count_as[role], 1), 1)
                out.recency[counted, role] = recency(clock, time - state.last[counted, role])


def read(states: Array, histories: Array, query: Query, clock: Struct, out: Array) -> None:
    row, newest = query.rows[0], query.neighbours[0]
    node, inputs = histories[row], out[0]
    _read_counts(states[row], node, query.time, clock, inputs.own)
    _read_counts(states[newest], histories[newest], query.time, clock, inputs.partner)
    for back in range(min(node.count, len(query.neighbours))):
        partner = query.neighbours[back]
        for counted in range(COUNTED_CLASSES):
            for role in (AS_DESTINATION, AS_SOURCE):
                share = max(states[partner].count[counted, role], 0) / (1 + histories[partner].count_as[role])
                inputs.nearby[counted, role, node.recent_role[back]] += 4 * min(share, 1)


BLOCK = InputBlock(
    name="label_counts",
    state=STATE,
    note_label=note_label,
    class_inputs=Reader(INPUTS, read),
    for_task=lambda task: task.label_inputs and task.class_epochs > 0,
)
