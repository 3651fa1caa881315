from dataclasses import replace

import numpy as np
import pytest
import torch

from benchmarks.streams import dataset, shop
from model.config import TaskConfig
from model.errors import TrainingError
from model.events import NO_EVENT, SECOND, UNSTATED, Dataset, Labels
from model.state.replay import apply, replay
from model.state.stream import EMPTY_STREAM, Queries
from model.tasks.classes.counting import label_changes
from model.tasks.classes.examples import TEST, TRAIN, SplitTimes
from model.tasks.classes.horizons import horizon_examples
from model.tasks.classes.point_labels import point_examples
from model.training.callbacks import TrainingCallback
from tests.model.graphs import SHOP, events_of, keys
from tests.model.test_training import run, weights

DAY = 86400


def labelled(rule, count=1500):
    return dataset([{**event, "label": rule(at, event)} for at, event in enumerate(shop(count))])


def labels_on(events, *rows):
    """Each row is an event's position, a value, and the second at which it became known."""
    at, value, known = (np.array(column) for column in zip(*rows, strict=True))
    return Labels(
        events.src[at],
        events.time[at],
        at,
        value.astype(object),
        known * SECOND,
        np.full(len(at), None),
        events.dst[at],
        np.full(len(at), "default", object),
    )


@pytest.mark.parametrize(
    ("rule", "reason"), [(lambda *_: None, "had no labels"), (lambda *_: "fraud", "set default_label")]
)
def test_without_two_classes_there_is_a_link_model_and_a_reason(rule, reason):
    trained = run(labelled(rule), class_epochs=1)
    assert not trained.predictor.description.tasks
    assert reason in trained.report["no_classifier"]
    assert trained.report["link"]["auc"] > 0


def test_three_classes_mostly_unlabelled_with_one_absent_from_validation():
    trained = run(labelled(lambda at, e: None if at % 5 else "early" if at < 200 else e.get("label")), class_epochs=2)
    assert trained.report["classify"]["classes"] == ["small", "early", "big"]
    assert trained.report["classify"]["auc"] > 0.8


@pytest.mark.slow
def test_probabilities_are_calibrated_with_one_positive_in_a_thousand():
    random, count = np.random.default_rng(0), 200_000
    events = events_of(
        list(zip(random.integers(300, size=count), random.integers(300, 400, size=count), [1] * count, strict=True))
    )
    risky = events.numbers["amount"] == 60
    values = np.where(random.random(count) < np.where(risky, 0.0064, 0.0001), "yes", "no").astype(object)
    data = Dataset(events, Labels.of_events(events, values))
    report = run(data, (0, 0.5, 0.1, 0.4), pretrain_epochs=0, finetune_share=0.02, class_epochs=1, width=8).report[
        "classify"
    ]
    assert report["predicted_rate"] == pytest.approx(0.001, rel=0.35)
    assert report["calibration_error"] < 0.001
    assert report["auc"] > 0.8


def test_a_default_class_goes_only_to_events_older_than_the_delay():
    events = events_of([("a", "b", DAY)] * 20)
    data = Dataset(events, labels_on(events, (2, "fraud", 5 * DAY), (18, "fraud", 20 * DAY)))
    examples = point_examples(data, TaskConfig(default_label="ok", label_delay=3 * DAY), None).examples
    assert dict(zip(examples.after.tolist(), examples.value, strict=True)) == {
        n + 1: "fraud" if n == 2 else "ok" for n in range(17)
    }


def test_a_backtest_learns_only_what_was_known_when_its_test_begins():
    events = events_of([("a", "b", DAY)] * 30)
    rows = [
        (1, "fraud", 4 * DAY),
        (2, "fraud", 25 * DAY),
        (3, "fraud", 5 * DAY),
        (3, "ok", 6 * DAY),
        (22, "fraud", 40 * DAY),
    ]
    cuts = SplitTimes(0, 10 * DAY * SECOND, 20 * DAY * SECOND)
    examples = point_examples(
        Dataset(events, labels_on(events, *rows)), TaskConfig(default_label="ok", label_delay=3 * DAY), cuts
    ).examples
    assert (examples.after[examples.value == "fraud"] - 1).tolist() == [1, 22]
    assert examples.time[examples.part != TEST].max() < 17 * DAY * SECOND


def test_a_label_changes_nothing_that_was_scored_before_it_was_known():
    trained, events = run(class_epochs=1, label_inputs=True, trees=False), SHOP.events
    predictor, known = trained.predictor, events.time[1150]

    @torch.no_grad()
    def logits(labels):
        table = predictor.table(50)
        stream = table.stream(events)._replace(label_changes=label_changes(predictor.description.task(), table, labels))
        queries = Queries(stream.ends[:, :1].copy(), stream.time, np.arange(len(events)) + 1)
        return torch.cat([predictor.classifier("default")(view) for view in replay(table, stream, queries)]).numpy()

    late = labels_on(events, *((at, "big", known // SECOND) for at in range(0, 1150, 9)))
    without, with_late = logits(SHOP.labels), logits(Labels.join([SHOP.labels, late]))
    assert np.array_equal(without[events.time <= known], with_late[events.time <= known])
    assert not np.allclose(without[events.time > known], with_late[events.time > known])
    retrained = run(Dataset(events, Labels.join([SHOP.labels, late])), class_epochs=1, label_inputs=True, trees=False)
    assert torch.equal(weights(retrained.predictor), weights(trained.predictor))


def test_an_events_own_label_is_not_among_its_inputs():
    coins = np.random.default_rng(0).integers(2, size=4000)
    report = run(
        labelled(lambda at, _: int(coins[at]), 4000), (0.3, 0.2, 0.1, 0.4), class_epochs=1, label_inputs=True
    ).report
    assert report["classify"]["auc"] == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("churn", [True, False])
def test_horizon_examples_equal_a_plain_search(churn):
    events, horizon = SHOP.events, 3000
    leaving = events[np.arange(300, 1200, 45)]
    labels = Labels(
        leaving.src,
        leaving.time,
        np.full(20, NO_EVENT),
        np.full(20, "left", object),
        leaving.time,
        np.full(20, None),
        leaving.src,
        np.full(20, "default", object),
    )
    cuts = SplitTimes(0, events.time[800], events.time[900])
    examples = horizon_examples(
        Dataset(events, labels), TaskConfig(label_horizon=horizon, churn=churn), cuts, 0
    ).examples
    assert (
        examples.time[examples.part != TEST].max() + horizon * SECOND
        <= cuts.validation
        == examples.time[examples.part == TEST].min()
    )
    assert examples.time.max() + horizon * SECOND <= events.time[-1]
    assert len(set(examples.value[examples.part == TRAIN])) == 2
    for node, time, after, value, *_ in list(zip(*examples, strict=True))[::11]:
        acts, leaves = events.time[events.src == node], labels.time[labels.node == node]
        assert after == (events.time < time).sum()
        assert acts.min() < time
        if churn:
            assert (value == "quiet") != ((acts >= time) & (acts < time + horizon * SECOND)).any()
        else:
            assert not (leaves < time).any()
            assert (value == "left") == (leaves < time + horizon * SECOND).any()


def test_a_horizon_that_does_not_fit_is_explained():
    settings = {"class_epochs": 1, "churn": True, "label_horizon": 30 * DAY}
    assert "does not fit" in run(shares=None, **settings).report["no_classifier"]
    with pytest.raises(TrainingError, match="does not fit"):
        run(**settings)


class Untrained(TrainingCallback):
    def on_progress(self, progress):
        assert progress.stage == "preparing"


def test_a_backtest_with_a_long_delay_tests_on_mature_labels_or_is_refused_before_training():
    data, settings = labelled(lambda _, e: e.get("label") == "big" or None), {"class_epochs": 1, "default_label": "ok"}
    span = np.ptp(data.events.time) / SECOND
    report = run(data, label_delay=span / 7, **settings).report["classify"]
    assert report["examples"] == pytest.approx(0.1 * 6 / 7 * len(data.events), rel=0.1)
    assert report["auc"] > 0.9
    for delay, message in [(0.6 * span, "no label is known"), (0.99 * span, "older than the label_delay")]:
        with pytest.raises(TrainingError, match=message):
            run(data, callback=Untrained(), label_delay=delay, **settings)


@pytest.mark.parametrize("slips", [[300], [1450], [300, 1450]])
def test_a_class_of_a_few_cases_is_left_out_and_changes_no_figure(slips):
    def report(rule):
        return run(labelled(rule), None, class_epochs=1).report["classify"]

    slipped = report(lambda at, e: "Big!" if at in slips else e.get("label"))
    clean = report(lambda at, e: None if at in slips else e.get("label"))
    assert (slipped["classes"], slipped["left_out"]) == (["small", "big"], len(slips))
    assert slipped["ap"] == pytest.approx(clean["ap"], abs=0.02)


def test_one_mistyped_label_does_not_make_leaving_the_usual_class():
    leaving = SHOP.events[np.arange(300, 1200, 45)]
    values = np.array(["left"] * 19 + ["lfet"], object)
    labels = replace(Labels.of_events(leaving, values), event=np.full(20, NO_EVENT))
    assert horizon_examples(Dataset(SHOP.events, labels), TaskConfig(label_horizon=3000), None, 0).usual == "none"


def test_a_long_outage_gives_no_examples_of_churn():
    events = events_of([(n % 5, "item", 30 * DAY if n == 500 else 3600) for n in range(1000)])
    examples = horizon_examples(Dataset(events), TaskConfig(label_horizon=DAY, churn=True), None, 0).examples
    assert set(examples.value) == {"active"}


def test_labels_on_nodes_that_all_arrived_today_still_train():
    users, today = keys(*(f"u{n}" for n in range(60))), np.full(60, SHOP.events.time[-1] + DAY * SECOND)
    labels = Labels(
        users,
        today,
        np.full(60, NO_EVENT),
        np.array(["a", "b"] * 30, object),
        today,
        np.full(60, None),
        users,
        np.full(60, "default", object),
    )
    question = run(replace(SHOP, labels=labels), None, class_epochs=1).predictor.description.task()
    assert sorted(question.classes) == ["a", "b"]
    assert not question.at_event


def test_a_correction_known_before_its_label_is_assumed_to_be_still_takes_it_back():
    predictor = run(class_epochs=1, label_inputs=True, label_delay=600).predictor
    label = replace(labels_on(SHOP.events, (5, "big", 0)), known=np.array([UNSTATED]))
    correction = replace(labels_on(SHOP.events, (5, "small", 0)), replaces=np.array(["big"], object))
    table = predictor.table()
    apply(
        table,
        EMPTY_STREAM._replace(
            label_changes=label_changes(predictor.description.task(), table, Labels.join([label, correction]))
        ),
    )
    assert len(table) == 2
    assert not table.host["label_counts:default"]["count"].any()


def test_with_a_default_class_a_label_on_a_node_goes_to_its_newest_event_as_source():
    events, later = events_of([("a", "b", DAY), ("a", "b", DAY), ("b", "a", DAY)]), np.array([9 * DAY * SECOND])
    label = Labels(
        keys("a"),
        later,
        np.array([NO_EVENT]),
        np.array(["fraud"], object),
        later,
        np.array([None]),
        keys("a"),
        np.array(["default"]),
    )
    examples = point_examples(Dataset(events, label), TaskConfig(default_label="ok"), None).examples
    assert sorted(zip(examples.after, examples.value, strict=True)) == [(1, "ok"), (2, "fraud"), (3, "ok")]


def test_a_class_that_appears_only_in_the_newest_labels_is_learned():
    trained = run(labelled(lambda at, _: "new" if at > 1480 else "old"), None, class_epochs=1)
    assert trained.predictor.description.task().classes == ["old", "new"]
