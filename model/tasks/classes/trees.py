"""Boosted trees over a classifier's named inputs, as a model keeps them and answers with them.

They split only on inputs that need no weights. Those are exact, so a live answer takes the branches that the test took.
Shapes: Q queries, I inputs, C classes, T trees, N nodes in all trees.
"""

from typing import NamedTuple

import numpy as np

from model.compiled import kernel
from model.events import Array

LEAF = -1


class Trees(NamedTuple):
    bias: Array  # [C] the logits before any tree
    roots: Array  # [T]
    outputs: Array  # [T] the class whose logit each tree adds to
    inputs: Array  # [N] the input that a node splits on, or LEAF
    thresholds: Array  # [N]
    children: Array  # [N, 2] for an input up to the threshold, and for one above it
    values: Array  # [N] the mean leaf value of the training examples that came this way


@kernel
def _child(trees: Trees, node: int, row: Array) -> int:
    return trees.children[node, int(row[trees.inputs[node]] > trees.thresholds[node])]


@kernel
def tree_logits(trees: Trees, rows: Array) -> Array:
    """[Q, I] -> [Q, C]."""
    logits = np.empty((len(rows), len(trees.bias)), np.float32)
    for query in range(len(rows)):
        row, total = rows[query], trees.bias.copy()
        for tree in range(len(trees.roots)):
            node = trees.roots[tree]
            while trees.inputs[node] != LEAF:
                node = _child(trees, node, row)
            total[trees.outputs[tree]] += trees.values[node]
        logits[query] = total
    return logits


@kernel
def tree_effects(trees: Trees, rows: Array, weights: Array) -> Array:
    """How far each input moved a weighted sum of the logits from its mean: [Q, I], [Q, C] -> [Q, I].

    Each split on a query's way credits its input with the change in the mean leaf value (Saabas, 2014).
    """
    effects = np.zeros(rows.shape)
    for query in range(len(rows)):
        for tree in range(len(trees.roots)):
            node, weight = trees.roots[tree], weights[query, trees.outputs[tree]]
            while weight and trees.inputs[node] != LEAF:
                child = _child(trees, node, rows[query])
                effects[query, trees.inputs[node]] += weight * (trees.values[child] - trees.values[node])
                node = child
    return effects
