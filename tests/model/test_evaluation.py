import numpy as np
import pytest
from hypothesis import given

from model.config import Config
from model.evaluation.comparison import compare
from model.evaluation.metrics import link_metrics, ranking_metrics, ranks
from model.evaluation.negatives import distinct_others, own_past_partners, past_pairs
from model.evaluation.rules import latest_repeat
from model.evaluation.splits import Shares, Split, serving_shares
from model.tasks.classes.metrics import class_metrics, ranking
from tests.model.graphs import SHOP, triples
from tests.model.test_training import run


def test_a_constant_scorer_with_100_negatives_has_an_mrr_of_1_in_51():
    assert ranking_metrics(ranks(np.zeros((5, 101)))) == {"mrr": pytest.approx(1 / 51), "hits_at_10": 0}


def test_ranking_against_more_than_all_takes_every_other_destination_once():
    drawn = distinct_others(np.array([2, 5, 7, 9]), np.array([5, 9]), 100, np.random.default_rng(0))
    assert np.sort(drawn).tolist() == [[2, 7, 9], [2, 5, 7]]
    link = run(rank_against=1000).report["link"]
    assert link["ranked_against"] == len(np.unique(SHOP.events.dst)) - 1
    assert 0 < link["mrr"] <= link["hits_at_10"] + 0.1


def test_batches_are_averaged_and_not_pooled():
    true, false = np.array([2.0, 2, 9, 9]), np.array([1.0, 1, 8, 8])
    assert link_metrics(true, false, 2)["ap"] == 1 > link_metrics(true, false)["ap"]


@given(triples)
def test_past_partners_and_the_repeat_rule_use_only_earlier_events(rows):
    ends, times = np.array(rows)[:, :2], np.array(rows)[:, 2].cumsum()
    partners, found = own_past_partners(ends, times, np.arange(len(rows)), np.random.default_rng(0))
    repeats = latest_repeat(ends, times, ends, np.searchsorted(times, times))
    for (src, dst), time, partner, has, repeat in zip(ends, times, partners, found, repeats, strict=True):
        mine = (ends[:, 0] == src) & (times < time)
        others = set(ends[mine, 1]) - {dst}
        assert has == bool(others)
        assert not has or partner in others
        assert repeat == max(times[mine & (ends[:, 1] == dst)] - times[0] + 1, default=0)


def test_historical_negatives_met_before_their_batch_and_not_during_it():
    ends = np.random.default_rng(0).integers(40, size=(1000, 2))
    drawn = {*map(tuple, past_pairs(ends, np.arange(1000), np.arange(800, 1000), np.random.default_rng(0)))}
    assert len(drawn) == 200
    assert drawn <= {*map(tuple, ends[:800])} - {*map(tuple, ends[800:])}


def test_the_dyglib_protocol_keeps_a_tenth_of_the_nodes_out_of_training():
    events = SHOP.events
    split = Split.of(events, Shares(0.5, 0.2, 0.15, 0.15), Config.of(protocol="dyglib"))
    before = events.time <= np.quantile(events.time, 0.7)
    assert split.validation[0] == before.sum()
    assert events.time[split.test[0]] > np.quantile(events.time, 0.85) >= events.time[split.test[0] - 1]
    assert len(np.setdiff1d(events[before].ends, events[split.visible].ends)) == len(np.unique(events.ends)) // 10


def test_a_model_for_serving_holds_back_little():
    assert serving_shares(100_000, pretrains=True)[2:] == (0.025, 0.025)
    assert serving_shares(10**8, pretrains=True)[3] * 10**8 == 20_000


def test_cases_tied_at_the_edge_of_the_budget_share_it():
    result = ranking(
        np.array([1, 1, 0, 0, 0, 0, 0, 0, 0, 0], bool), np.array([9.0, 5, 5, 0, 0, 0, 0, 0, 0, 0]), np.ones(10), 0.2
    )
    assert (result["precision"], result["recall"]) == (0.75, 0.75)


def test_the_calibration_error_is_the_gap_between_predicted_and_observed():
    report = class_metrics(np.arange(100) % 10 // 9, np.tile([0.6, 0.4], (100, 1)), np.ones(100), 0.1)
    assert report["calibration_error"] == pytest.approx(0.3)
    assert report["reliability"] == [
        {"from": 0.35, "to": 0.5, "cases": 100, "predicted": pytest.approx(0.4), "observed": 0.1}
    ]


def test_only_a_drop_beyond_noise_is_clearly_worse():
    random, truth = np.random.default_rng(0), np.arange(2000) % 2 == 0
    good, alike, bad = (truth * strength + random.normal(size=2000) for strength in (2, 2, 1))
    assert [compare("ap", truth, new, good)["clearly_worse"] for new in (alike, bad)] == [False, True]
    assert compare("ap", truth[:6], bad[:6], good[:6]) is None


def test_a_rare_third_class_does_not_change_the_headline_figures():
    random = np.random.default_rng(0)
    target = (random.random(5000) < 0.02).astype(int)
    risk = (0.02 + 0.01 * target + random.normal(0, 0.01, 5000)).clip(0.001, 0.5)
    two = class_metrics(target, np.column_stack([1 - risk, risk]), np.ones(5000), 0.01)
    target[0] = 2
    three = class_metrics(target, np.column_stack([1 - risk, risk, risk * 0]), np.ones(5000), 0.01)
    assert three["ap"] == pytest.approx(two["ap"], abs=0.01)
