"""Random projections of the walks that end at a node, after TPNet (arXiv 2410.04013).

Level 0 is the bits of the node's key as ±1. An event adds the partner's level i - 1 to level i. Levels are stored
as unit vectors with their lengths beside them, and it is the unit vector that is added, so none can overflow.
"""

import numpy as np

from model.compiled import Struct, kernel
from model.events import Array
from model.traces.activity import fade
from model.traces.record import SKETCH_LEVELS, SKETCH_WIDTH

DECAY_SCALE = 4
LEVELS = SKETCH_LEVELS + 1
SKETCH_INPUTS = LEVELS * LEVELS - 1
LIKENESS_INPUTS = 4


@kernel
def unpack_sketch(node: Struct, out: Array) -> None:
    """out: [LEVELS, SKETCH_WIDTH]."""
    size = np.float32(SKETCH_WIDTH**-0.5)
    for at in range(SKETCH_WIDTH):
        out[0, at] = size if node.key >> at & 1 else -size
    for level in range(SKETCH_LEVELS):
        for at in range(SKETCH_WIDTH):
            out[level + 1, at] = node.sketch[level, at]


@kernel
def note_sketch(node: Struct, partner: Array, time: int, clock: Struct) -> None:
    """`partner` is the other node's unpacked sketch from before the event."""
    decay = fade((time - node.last) * clock.rates[DECAY_SCALE]) if node.count else np.float32(0)
    for level in range(SKETCH_LEVELS):
        kept = np.float32(node.sketch_norm[level] * decay)
        squares = np.float32(0)
        for at in range(SKETCH_WIDTH):
            squares += (node.sketch[level, at] * kept + partner[level, at]) ** 2
        norm = np.sqrt(squares)
        scale = np.float32(1 / norm if norm > 1e-6 else 0)
        node.sketch_norm[level] = norm
        for at in range(SKETCH_WIDTH):
            node.sketch[level, at] = (node.sketch[level, at] * kept + partner[level, at]) * scale


@kernel
def _cosine(sketches: Array, first: int, i: int, second: int, j: int) -> float:
    total = np.float32(0)
    for at in range(SKETCH_WIDTH):
        total += sketches[first, i, at] * sketches[second, j, at]
    return np.float32(1.25) + total  # type: ignore[return-value]


@kernel
def read_sketches(sketches: Array, src: int, dst: int, out: Array) -> None:
    """The Gram matrix of two unpacked sketches, shifted to be positive."""
    for at in range(1, LEVELS * LEVELS):
        out[at - 1] = _cosine(sketches, src, at // LEVELS, dst, at % LEVELS)


@kernel
def read_likeness(sketches: Array, partner: int, dst: int, out: Array) -> None:
    """How much a candidate is like one of the source's recent partners."""
    out[0] = _cosine(sketches, partner, 0, dst, 2)
    out[1] = _cosine(sketches, partner, 2, dst, 0)
    out[2] = _cosine(sketches, partner, 1, dst, 1)
    out[3] = _cosine(sketches, partner, 2, dst, 2)
