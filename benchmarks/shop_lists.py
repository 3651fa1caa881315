"""What kinds and catalogues add to top-10 lists. The lists come by the evaluator, which a test holds to /recommend."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer

from benchmarks.shop_logs import INNER, TEST, Shop, shop
from model.evaluation.by_source import BySource
from model.evaluation.list_rivals import rival_lists
from model.evaluation.lists import ListEvaluator
from model.evaluation.top_k import TOP, Graded
from model.events import Array, Events
from model.kinds import target_events
from model.weighted import first_distinct

MOST_SOURCES = 4000
HIDDEN_SHARE = 0.1
PURCHASE = ["purchase"]

Span = tuple[float, float]


def _evaluator(log: Shop, kinds: list[str], seed: int = 0) -> ListEvaluator:
    targets = log.cut + np.flatnonzero(target_events(log.later, kinds))
    return ListEvaluator(log.events, targets, seed, MOST_SOURCES, cut=log.cut)


def with_kinds(data: Path, seed: int, name: str, variant: str, span: Span = TEST) -> dict[str, float]:
    """NDCG@10 for later purchases. Every variant is graded on the same sources."""
    log = shop(data, name, span)
    evaluator = _evaluator(log, PURCHASE)
    if variant == "carted":
        return {"ndcg": float(evaluator.truth.grade(_carted(log, evaluator)).all.ndcg.mean())}
    if variant == "rivals":
        lists = rival_lists(log.before, evaluator.sources, evaluator.past).values()
        return {"ndcg": max(float(evaluator.truth.grade(each).all.ndcg.mean()) for each in lists)}
    if variant == "hidden":
        log = replace(log, events=replace(log.events, tags={}))
    elif variant == "purchases":
        log = log.only(target_events(log.events, PURCHASE))
        sent, evaluator.before = BySource(log.before), log.before
        evaluator.past = [sent.destinations(source, 0, log.cut) for source in evaluator.sources]
        evaluator.own_events = [sent.positions_of(source, 0, log.cut) for source in evaluator.sources]
    state = log.trained(seed=seed, meeting_rates=False, **{"target_kinds": PURCHASE} if variant == "kinds" else {})
    return {"ndcg": float(evaluator.figures(state).all.ndcg.mean())}


def _carted(log: Shop, evaluator: ListEvaluator) -> list[Array]:
    """What each source has carted and not bought, newest first; then what else it has seen; then trending purchases."""
    before, kinds, lists = log.before, log.before.tags["kind"], []
    (trending,) = rival_lists(before[kinds == "purchase"], before.src[:1], [before.dst[: 10 * TOP]])["trending"]
    sent = BySource(before)
    for source in evaluator.sources:
        own = sent.positions_of(source, 0, log.cut)[::-1]
        carted, seen, bought = (
            before.dst[own[which]] for which in (kinds[own] == "cart", ..., kinds[own] == "purchase")
        )
        lists.append(first_distinct(np.concatenate([carted, seen, trending]), bought))
    return lists


def with_catalogue(data: Path, seed: int, name: str, variant: str, span: Span = TEST) -> dict[str, float]:
    log = shop(data, name, span)
    figures = _evaluator(log, []).figures(
        log.trained(with_catalogue=variant == "catalogue", seed=seed, meeting_rates=False)
    )
    return {"all": float(figures.all.ndcg.mean()), "new": float(figures.new.ndcg.mean())}


def unseen_items(data: Path, seed: int, name: str, span: Span = TEST) -> dict[str, float]:
    """Recall@10 among a tenth of the items, whose events training and the state never get, for their later buyers."""
    whole = shop(data, name, span)
    hidden, sources, truths = _hidden_items(whole, seed)
    log = whole.only(~np.isin(whole.events.dst, hidden))
    scores = log.trained(with_catalogue=True, seed=seed, meeting_rates=False).score(
        np.column_stack([sources, np.tile(hidden, (len(sources), 1))])
    )

    inner = shop(data, name, INNER)
    settings = [(power, offset) for power in (1, 2, 4) for offset in (1, 4, 1000)]
    best = max(settings, key=lambda each: _text_recall(inner, seed, *each))
    return {
        "cpdg": _recall(hidden, scores, truths),
        "text": _text_recall(whole, seed, *best),
        "chance": TOP / len(hidden),
    }


def _hidden_items(log: Shop, seed: int) -> tuple[Array, Array, list[Array]]:
    """The items, the sources that have a history and later buy one of them, and which each buys."""
    items, random = np.intersect1d(log.events.dst, [each.key for each in log.catalogue]), np.random.default_rng(seed)
    hidden = items[random.random(len(items)) < HIDDEN_SHARE]
    wanted, known = log.later[np.isin(log.later.dst, hidden)], log.before.src[~np.isin(log.before.dst, hidden)]
    sources, later = np.intersect1d(wanted.src, known), BySource(wanted)
    return hidden, sources, [np.unique(later.destinations(source, 0, len(wanted))) for source in sources]


def _recall(hidden: Array, scores: Array, truths: list[Array]) -> float:
    return float(Graded.of(hidden[np.argsort(-scores, axis=1, kind="stable")], truths).recall.mean())


def _text_recall(log: Shop, seed: int, power: int, offset: int) -> float:
    """The sum over a source's items of TF-IDF cosine to a power, each weighted by 1 / (offset + its newer items)."""
    hidden, sources, truths = _hidden_items(log, seed)
    row_of = {each.key: row for row, each in enumerate(log.catalogue)}
    vectors = TfidfVectorizer(binary=True, min_df=2).fit_transform(
        " ".join(each.attributes.values()) for each in log.catalogue
    )
    before: Events = log.before[~np.isin(log.before.dst, hidden) & np.isin(log.before.dst, list(row_of))]
    sent, histories = BySource(before), sparse.lil_array((len(sources), len(row_of)))
    for at, source in enumerate(sources):
        for newer, item in enumerate(first_distinct(sent.destinations(source, 0, len(before))[::-1].copy(), hidden)):
            histories[at, row_of[item]] = 1 / (offset + newer)
    cosines = (vectors @ vectors[[row_of[key] for key in hidden]].T).toarray()
    return _recall(hidden, histories.tocsr() @ cosines**power, truths)
