"""Recall, NDCG and coverage of top-10 lists, over all destinations and over those that are new to the source."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from model.events import Array
from model.weighted import first_distinct, is_among

TOP = 10
DISCOUNTS = 1 / np.log2(2 + np.arange(TOP))


class Graded(NamedTuple):
    """A figure for each source that had something to find."""

    recall: Array
    ndcg: Array
    offered: int  # the distinct destinations in those sources' lists

    @classmethod
    def of(cls, lists: Sequence[Array], truths: Sequence[Array]) -> "Graded":
        cases = [(top[:TOP], truth) for top, truth in zip(lists, truths, strict=True) if len(truth)]
        hits = [(is_among(top, truth), len(truth)) for top, truth in cases]
        recall = [hit.sum() / wanted for hit, wanted in hits]
        ndcg = [DISCOUNTS[: len(hit)] @ hit / DISCOUNTS[:wanted].sum() for hit, wanted in hits]
        return cls(np.array(recall), np.array(ndcg), len({key for top, _ in cases for key in top.tolist()}))

    def summary(self, catalogue: int) -> dict[str, Any] | None:
        if not len(self.ndcg):
            return None
        means = {"recall": float(self.recall.mean()), "ndcg": float(self.ndcg.mean())}
        return means | {"coverage": self.offered / catalogue, "sources": len(self.ndcg)}


class ListFigures(NamedTuple):
    all: Graded
    new: Graded

    @property
    def ndcg(self) -> Array:
        """The NDCG of every list, of both kinds. Early stopping and the gate follow its mean."""
        return np.append(self.all.ndcg, self.new.ndcg)

    @property
    def quality(self) -> float | None:
        return float(self.ndcg.mean()) if len(self.ndcg) else None

    def summary(self, catalogue: int) -> dict[str, Any]:
        return {"all": self.all.summary(catalogue), "new": self.new.summary(catalogue)}


class Truth:
    """For each source, the destinations of its events before a cut and after it."""

    def __init__(self, past: Sequence[Array], later: Sequence[Array]) -> None:
        self.past, self.all = [np.unique(keys) for keys in past], [np.unique(keys) for keys in later]
        self.new = [first_distinct(*pair) for pair in zip(self.all, self.past, strict=True)]

    def grade(self, ranked: Sequence[Array]) -> ListFigures:
        """Each source's ranking gives both lists: its top, and its top once the past destinations are left out."""
        unmet = [first_distinct(*pair) for pair in zip(ranked, self.past, strict=True)]
        return ListFigures(Graded.of(ranked, self.all), Graded.of(unmet, self.new))
