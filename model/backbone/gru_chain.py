"""torch's GRUCell over a chain of dependent steps, compiled for the CPU.

A busy node makes hundreds of levels of a few steps each, and there torch's cost for each call outweighs the arithmetic.
"""

import numpy as np

from model.backbone.edges import OWN, PARTNER
from model.compiled import kernel
from model.events import Array

F = np.float32


@kernel
def _tanh(x: np.float32) -> np.float32:
    """Gauss's continued fraction, cut at nine terms, which vectorises where the C library's tanh does not."""
    half = min(max(x, F(-9)), F(9)) * F(0.5)
    square = half * half
    top = F(34459425) + square * (F(4729725) + square * (F(135135) + square * (F(990) + square)))
    bottom = F(34459425) + square * (F(16216200) + square * (F(945945) + square * (F(13860) + square * F(45))))
    top *= half
    return F(2) * top * bottom / (top * top + bottom * bottom)  # the double-angle formula


@kernel
def _accumulate(total: Array, values: Array, row: int, weights: Array, start: int, count: int) -> None:
    """total += values[row, :count] @ weights[start : start + count]"""
    whole = count - count % 8
    for k in range(0, whole, 8):
        v, w = values[row, k : k + 8], weights[start + k : start + k + 8]
        a, b, c, d, e, f, g, h = v[0], v[1], v[2], v[3], v[4], v[5], v[6], v[7]
        for j in range(len(total)):
            first = a * w[0, j] + b * w[1, j] + c * w[2, j] + d * w[3, j]
            total[j] += first + e * w[4, j] + f * w[5, j] + g * w[6, j] + h * w[7, j]
    for k in range(whole, count):
        for j in range(len(total)):
            total[j] += values[row, k] * weights[start + k, j]


@kernel
def gru_chain(
    states: Array, reads: Array, context: Array, w_input: Array, b_input: Array, w_hidden: Array, b_hidden: Array
) -> None:
    """Run the steps in order. Step s writes states[s], from the two states that reads[s] names and from context[s].

    The weights come transposed.
    """
    width = len(w_hidden)
    given, held = np.empty(3 * width, F), np.empty(3 * width, F)
    reset, update, fresh = given[:width], given[width : 2 * width], given[2 * width :]
    held_fresh = held[2 * width :]
    for s in range(len(reads)):
        own, partner = reads[s, OWN], reads[s, PARTNER]
        for j in range(3 * width):
            given[j], held[j] = b_input[j], b_hidden[j]
        _accumulate(given, states, partner, w_input, 0, width)
        _accumulate(given, context, s, w_input, width, context.shape[1])
        _accumulate(held, states, own, w_hidden, 0, width)
        for j in range(2 * width):
            given[j] = F(0.5) + F(0.5) * _tanh(F(0.5) * (given[j] + held[j]))
        for j in range(width):
            fresh[j] = _tanh(fresh[j] + reset[j] * held_fresh[j])
        for j in range(width):
            states[s, j] = fresh[j] + update[j] * (states[own, j] - fresh[j])
