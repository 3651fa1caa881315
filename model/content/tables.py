"""Nodes' content as compiled code reads it.

A node's content is a set of *terms*: the words of its texts, its categories, and the ranges that its numbers fall in.
The likeness of two nodes is the cosine of those sets, with each term weighted by its rarity (TF-IDF). Term 0 ends a
set, and row 0 is blank.

Shapes: R rows, V terms in the vocabulary.
"""

from typing import NamedTuple

import numpy as np

from model.compiled import kernel
from model.events import Array
from model.index import row_of

MOST_TERMS = 48  # of one node, which keeps its rarest
GROUPS = 8  # Each of the first attributes has a group of terms to itself, and all the others share the last.
TOPICS = 12  # the numbers that sum up a node's texts for a classifier


class ContentTables(NamedTuple):
    """A node has one row while serving. In a backtest it has one for each state that it has been in."""

    cells: Array  # of the nodes' KeyIndex, which gives each one's newest row
    earlier: Array  # [R] the node's row before this one, or 0
    since: Array  # [R] the time from which the row holds
    terms: Array  # [R, MOST_TERMS]
    scale: Array  # [R] 1 over the length of the weighted set
    values: Array  # [R, TOPICS + attributes] for classifiers
    weights: Array  # [V]
    groups: Array  # [V]


@kernel
def content_row(contents: ContentTables, key: int, time: int) -> int:
    """The row that describes this node to a query at this time."""
    row = row_of(contents.cells, key)
    while row and contents.since[row] >= time:
        row = contents.earlier[row]
    return row


@kernel
def content_rows(contents: ContentTables, keys: Array, time: int) -> Array:
    rows = np.empty(len(keys), np.int64)
    for at in range(len(keys)):
        rows[at] = content_row(contents, keys[at], time)
    return rows


@kernel
def profile_of(contents: ContentTables, rows: Array, shares: Array) -> Array:
    """The sum of these rows' unit vectors, times each term's weight once more, as `likeness` needs it: [V]."""
    profile = np.zeros(len(contents.weights), np.float32)
    for at, row in enumerate(rows):
        for term in contents.terms[row]:
            if not term:
                break
            profile[term] += shares[at] * contents.scale[row] * contents.weights[term] ** 2
    return profile


@kernel
def likeness(contents: ContentTables, profile: Array, rows: Array) -> Array:
    """The product of each of these rows' unit vectors with a profile."""
    products = np.zeros(len(rows), np.float32)
    for at, row in enumerate(rows):
        for term in contents.terms[row]:
            if not term:
                break
            products[at] += profile[term]
        products[at] *= contents.scale[row]
    return products
