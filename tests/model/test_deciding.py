"""Inputs from features and late labels, trees, thresholds, what-ifs and reasons."""

import functools
import math
from string import Template

import lightgbm
import numpy as np
import pytest

from benchmarks.streams import START, dataset, payments
from model.config import Config
from model.evaluation.splits import Shares
from model.events import DAY, Dataset
from model.files import dump_model
from model.ids import node_keys
from model.inference import Cases, GraphState
from model.state.advance import look
from model.tasks.classes.alerts import threshold_for
from model.tasks.classes.trees import tree_logits
from model.training import boosting
from model.training.pipeline import train
from tests.deployments import QUICK

PAYMENTS = payments(9000)
WHY = np.array([payment.pop("why") for payment in PAYMENTS])
LOG = dataset([payment | {"label": why and "fraud"} for payment, why in zip(PAYMENTS, WHY, strict=True)])
FRAUD = {"default_label": "ok", "label_delay": 2 * 86400, "label_inputs": True, "alert_budget": 0.1}
CUT = 7500


@functools.cache
def backtest(**settings):
    return train(LOG, Config.of(**QUICK | FRAUD | settings), Shares(0.4, 0.2, 0.15, 0.25))


def state_at(cut, **settings):
    state = GraphState.load(dump_model(backtest(**settings).predictor))
    state.update(Dataset(LOG.events[:cut], LOG.labels[LOG.labels.event < cut]))
    return state


def class_inputs(state, node, day):
    rows = state._table.index.find(node_keys([node]))[None]
    logs = look(state._table, rows, np.array([round(START * 1e6 + day * DAY)])).class_inputs[0].numpy()
    return dict(zip(state._table.dynamics.layout.class_inputs, np.sign(logs) * np.expm1(np.abs(logs)), strict=True))


def paying(day, src="ann", dst="shop", label=None, **features):
    return {"src": src, "dst": dst, "time": START + day * 86400, "features": features, "label": label}


def test_each_kind_of_fraud_is_caught_with_no_feature_engineering_and_for_the_right_reason():
    state, found = state_at(CUT), {"amount": [], "device": [], "payee": []}
    for at in range(CUT, CUT + 700):
        if WHY[at]:
            probabilities, (explanation,) = state.what_ifs([PAYMENTS[at]], explain=True)
            if state.description.task().raises_alert(probabilities[0]):
                found[WHY[at]].append(explanation["reasons"][0]["input"])
        state.update([PAYMENTS[at] | {"label": WHY[at] and "fraud"}])
    for why, block in {"amount": "amounts@amount.own", "device": "categories@device.own", "payee": "label_"}.items():
        assert len(found[why]) >= 0.6 * np.sum(WHY[CUT : CUT + 700] == why) > 5
        assert np.mean([name.startswith(block) for name in found[why]]) > 0.8


def test_the_trees_and_the_network_beat_a_blocklist_and_the_threshold_keeps_to_the_budget():
    report, plain = backtest().report["classify"], backtest(trees=False).report["classify"]
    assert min(report["ap"], plain["ap"]) > 0.85 > 2 * report["rules"]["blocklist"]["ap"]
    assert report["tree_share"] > plain["tree_share"] == 0
    assert report["at_threshold"]["alert_rate"] == pytest.approx(0.1, abs=0.04)


def test_what_ifs_are_independent_and_equal_the_backtest():
    later = np.arange(CUT, CUT + 1100)  # They span the delay, and more than one window.
    cases = Cases(LOG.events.src[later], LOG.events.time[later], later + 1)
    tested = state_at(0).classify_along(LOG, {"default": cases})["default"]
    state = state_at(CUT)
    before, shuffled = state.records(state.keys()).tobytes(), np.random.default_rng(0).permutation(later)
    together = state.what_ifs([PAYMENTS[at] for at in shuffled]).probabilities
    np.testing.assert_allclose(together[::20], [state.what_if(PAYMENTS[at]) for at in shuffled[::20]], atol=1e-5)
    assert state.records(state.keys()).tobytes() == before
    for at in later[:400].tolist():
        np.testing.assert_allclose(state.what_if(PAYMENTS[at]), tested[at - CUT], atol=1e-5)
        state.update([PAYMENTS[at] | {"label": WHY[at] and "fraud"}])


@pytest.mark.parametrize("share", [0, 0.5, 0.99])
def test_effects_add_up_from_one_baseline_for_any_share_of_the_trees(share):
    state = state_at(CUT)
    state._predictor.describe_task("default", tree_share=share)
    state._predictor.classifier("default").head.out.weight.normal_()  # It is zero if no epoch beat the linear model.
    probabilities, explanations = state.what_ifs(PAYMENTS[CUT : CUT + 100], explain=True)
    for (ok, fraud), each in zip(probabilities, explanations, strict=True):
        effects = [reason["effect"] for reason in each["reasons"]]
        assert each["baseline"] + sum(effects) + each["rest"] == pytest.approx(math.log(fraud / ok), abs=1e-6)
        assert sorted(effects, key=abs, reverse=True) == effects
    assert np.ptp([each["baseline"] for each in explanations]) < 1e-3 < np.ptp([each["logit"] for each in explanations])


def test_a_reason_says_the_value_in_the_users_words():
    state = state_at(0)
    state.update([paying(day, amount=20, device="phone") for day in range(30)])
    (large,), (stolen,) = (
        state.what_ifs([paying(30, amount=amount, device=device)], explain=True).explanations
        for amount, device in ((104, "phone"), (20, "$it"))
    )
    said = {reason["text"]: reason["value"] for each in (large, stolen) for reason in each["reasons"]}
    assert said["amount is 5.2 times this source's usual"] == pytest.approx(5.2, abs=1e-3)
    assert not any("104 in this destination's" in text for text in said)
    assert said["this device is new for this source, or was rare and long ago"] == 1


def test_every_input_can_be_put_into_words():
    wording = backtest().predictor.wording("default")
    words = wording.words | dict.fromkeys(("it", "other", "value", "feature"), "x")
    for _, meaning in wording.meanings:
        for text in (meaning.says, meaning.says_of_zero):
            assert not {"{", "$"} & set(Template(text).substitute(words))
        assert all(math.isfinite(wording._natural(meaning, number)[0]) for number in (0, 1e-6, 3, 1e9))


def test_amounts_devices_and_visits_by_hand():
    state, (_, spread, _) = state_at(0), backtest().predictor.description.features.numbers["amount"]
    basket = [paying(3.1, amount=amount, device="b") for amount in (30, -80)]
    state.update([paying(0.1, amount=10, device="a"), paying(1.1, amount=20, device="a"), paying(2.1), *basket])
    inputs = class_inputs(state, "ann", 9.1)
    amounts = {"newest": -80, "usual": 20, "total": -20, "occasion": -50, "an_occasion": -20 / 3}
    assert {name: spread * inputs[f"amounts@amount.own.{name}"] for name in amounts} == pytest.approx(amounts, rel=1e-4)
    others = {
        "amounts@amount.own.times_usual": -4,
        "amounts@amount.partner.times_highest": -80 / 30,
        "categories@device.own.is_new": 0,
        "categories@device.own.joined": 1,
        "categories@device.own.rarity": 20 * 0.5,
        "visits.count": 4,
        "visits.within.days_7": 1,
        "visits.overdue": 6,
        "visits.events": 2,
    }
    assert {name: inputs[name] for name in others} == pytest.approx(others, rel=1e-4)


def test_one_mistaken_amount_does_not_hide_the_next_large_one():
    state = state_at(0)
    state.update([paying(day, amount=1e308 if day == 25 else 40) for day in range(50)] + [paying(50, amount=240)])
    assert 4.5 < class_inputs(state, "ann", 50)["amounts@amount.own.times_usual"] < 6


def test_a_missing_feature_is_not_taken_for_the_one_before():
    state = state_at(0)
    state.update([paying(day, amount=20, device="phone") for day in range(9)])
    state.update([paying(9, amount=500, device="stolen"), paying(10)])
    inputs = class_inputs(state, "ann", 10)
    about_newest = {
        "amounts@amount": "newest times_usual deviations occasion",
        "categories@device": "is_new rarity recency",
    }
    assert not any(inputs[f"{block}.own.{name}"] for block, names in about_newest.items() for name in names.split())
    assert inputs["amounts@amount.own.usual"] > 0


def test_a_usual_device_and_every_active_day_are_remembered():
    state, devices = state_at(0), ["phone"] * 90 + list("abcdefghi") + ["phone"]
    state.update([paying(day, device=device) for day, device in enumerate(devices)])
    inputs = class_inputs(state, "ann", 101)
    wanted = {"categories@device.own.is_new": 0, "categories@device.own.rarity": 20 * 0.09}
    wanted |= {"visits.within.days_14": 12, "visits.within.days_56": 54, "visits.within.days_112": 100}
    assert {name: inputs[name] for name in wanted} == pytest.approx(wanted, rel=1e-4)


def test_reports_of_the_rarest_class_are_inputs_too():
    rows = [payment | {"label": why} for payment, why in zip(PAYMENTS[:3000], WHY, strict=False)]
    state = train(dataset(rows), Config.of(**QUICK | FRAUD | {"trees": False})).state
    classes = state.description.task().classes
    assert len(classes) == 4
    state.update([paying(30, label=classes[-1]), paying(33)])
    assert class_inputs(state, "ann", 33)["label_runs:default.own.recency.newest"] > 0


def test_the_budget_goes_to_customers_who_have_not_left_and_reasons_name_no_partner():
    last_day = np.random.default_rng(0).integers(10, 90, 200)
    rows = [
        paying(day, f"u{user}", f"u{user}", "cancelled" if day == last_day[user] else None)
        for day in range(60)
        for user in range(200)
        if day == last_day[user] or (day < last_day[user] and (day + user) % (2 + 5 * (last_day[user] < day + 9)) == 0)
    ]
    state = train(dataset(rows), Config.of(**QUICK, label_horizon=7 * 86400, alert_budget=0.1)).state
    staying, task = [f"u{user}" for user in np.flatnonzero(last_day >= 60)], state.description.task()
    now = np.full(len(staying), state.newest + 1)  # The threshold was set for this moment.
    assert sum(map(task.raises_alert, state.classify(staying, time=now))) == pytest.approx(0.1 * len(staying), abs=2)
    assert task.tree_share < 1
    assert not [name for name in task.inputs if "partner" in name]


def test_a_run_of_reports_ends_when_later_events_prove_clean():
    state = state_at(0)
    state.update([paying(day, src=f"c{day}", label="fraud" if day in (3, 4, 5) else None) for day in range(8)])
    state.update([paying(7.5)])
    during = class_inputs(state, "ann", 7.5)
    state.update([paying(9.5)])
    after = class_inputs(state, "ann", 9.6)
    runs = [
        [inputs[f"label_runs:default.partner.{name}"] for name in ("streak", "clean")] for inputs in (during, after)
    ]
    np.testing.assert_allclose(runs, [[3, 0], [0, 3]], atol=1e-5)


@pytest.mark.parametrize("value", [1e308, -1e308, 1e-300, 0, None])
def test_extreme_amounts_give_finite_answers(value):
    state = state_at(0)
    state.update([paying(day, amount=value) for day in range(3)])
    probabilities, (explanation,) = state.what_ifs([paying(4, amount=value and -value)], explain=True)
    assert np.isfinite([*probabilities[0], explanation["baseline"], explanation["rest"]]).all()


@pytest.mark.parametrize("classes", [2, 3])
def test_stored_trees_give_what_lightgbm_gives(classes, monkeypatch):
    random, fit, boosters = np.random.default_rng(0), lightgbm.train, []
    inputs = random.normal(size=(2000, 6)).round(1).astype(np.float32)
    examples = boosting.TreeExamples(inputs, inputs[:, :classes].argmax(1), np.zeros((2000, classes)))
    monkeypatch.setattr(lightgbm, "train", lambda *given, **more: boosters.append(fit(*given, **more)) or boosters[0])
    trees = boosting.fit_trees(examples, None, 30, 0, lambda done: None)
    theirs = boosters[0].predict(inputs, raw_score=True).reshape(2000, -1)
    np.testing.assert_allclose((tree_logits(trees, inputs) - trees.bias)[:, -theirs.shape[1] :], theirs, atol=1e-5)


@pytest.mark.parametrize(
    ("risks", "budget", "alerts"),
    [(np.linspace(0, 1, 1000), 0.01, 10), ([0.9] + [0.5] * 99, 0.1, 1), ([0.2] * 50, 0.1, 0), ([0.1, 0.2], 1, 2)],
)
def test_a_threshold_never_exceeds_the_budget_even_with_ties(risks, budget, alerts):
    assert np.sum(np.array(risks) >= threshold_for(np.array(risks), budget)) == alerts
