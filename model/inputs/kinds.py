"""A node's events by their kind, and those of a pair. The kinds that a query asks about have inputs of their own."""

import numpy as np

from model.clock import fade
from model.compiled import Struct, kernel
from model.events import Array
from model.inputs.block import Input, InputBlock, Meeting, Query, Reader
from model.inputs.history import AS_DESTINATION, AS_SOURCE, PARTNERS, ROLES, find_partner, main_role
from model.inputs.wording import SHARE, YES_OR_NO, Unit
from model.kinds import MOST_KINDS

FADING_SCALES = (1, 3, 4)  # which of the clock's time scales the counts fade over
MOST_MEETINGS = 0xFF

STATE = np.dtype(
    [
        # These three are by entry in the list of partners. The first two are of the events that the node sent.
        ("partner_kinds", "u1", PARTNERS),  # a mask. It stays first, where the ranker's blocks read it.
        ("sent", "u1", (PARTNERS, MOST_KINDS)),
        ("newest_kind", "u1", PARTNERS),
        ("count", "f4", (len(ROLES), MOST_KINDS)),
        ("decayed", "f4", (len(ROLES), MOST_KINDS, len(FADING_SCALES))),  # as of the node's newest event
    ],
    align=True,
)

KINDS = {f"kind_{n}": f"$kind_{n}" for n in range(1, MOST_KINDS + 1)}
TIME_SCALES = {f"scale_{scale + 1}": f"$scale_{scale + 1}" for scale in FADING_SCALES}
FADED = Unit("number", 4)

NODE_INPUTS = [
    Input("events", "its events of {}", KINDS, says="$it has had $value events of {}"),
    Input(
        "lately",
        f"its events of {{}}, fading over $scale_{FADING_SCALES[1] + 1}",
        KINDS,
        unit=FADED,
        says=f"$it has had about $value events of {{}} over $scale_{FADING_SCALES[1] + 1}",
    ),
    Input("asked", "its events of the kinds asked about", says="$it has had $value events of the target kinds"),
    Input(
        "asked_share",
        "their share of its events",
        unit=SHARE,
        says="$value of $it's events were of the target kinds",
    ),
    Input(
        "asked_lately",
        "its events of the kinds asked about, fading over {}",
        TIME_SCALES,
        unit=FADED,
        says="$it has had about $value events of the target kinds over {}",
    ),
]
PAIR_INPUTS = [
    Input("is_asked", "whether the query asks about {}", KINDS, unit=YES_OR_NO),
    Input("sent", "the source's events of {} with the candidate", KINDS),
    Input("newest", "whether their newest event was of {}", KINDS, unit=YES_OR_NO),
    Input("sent_asked", "the source's events with the candidate of the kinds asked about"),
    Input("newest_asked", "whether their newest event was of those", unit=YES_OR_NO),
]


def note(state: Struct, node: Struct, partner: Struct, meeting: Meeting, clock: Struct) -> None:
    entry, kind, idle = meeting.entry, int(meeting.value), meeting.time - node.last if node.count else 0
    for at, scale in enumerate(FADING_SCALES):
        decay = fade(idle * clock.rates[scale])
        for each in range(MOST_KINDS):
            state.decayed[AS_DESTINATION, each, at] *= decay
            state.decayed[AS_SOURCE, each, at] *= decay
        state.decayed[meeting.role, kind, at] += 1
    state.count[meeting.role, kind] += 1
    if meeting.is_new:
        state.partner_kinds[entry] = 0
        for each in range(MOST_KINDS):
            state.sent[entry, each] = 0
    state.newest_kind[entry] = kind
    if meeting.role == AS_SOURCE:
        state.partner_kinds[entry] |= 1 << kind
        state.sent[entry, kind] = min(state.sent[entry, kind] + 1, MOST_MEETINGS)


@kernel
def _read_node(state: Struct, node: Struct, role: int, time: int, asked: int, clock: Struct, out: Struct) -> None:
    for at, scale in enumerate(FADING_SCALES):
        decay = FADED.scale * fade(max(time - node.last, 0) * clock.rates[scale])
        for kind in range(MOST_KINDS):
            faded = state.decayed[role, kind, at] * decay
            out.asked_lately[at] += faded * (asked >> kind & 1)
            if at == 1:
                out.lately[kind] = faded
    for kind in range(MOST_KINDS):
        out.events[kind] = state.count[role, kind]
        out.asked += state.count[role, kind] * (asked >> kind & 1)
    out.asked_share = SHARE.scale * out.asked / max(node.count_as[role], 1)


def read_nodes(states: Array, histories: Array, query: Query, clock: Struct, out: Array) -> None:
    """Each node is described in the role that it has in the query."""
    for at, row in enumerate(query.rows):
        role = AS_DESTINATION if at else AS_SOURCE if len(query.rows) > 1 else main_role(histories[row])
        _read_node(states[row], histories[row], role, query.time, query.kinds, clock, out[at])


def read_pairs(states: Array, histories: Array, query: Query, clock: Struct, out: Array) -> None:
    src, src_state = histories[query.rows[0]], states[query.rows[0]]
    for at in range(len(out)):
        dst, pair = histories[query.rows[1 + at]], out[at]
        for kind in range(MOST_KINDS):
            pair.is_asked[kind] = query.kinds >> kind & 1
        if not dst.count or not src.count:
            continue
        entry = find_partner(src, dst.key)
        if entry >= 0:
            newest = src_state.newest_kind[entry]
            for kind in range(MOST_KINDS):
                pair.sent[kind] = src_state.sent[entry, kind]
                pair.sent_asked += pair.sent[kind] * pair.is_asked[kind]
        else:  # A busy source has forgotten it, but the candidate may remember.
            entry = find_partner(dst, src.key)
            newest = states[query.rows[1 + at]].newest_kind[entry]
        if entry >= 0:
            pair.newest[newest], pair.newest_asked = 1, pair.is_asked[newest]


BLOCK = InputBlock(
    name="kinds",
    state=STATE,
    note=note,
    node_inputs=Reader(NODE_INPUTS, read_nodes),
    pair_inputs=Reader(PAIR_INPUTS, read_pairs),
    needs="kinds",
)
