"""Finds the rows that are most like a profile, through an inverted index of their terms."""

import numpy as np

from model.compiled import kernel
from model.content.tables import ContentTables, likeness
from model.events import Array
from model.weighted import highest, is_among

SEARCHED_TERMS, SEARCHED_HOLDERS = 40, 20_000  # A search follows a profile's heaviest terms, up to both of these.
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
def _matches(starts: Array, postings: Array, profile: Array, terms: Array, sums: Array) -> tuple[Array, Array]:
    """The rows that have any of the terms, and the sum of the profile over those. `sums` is room, and is left zero."""
    rows, found = np.empty((starts[terms + 1] - starts[terms]).sum() + 1, np.int64), 0
    for term in terms:
        for row in postings[starts[term] : starts[term + 1]]:
            rows[found] = row
            found += sums[row] == 0
            sums[row] += profile[term]
    products = np.empty(found, np.float32)
    for at in range(found):
        products[at], sums[rows[at]] = sums[rows[at]], 0
    return rows[:found], products


class TermIndex:
    """It is made when first searched. Rows that change afterwards are read one by one, until they are too many."""

    def __init__(self) -> None:
        self.postings: tuple[Array, Array] | None = None
        self.outdated: set[int] = set()

    def outdate(self, rows: Array, size: int) -> None:
        self.outdated.update(rows.tolist())
        if self.postings is None or len(self.outdated) > max(FEWEST_OUTDATED, OUTDATED_SHARE * size):
            self.postings, self.outdated = None, set()

    def matches(self, contents: ContentTables, profile: Array, holders: Array) -> tuple[Array, Array]:
        """Rows, with their likeness to the profile's heaviest terms. That does not depend on the index's age."""
        if self.postings is None:
            self.postings, self.sums = (
                _postings(contents.terms, len(profile)),
                np.zeros(len(contents.terms), np.float32),
            )
        (terms,) = (profile > 0).nonzero()
        terms = terms[highest(profile[terms], SEARCHED_TERMS)]
        terms = np.sort(terms[: 1 + np.searchsorted(np.cumsum(holders[terms]), SEARCHED_HOLDERS)])[::-1].copy()
        rows, products = _matches(*self.postings, profile, terms, self.sums)
        products *= contents.scale[rows]
        if not self.outdated:
            return rows, products
        changed, searched = np.fromiter(self.outdated, np.int64), np.zeros_like(profile)
        searched[terms], stands = profile[terms], ~is_among(rows, changed)
        return np.append(rows[stands], changed), np.append(products[stands], likeness(contents, searched, changed))
