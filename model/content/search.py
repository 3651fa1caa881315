"""Finds the rows that are most like a profile, through an inverted index of their terms."""

import numpy as np

from model.compiled import kernel
from model.content.tables import ContentTables, likeness
from model.events import Array
from model.weighted import highest

SEARCHED_TERMS, SEARCHED_HOLDERS = 40, 40_000  # A search follows a profile's heaviest terms, up to both of these.
FEWEST_OUTDATED, OUTDATED_SHARE = 1000, 0.02


@kernel
def _postings(terms: Array, vocabulary: int) -> tuple[Array, Array]:
    """A counting sort. Returns where each term's rows begin, and the rows."""
    starts = np.zeros(vocabulary + 2, np.int64)
    for term in terms.reshape(-1):
        starts[term + 2] += term > 0
    starts = np.cumsum(starts)
    rows = np.empty(starts[-1], np.int32)
    for row in range(len(terms)):
        for term in terms[row]:
            if term:
                rows[starts[term + 1]] = row
                starts[term + 1] += 1
    return starts, rows


@kernel
def _matches(starts: Array, postings: Array, profile: Array, terms: Array, scale: Array) -> Array:
    products = np.zeros(len(scale), np.float32)
    for term in terms:
        for row in postings[starts[term] : starts[term + 1]]:
            products[row] += profile[term]
    return products * scale


class TermIndex:
    """It is made when first searched. Rows that change afterwards are read one by one, until they are too many."""

    def __init__(self) -> None:
        self.postings: tuple[Array, Array] | None = None
        self.outdated: set[int] = set()

    def outdate(self, rows: Array, size: int) -> None:
        self.outdated.update(rows.tolist())
        if self.postings is None or len(self.outdated) > max(FEWEST_OUTDATED, OUTDATED_SHARE * size):
            self.postings, self.outdated = None, set()

    def products(self, contents: ContentTables, profile: Array, holders: Array) -> Array:
        """Each row's likeness to the profile's heaviest terms. It does not depend on when the index was made."""
        self.postings = self.postings or _postings(contents.terms, len(profile))
        terms = highest(profile, SEARCHED_TERMS)
        terms = np.sort(terms[: 1 + np.searchsorted(np.cumsum(holders[terms]), SEARCHED_HOLDERS)])[::-1].copy()
        products = _matches(*self.postings, profile, terms, contents.scale)
        if self.outdated:
            rows, searched = np.fromiter(self.outdated, np.int64), np.zeros_like(profile)
            searched[terms] = profile[terms]
            products[rows] = likeness(contents, searched, rows)
        return products
