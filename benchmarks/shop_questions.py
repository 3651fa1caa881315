"""Similar items, baskets, reasons, audiences and `within`, through GraphState as the API asks it."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from scipy import sparse

from benchmarks.shop_logs import INNER, TEST, Shop, shop
from benchmarks.streams import real
from model.config import Config
from model.evaluation.by_source import BySource
from model.evaluation.links import LinkEvaluator
from model.evaluation.meetings import have_met
from model.evaluation.metrics import link_metrics
from model.evaluation.negatives import DYGLIB_BATCH, past_pairs
from model.evaluation.splits import Shares, Split
from model.evaluation.top_k import TOP, Graded
from model.events import DAY, NOTHING, SECOND, Array, Events
from model.index import KeyIndex
from model.inference import Anchor, GraphState, Scope, Trending, Walk
from model.training.pipeline import train
from model.weighted import highest

CASES, SOURCES, DESTINATIONS = 3000, 600, 300
DYGLIB_SHARES, DYGLIB_TEST_SEED = Shares(0.55, 0.15, 0.15, 0.15), 2

TITLES = {
    "similar": "Basket-mates, NDCG@10: `/similar`",
    "plain_knn": "The same NDCG@10: item-kNN",
    "tuned_knn": "The same NDCG@10: item-kNN, tuned, with trend",
    "basket": "The rest of a visitor's basket, NDCG@10: `/recommend`",
    "basket_knn": "The same NDCG@10: item-kNN, tuned, with trend",
    "audience": "An item's buyers, NDCG@10: `/audience`",
    "audience_rule": "The same NDCG@10: its past buyers, by a fading count",
    "ratio_top": "Predicted over observed meetings: each source's top 10",
    "ratio_past": "The same: pairs that have met",
    "ratio_trending": "The same: any source with a trending item",
    "reason_fall": "A suggestion's logit falls, without its first reason, by",
    "other_fall": "The same, without another earlier item",
}

Span = tuple[float, float]


def _baskets(events: Events) -> Array:
    """The number of each event's basket: all that one source has at one time."""
    return np.unique(np.column_stack([events.src, events.time]), axis=0, return_inverse=True)[1]


def _basket_cases(log: Shop) -> list[tuple[int, Array]]:
    """Lines of later baskets: each an item that was known at the cut, with the rest of its basket."""
    later, cases = log.later, []
    basket = _baskets(later)
    for at in np.random.default_rng(0).permutation(np.flatnonzero(np.isin(later.dst, log.before.dst))):
        if len(mates := np.setdiff1d(later.dst[basket == basket[at]], later.dst[at])):
            cases.append((int(later.dst[at]), mates))
        if len(cases) == CASES:
            break
    return cases


def item_knn(log: Shop, by_basket: bool, half_life: float, exponent: float, trend: float) -> Callable[[Array], Array]:
    """Ranks items by their summed similarity to some. At an exponent of 0.5 that is the cosine, and at 0 the count."""
    before, index = log.before, KeyIndex()
    items, ages = index.add(before.dst), (before.time[-1] - before.time) / DAY
    rows = _baskets(before) if by_basket else KeyIndex().add(before.src)
    _, newest = np.unique((rows << 32 | items)[::-1], return_index=True)
    newest = len(items) - 1 - newest
    matrix = sparse.csc_array((0.5 ** (ages[newest] / half_life / 2), (rows[newest], items[newest])))
    counts, together, keys = 1 + (matrix**2).sum(axis=0), (matrix.T @ matrix).tocsr(), index.keys()
    boost = counts**-exponent * ((0.01 + np.bincount(items, 0.5 ** (ages / 14))) / counts) ** trend

    def ranked(anchors: Array) -> Array:
        own = index.find(anchors)
        scores = counts[own] ** -0.5 @ together[own] * boost
        scores[own] = 0
        return keys[highest(scores, TOP)]

    return ranked


def _tuned_knn(data: Path, name: str, log: Shop, grade: Callable[[Shop, Callable[[Array], Array]], float]) -> float:
    inner = shop(data, name, INNER)
    settings = [
        (by_basket, half_life, exponent, trend)
        for by_basket in (True, False)
        for half_life in (14, 45, 1e6)
        for exponent in (0, 0.25, 0.5)
        for trend in (0, 0.5, 1)
    ]
    return grade(log, item_knn(log, *max(settings, key=lambda each: grade(inner, item_knn(inner, *each)))))


def _similar_ndcg(cases: list[tuple[int, Array]], ranked: Callable[[Array], Array]) -> float:
    lists = {item: ranked(np.array([item])) for item in {item for item, _ in cases}}
    return float(Graded.of([lists[item] for item, _ in cases], [mates for _, mates in cases]).ndcg.mean())


def _best(state: GraphState, keys: Array, scores: Callable[[Array], Array]) -> Array:
    keys = keys[state.can_be_offered(keys, state.newest + 1)]
    return keys[np.argsort(-scores(keys), kind="stable")[:TOP]]


def _recommended(state: GraphState, trending: Trending, source: int, past: Array, *, unmet: bool) -> Array:
    shortlist = state.shortlist(Walk(source), past, state.search(trending, Scope()))
    return _best(
        state, shortlist.unmet if unmet else shortlist.keys, lambda keys: state.score(np.append(source, keys)[None])[0]
    )


def _visit(state: GraphState, items: Array) -> Array:
    """The records after an anonymous visitor, whose key is 1, has had these items."""
    return state.records_after(Events(np.ones(len(items), np.int64), items, np.full(len(items), state.newest + 1)))


def shop_questions(data: Path, seed: int, name: str, span: Span = TEST) -> dict[str, float]:
    log = shop(data, name, span)
    state, trending = log.trained(with_catalogue=True, seed=seed), Trending.after(log.before)
    cases = {id(each.events): _basket_cases(each) for each in (log, shop(data, name, INNER))}

    def similar(anchors: Array) -> Array:
        similarity = state.similarity(Anchor(int(anchors[0]), is_source=False), state.search(trending, Scope()))
        return _best(state, similarity.candidates(), similarity.scores)

    def for_visitor(items: Array) -> Array:
        with state.supposing(_visit(state, items)):
            return _recommended(state, trending, 1, items, unmet=True)

    def grade_similar(log: Shop, ranked: Callable[[Array], Array]) -> float:
        return _similar_ndcg(cases[id(log.events)], ranked)

    def grade_baskets(log: Shop, ranked: Callable[[Array], Array]) -> float:
        """Up to three items of a basket are given, and the others are to be found."""
        some = [(item, mates) for item, mates in cases[id(log.events)] if len(mates) > 2][:SOURCES]
        lists = [ranked(np.append(item, mates[:2])) for item, mates in some]
        return float(Graded.of(lists, [mates[2:] for _, mates in some]).ndcg.mean())

    return {
        "similar": grade_similar(log, similar),
        "plain_knn": grade_similar(log, item_knn(log, True, 1e6, 0.5, 0)),
        "tuned_knn": _tuned_knn(data, name, log, grade_similar),
        "basket": grade_baskets(log, for_visitor),
        "basket_knn": _tuned_knn(data, name, log, grade_baskets),
        **_reasons(state, log, trending),
        **_audiences(state, log),
        **_calibration(state, log, trending),
    }


def _reasons(state: GraphState, log: Shop, trending: Trending) -> dict[str, float]:
    """How far the first suggestion's logit falls when its first reason leaves a visit of ten items, or another item."""
    sent, random, falls = BySource(log.before), np.random.default_rng(0), []

    def logit(items: Array, suggestion: Array) -> float:
        with state.supposing(_visit(state, items)):
            return float(torch.from_numpy(state.score(np.append(1, suggestion)[None])).logit())

    for source in random.permutation(np.unique(log.before.src))[:SOURCES]:
        if len(items := random.permutation(np.unique(sent.destinations(source, 0, log.cut)[-10:]))) > 2:
            with state.supposing(_visit(state, items)):
                first = _recommended(state, trending, 1, items, unmet=True)[:1]
                (reasons,) = state.reasons(1, items, NOTHING, first, state.newest + 1)
            if len(reasons.keys):
                left_out = (reasons.keys[0], random.choice(items[items != reasons.keys[0]]))
                falls.append([logit(items, first) - logit(items[items != each], first) for each in left_out])
    return dict(zip(("reason_fall", "other_fall"), np.mean(falls, axis=0).tolist(), strict=True))


def _window(state: GraphState, log: Shop) -> float:
    return min(int(log.later.time[-1]) - state.newest, state.description.longest_window, 7 * DAY) / SECOND


def _audiences(state: GraphState, log: Shop) -> dict[str, float]:
    """NDCG@10 for the sources that meet a destination in the window. The rule takes its own, by a fading count."""
    seconds, before, busy = _window(state, log), log.before, Trending.of(log.before.src[::-1])
    later, lists, rivals, truths = log.later.before(int(state.newest + seconds * SECOND)), [], [], []
    for item in np.random.default_rng(0).permutation(np.intersect1d(later.dst, before.dst))[:DESTINATIONS]:
        keys = state.audience(Walk(item), state.search(busy, Scope()))
        pairs = np.column_stack([keys, np.full(len(keys), item)])
        lists.append(keys[np.argsort(-state.meeting_probability(pairs, seconds)[:, 0])])
        (own,) = np.nonzero(before.dst == item)
        buyers, buyer_of = np.unique(before.src[own], return_inverse=True)
        weights = np.bincount(buyer_of, 0.5 ** ((before.time[-1] - before.time[own]) / (60 * DAY)))
        rivals.append(np.append(buyers[np.argsort(-weights)], busy.keys[~np.isin(busy.keys, buyers)]))
        truths.append(np.unique(later.src[later.dst == item]))
    return {
        "audience": float(Graded.of(lists, truths).ndcg.mean()),
        "audience_rule": float(Graded.of(rivals, truths).ndcg.mean()),
    }


def _calibration(state: GraphState, log: Shop, trending: Trending) -> dict[str, float]:
    """Predicted over observed meetings in the window after the cut. The sources are drawn from all the earlier ones."""
    before, random, sent = log.before, np.random.default_rng(0), BySource(log.before)
    sources, seconds = random.permutation(np.unique(before.src))[:CASES], _window(state, log)
    tops = [_recommended(state, trending, each, sent.destinations(each, 0, log.cut), unmet=False) for each in sources]
    populations = {
        "top": np.concatenate(
            [np.column_stack([np.full(len(top), each), top]) for each, top in zip(sources, tops, strict=True)]
        ),
        "past": random.permutation(np.unique(before.ends, axis=0))[:100_000],
        "trending": np.column_stack([random.choice(sources, 200_000), random.choice(trending.keys[:50], 200_000)]),
    }
    later = log.later.before(int(state.newest + seconds * SECOND))
    ratio = lambda pairs: float(state.meeting_probability(pairs, seconds).sum() / max(have_met(pairs, later).sum(), 1))  # noqa: E731
    return {f"ratio_{name}": ratio(pairs) for name, pairs in populations.items()}


def past_partners(data: Path, seed: int, name: str) -> dict[str, float]:
    """AP against DyGLib's historical negatives, by `within` with the window that does best on validation."""
    log, config = real(data, name), Config.of(protocol="dyglib", class_epochs=0, seed=seed)
    predictor, events = train(log, config, DYGLIB_SHARES).predictor, log.events
    split, longest = Split.of(events, DYGLIB_SHARES, config), predictor.description.longest_window
    windows = [longest // 4**step for step in range(9)]

    def read(view):
        by_window = map(partial(predictor.meeting_probability, view), windows)
        return torch.cat([predictor.link(view).double(), *by_window], dim=1)

    def precisions(targets: Array) -> list[float]:
        test = LinkEvaluator(events, targets, config)
        false = past_pairs(test.ends, events.time, targets, np.random.default_rng(DYGLIB_TEST_SEED))
        pairs, times = test.keys[np.concatenate([test.true, false])], np.tile(test.times, 2)
        scores = test.move_to_cut(GraphState(predictor)).backtest(
            events[len(test.lists.before) : targets[-1] + 1], pairs, times, read
        )
        return [link_metrics(*np.split(column, 2), DYGLIB_BATCH)["ap"] for column in scores.T]

    (_, *validated), (by_score, *tested) = precisions(split.validation), precisions(split.test)
    best = int(np.argmax(validated))
    return {"ap": tested[best], "seconds": windows[best] / SECOND, "by_score": by_score, "validation": validated[best]}
