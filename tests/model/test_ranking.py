"""Taste, the ranker, and the figures for top-10 lists."""

import functools

import numpy as np
import pytest
import torch
from scipy import sparse

from benchmarks.streams import clubs, dataset
from model.config import Config
from model.evaluation import lists
from model.evaluation.comparison import compare_lists
from model.evaluation.list_rivals import ease_scores, rival_lists
from model.evaluation.splits import PAPER_SHARES
from model.evaluation.top_k import Truth
from model.events import NO_EVENTS, Dataset, Events
from model.files import dump_model, load_model
from model.ids import node_keys
from model.inference import GraphState, Scope, Trending, Walk
from model.taste.nearest import MOST_SCANNED, NearestItems, cluster_centres
from model.training import ranking_lists
from model.training.pipeline import train
from model.training.trust import TRUSTS, _best
from model.weighted import first_distinct, heaviest, is_among
from tests.deployments import QUICK, trusted_ranker

CLUBS = dataset(clubs(6000))


def run(log=CLUBS, shares=PAPER_SHARES, serving=None, source=None, **settings):
    config = Config.of(**QUICK | {"class_epochs": 0, "ranker": True} | settings)
    return train(log, config, shares, serving=serving, source=source)


@functools.cache
def for_serving():
    with trusted_ranker():
        return run(shares=None)


def taste_inputs(state, source, *candidates):
    nodes = node_keys([source, *candidates])[None]
    inputs = state.backtest(NO_EVENTS, nodes, np.array([state.newest + 1]), lambda view: view.ranker_inputs)[0]
    return dict(zip(for_serving().predictor.layout.ranker_inputs, inputs.T, strict=True))


@pytest.mark.slow
def test_the_ranker_finds_new_items_that_the_link_head_and_trending_miss(monkeypatch):
    monkeypatch.setattr(lists, "FEWEST_SOURCES", 500)
    log = dataset(clubs(10_000, users=500, items=1000, groups=25))
    ranked, plain = run(log).report, run(log, ranker=False).report
    new = ranked["recommend"]["new"]["ndcg"]
    assert new > plain["recommend"]["new"]["ndcg"]
    assert new > 3 * ranked["recommend"]["rivals"]["trending"]["new"]["ndcg"]
    assert ranked["link"]["ap"] > plain["link"]["ap"] - 0.01
    assert ranked["link"]["ranker_trust"] > plain["link"]["ranker_trust"] == 0


def test_no_list_and_no_test_sees_taste_from_its_own_time_or_later(monkeypatch):
    backtest, leads = GraphState.backtest, []

    def noting(state, events, nodes, times, *more):
        if taste := state._table.dynamics.taste:
            leads.append((times.min() - taste.through[0], int(taste.through[0])))
        return backtest(state, events, nodes, times, *more)

    serving = for_serving().predictor  # Its taste has seen every event.
    monkeypatch.setattr(GraphState, "backtest", noting)
    assert run(shares=None, serving=serving, meeting_rates=True).report["comparison"]["recommend"]["cases"] > 50
    assert min(lead for lead, _ in leads) > 0
    assert len({through for _, through in leads}) > 4


def test_a_model_file_keeps_taste_and_the_ranker():
    trained, nodes = for_serving(), [["u1", *(f"i{item}" for item in range(0, 400, 7))]]
    loaded = GraphState.load(dump_model(trained.predictor))
    loaded.update(CLUBS)
    assert trained.predictor.taste.through[0] == CLUBS.events.time[-1]
    np.testing.assert_allclose(loaded.score(nodes), trained.state.score(nodes), atol=1e-5)
    plain = load_model(dump_model(trained.predictor))
    plain.ranker.trust.zero_()
    without = GraphState(plain)
    without.update(CLUBS)
    assert np.abs(without.score(nodes) - loaded.score(nodes)).max() > 0.05


def test_taste_follows_live_events_for_new_sources_and_new_items():
    state = for_serving().state.copy()
    now = state.newest / 1e6 + 1
    state.update([{"src": "newcomer", "dst": item, "time": now} for item in ("i3", "i13", "i23")])
    state.update([{"src": user, "dst": "novelty", "time": now} for user in ("u3", "u13", "u23")])
    same_club, other_club = taste_inputs(state, "newcomer", "i33", "i34")["taste.like.lifetime"]
    assert same_club > other_club + 0.3
    member, outsider = (taste_inputs(state, user, "novelty")["taste.audience_like.lifetime"] for user in ("u33", "u34"))
    assert member > outsider + 0.3
    offered = state.shortlist(
        Walk(node_keys(["newcomer"])[0]),
        node_keys(["i3", "i13", "i23"]),
        state.search(Trending.after(CLUBS.events), Scope()),
    )
    assert np.isin(node_keys(f"i{item}" for item in range(33, 400, 10)), offered.unmet).mean() > 0.9


def test_a_node_that_returns_after_an_erasure_has_none_of_its_old_taste():
    state, erased = GraphState(for_serving().predictor), node_keys(["u3"])[0]
    state.update(Dataset(CLUBS.events[CLUBS.events.src != erased]))
    state.update([{"src": user, "dst": "i4", "time": state.newest / 1e6 + 1e5} for user in ("u3", "stranger")])
    returned, stranger = (taste_inputs(state, user, "i3", "i14") for user in ("u3", "stranger"))
    np.testing.assert_array_equal(list(returned.values()), list(stranger.values()))


@pytest.mark.slow
def test_a_pre_trained_model_with_no_ranker_gets_one_in_fine_tuning():
    assert run(source=run(ranker=False).pretrained).report["link"]["ranker_trust"] > 0


def test_the_sample_of_a_shortlist_stands_for_all_of_it():
    random, weights = np.random.default_rng(0), 1 / (15 + np.arange(300))
    estimates = [(1 / ranking_lists.priority_sample(weights, 40, random)[1]).sum() for _ in range(500)]
    assert np.mean(estimates) == pytest.approx(300, rel=0.03)


@pytest.mark.parametrize(
    ("ndcg", "ap", "trust"),
    [
        ([0.10, 0.12, 0.13, 0.14, 0.139], [0.85, 0.86, 0.87, 0.87, 0.869], 1),
        ([0.60, 0.61, 0.63, 0.65, 0.68], [0.9755, 0.9756, 0.9755, 0.9742, 0.9718], 0.5),
        ([0.30, 0.25, 0.2, 0.2, 0.2], [0.9] * 5, 0),
        ([0.0] * 5, [0.9, 0.8, 0.8, 0.8, 0.8], 0),
    ],
)
def test_the_ranker_is_trusted_as_far_as_lists_gain_and_scores_hold(ndcg, ap, trust):
    assert TRUSTS[_best([np.full(50, each) for each in ndcg], ap)] == trust


def test_figures_by_hand():
    truth = Truth(past=[np.array([1, 1]), np.array([7])], later=[np.array([1, 3, 3, 9]), np.array([7])])
    figures = truth.grade([np.array([1, 2, 3]), np.array([8, 7])]).summary(catalogue=10)
    second = 1 / np.log2(3)
    first_source = (1 + 1 / 2) / (1 + second + 1 / 2)
    assert figures["all"] == pytest.approx(
        {"recall": (2 / 3 + 1) / 2, "ndcg": (first_source + second) / 2, "coverage": 0.5, "sources": 2}
    )
    assert figures["new"] == pytest.approx(
        {"recall": 0.5, "ndcg": second / (1 + second), "coverage": 0.2, "sources": 1}
    )


def test_the_rivals_by_hand():
    pairs = np.array([(1, 10), (1, 10), (1, 11), (2, 10), (2, 12), (3, 13), (4, 13), (5, 13)])
    ranked = rival_lists(Events(*pairs.T, np.arange(8)), np.array([1]), [np.array([10, 10, 11])])
    assert ranked["trending"][0].tolist() == [13, 12, 10, 11]
    assert ranked["most_frequent"][0].tolist() == [10, 11, 13, 12]
    assert first_distinct(ranked["item_to_item"][0], np.array([10, 11])).tolist() == [12, 13]


def test_the_item_to_item_rival_is_ease():
    meetings = (np.random.default_rng(0).random((600, 80)) < np.linspace(0.02, 0.3, 80)).astype(np.float32)
    inverse = np.linalg.inv(meetings.T @ meetings + 500 * np.eye(80))
    exact = meetings[:20] @ (np.eye(80) - inverse / np.diag(inverse))
    found = np.stack(list(ease_scores(sparse.csr_array(meetings), sparse.csr_array(meetings[:20]))))
    unmet = meetings[:20] == 0
    np.testing.assert_allclose(found[unmet], exact[unmet], atol=0.01, rtol=0.06)


def test_the_gate_tells_worse_lists_from_noise():
    random = np.random.default_rng(0)
    serving = random.random(400) * (random.random(400) < 0.2)
    assert compare_lists(serving * 0.7, serving)["clearly_worse"]
    assert not compare_lists(random.permutation(serving) * 0.95, serving)["clearly_worse"]
    assert not compare_lists(serving * 0.99, serving)["clearly_worse"]
    assert compare_lists(serving[:5], serving[:5]) is None


def test_a_large_catalogues_index_finds_what_a_scan_would():
    random, count = np.random.default_rng(0), 2 * MOST_SCANNED
    tastes = random.normal(size=(100, 64))
    directions = torch.nn.functional.normalize(
        torch.tensor(tastes[np.arange(count) % 100] + random.normal(size=(count, 64)))
    )
    directions = directions.float().numpy()
    vectors = directions * random.lognormal(0, 0.3, (count, 1)).astype(np.float32)
    indexed, scanned = NearestItems(vectors, cluster_centres(directions)), NearestItems(vectors, directions[:0])
    assert indexed.index is not None
    found = [np.isin(scanned.search(query, 50), indexed.search(query, 50)).mean() for query in tastes.astype("f4")]
    assert np.mean(found) > 0.9


def test_weights_by_key():
    keys, weights = np.array([5, -7, 5, 0, 9]), np.array([1, 3, 1.5, 2.5, 0])
    assert [part.tolist() for part in heaviest(keys, weights, 9)] == [[-7, 5, 0], [3, 2.5, 2.5]]
    assert heaviest(keys, weights, 2).keys.tolist() == [-7, 5]
    assert first_distinct(keys, np.array([-7])).tolist() == [5, 0, 9]
    assert is_among(keys, np.array([0, 5])).tolist() == [True, False, True, True, False]
