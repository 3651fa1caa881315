"""The labels of one task that are known of a node so far.

A label on an event is also counted on its destination, so a merchant's record knows of the fraud committed there.
"""

import numpy as np

from model.clock import recency
from model.compiled import Struct, kernel
from model.events import Array
from model.inputs.block import Group, Input, InputBlock, Query, Reader, own_and_partner
from model.inputs.history import AS_DESTINATION, AS_SOURCE, ROLES
from model.inputs.wording import RECENCY, SHARE, YES_OR_NO, Unit

# Only the commonest classes after the usual one are counted.
CLASSES = {"class_1": "$class_1", "class_2": "$class_2"}
COUNTED_CLASSES = len(CLASSES)

STATE = np.dtype([("last", "i8", (COUNTED_CLASSES, len(ROLES))), ("count", "i4", (COUNTED_CLASSES, len(ROLES)))])

NONE = "$it has no label of {} {}"
COUNTS = [
    Input(
        "any",
        "whether it has a label of {}, {}",
        CLASSES,
        ROLES,
        unit=YES_OR_NO,
        says="$it has been labelled {} {}",
        says_of_zero=NONE,
    ),
    Input("count", "its labels of {}, {}", CLASSES, ROLES, says="$it has $value labels of {} {}", says_of_zero=NONE),
    Input(
        "share",
        "the share of its events with a label of {}, {}",
        CLASSES,
        ROLES,
        unit=SHARE,
        says="$value of $it's events {1} are labelled {0}",
        says_of_zero=NONE,
    ),
    Input(
        "recency",
        "how lately it got a label of {}, {}",
        CLASSES,
        ROLES,
        unit=RECENCY,
        says="$it got a label of {} {} $value ago",
        says_of_zero=NONE,
    ),
]
INPUTS: list[Input | Group] = [
    *own_and_partner(COUNTS),
    Input(
        "nearby",
        "its recent partners' share of events with a label of {}, {}, where the node met them {}",
        CLASSES,
        ROLES,
        {f"met_{name}": words for name, words in ROLES.items()},
        unit=Unit("number", 4),
        says="the shares of {} among the events of $it's recent partners add up to $value",
    ),
]


def note_label(state: Struct, change: Struct) -> None:
    if change.counted_class >= COUNTED_CLASSES:
        return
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
                out.share[counted, role] = SHARE.scale * min(count / max(node.count_as[role], 1), 1)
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
    for_task=lambda task: task.label_inputs,
)
