"""The recommenders that CPDG is compared with. Each is tuned for each measure on a split that ends before the test.

A model is fitted at the cut. For the next event it is given the source's live history and the items' live trend.
"""

import functools
import itertools
from collections.abc import Callable, Iterator

import numpy as np
from implicit.cpu.als import AlternatingLeastSquares
from scipy import linalg, sparse
from threadpoolctl import threadpool_limits

from benchmarks.list_cases import MEASURES, Cases, Exam
from benchmarks.sasrec import sasrec_by_epoch
from model.evaluation.list_rivals import ease_scores, most_frequent
from model.evaluation.top_k import TOP, Graded
from model.events import Array

Scorer = Callable[[Cases], Array]  # gives a score for each case and each item
Settings = Iterator[tuple[object, Scorer]]  # A rival yields each of its settings, or up to the last that is wanted.

LARGEST_INVERSE = 8000
TRENDS = ((3, 1), (14, 1), (14, 0.5))  # each a half-life in days, and a power
HISTORY_HALF_LIVES = (np.inf, 4)


def popularity(exam: Exam, wanted: set | None) -> Settings:
    for days in (1, 3, 14, 60):
        yield (
            days,
            lambda cases, days=days: exam.counts(cases, days).repeat(
                len(cases.past) if cases is exam.at_the_cut else 1, 0
            ),
        )


def own_most_frequent(exam: Exam, wanted: set | None) -> Settings:
    def scores(cases: Cases) -> Array:
        result = np.zeros((len(cases.past), exam.shape[1]), np.float32)
        result += exam.counts(cases, 14)  # This fills a short list.
        for row, past in zip(result, cases.past, strict=True):
            row[most_frequent(past, row.take)[:TOP]] = 1e6 - np.arange(min(TOP, len(set(past))))
        return result

    yield None, scores


def sequential_rules(exam: Exam, wanted: set | None) -> Settings:
    """Ludewig and Jannach, 2018: B follows A with a weight of one over the steps between them."""
    order = np.argsort(exam.events.src[: exam.cut], kind="stable")
    sources, items, size = exam.events.src[order], exam.events.dst[order], exam.shape[1]
    rules = sparse.csr_array((size, size), dtype=np.float32)
    for steps in range(1, 11):
        same = sources[steps:] == sources[:-steps]
        rules += sparse.csr_array(
            (np.full(same.sum(), 1 / steps, "f4"), (items[:-steps][same], items[steps:][same])), rules.shape
        )
    for half_life in (0.3, 2, 20):
        yield half_life, lambda cases, half_life=half_life: (exam.histories(cases, half_life) @ rules).toarray()


def als(exam: Exam, wanted: set | None) -> Settings:
    for setting in itertools.product((32, 128), (3, 20)):
        if wanted is None or setting in wanted:
            factors, confidence = setting
            with threadpool_limits(1, "blas"):
                model = AlternatingLeastSquares(factors, 10, confidence, iterations=8, num_threads=1, random_state=0)
                model.fit(sparse.csr_matrix(exam.meetings), show_progress=False)

            def scores(cases: Cases, model: AlternatingLeastSquares = model) -> Array:
                histories = sparse.csr_matrix(exam.histories(cases))
                return model.recalculate_user(np.arange(len(cases.past)), histories) @ model.item_factors.T

            yield setting, scores


def _variants(exam: Exam, setting: object, product: Callable[[sparse.csr_array], Array], trends: tuple) -> Settings:
    """An item-to-item model with each weighting of the history, and each trend: recent count over whole count."""
    for half_life in HISTORY_HALF_LIVES:
        known: dict[int, Array] = {}
        for days, power in trends:

            def scores(
                cases: Cases,
                half_life: float = half_life,
                days: float = days,
                power: float = power,
                known: dict = known,
            ) -> Array:
                if id(cases) not in known:
                    known[id(cases)] = product(exam.histories(cases, half_life))
                trend = exam.counts(cases, days) / exam.counts(cases, np.inf).clip(1) if days else 1
                return known[id(cases)] * trend**power

            yield (setting, half_life, days, power), scores


def item_knn(exam: Exam, wanted: set | None) -> Settings:
    """A co-occurrence counts less for a busy user, and for popular items."""
    by_user = exam.meetings * (1 + exam.meetings.sum(axis=1)[:, None]) ** -0.5
    for power in (0.25, 0.5):
        scaled = (by_user * (1 + exam.meetings.sum(axis=0)) ** -power).tocsr()

        def product(histories: sparse.csr_array, scaled: sparse.csr_array = scaled) -> Array:
            return (scaled.T @ (histories @ scaled.T).T.toarray()).T - (histories * (scaled**2).sum(axis=0)).toarray()

        yield from _variants(exam, power, product, TRENDS)


def _ease(meetings: sparse.csr_array, ridge: float) -> Callable[[sparse.csr_array], Array]:
    """Exact where either side is small enough to invert. The other logs are sparse, and there iteration is close."""
    users, items = meetings.shape
    if min(users, items) > LARGEST_INVERSE:
        return lambda histories: np.stack(list(ease_scores(meetings, histories, ridge)))
    gram = (meetings.T @ meetings if items <= users else meetings @ meetings.T).toarray()
    inverse = linalg.inv(gram + ridge * np.eye(len(gram), dtype="f4"), assume_a="pos")
    if items <= users:
        return lambda histories: histories - histories @ (inverse / np.diag(inverse))
    solved = meetings.T @ inverse  # Woodbury's identity
    diagonal = 1 - (meetings.T * solved).sum(axis=1)
    return lambda histories: histories - (histories - (meetings.T @ (histories @ solved).T).T) / diagonal


def ease(exam: Exam, wanted: set | None, trends: tuple = ((0, 0),)) -> Settings:
    for ridge in (200, 1000):
        if wanted is None or ridge in {setting[0] for setting in wanted}:
            yield from _variants(exam, ridge, _ease(exam.meetings, ridge), trends)


RIVALS: dict[str, Callable[[Exam, set | None], Settings]] = {
    "Recent popularity": popularity,
    "The user's most frequent": own_most_frequent,
    "Sequential rules": sequential_rules,
    "ALS": als,
    "Item-kNN, with trend": item_knn,
    "EASE": ease,
    "EASE, with trend": functools.partial(ease, trends=TRENDS),
    "SASRec": sasrec_by_epoch,
}


def _tops(scores: Array) -> list[Array]:
    best = np.argpartition(scores, -TOP, axis=1)[:, -TOP:]
    return list(np.take_along_axis(best, np.argsort(-np.take_along_axis(scores, best, 1), axis=1), 1))


def _graded(exam: Exam, scorer: Scorer) -> dict[str, Graded]:
    cases, scores = exam.at_the_cut, scorer(exam.at_the_cut)
    results = {"all": Graded.of(_tops(scores), cases.truth.all)}
    scores[exam.histories(cases).nonzero()] = -np.inf
    results["new"] = Graded.of(_tops(scores), cases.truth.new)
    return results | {"next": Graded.of(_tops(scorer(exam.next_events)), exam.next_events.truth.all)}


def tuned(name: str, inner: Exam, test: Exam) -> dict[str, dict[str, float]]:
    """The rival's figures on the test, with the setting that was best on the inner split for each measure."""
    trials = {setting: _graded(inner, scorer) for setting, scorer in RIVALS[name](inner, None)}
    best = {measure: max(trials, key=lambda setting: trials[setting][measure].ndcg.mean()) for measure in MEASURES}
    wanted = set(best.values())
    tested = {setting: _graded(test, scorer) for setting, scorer in RIVALS[name](test, wanted) if setting in wanted}
    return {measure: test.summary(tested[setting][measure]) for measure, setting in best.items()}
