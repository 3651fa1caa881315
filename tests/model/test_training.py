import copy
import functools
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from benchmarks.streams import dataset, shop
from model.config import PRESETS, Config
from model.errors import TrainingError
from model.evaluation.splits import PAPER_SHARES, Shares
from model.events import SECOND, Dataset, Events
from model.files import dump_model, load_model
from model.training import trainer
from model.training.callbacks import TrainingCallback
from model.training.pipeline import train
from tests.deployments import QUICK
from tests.model.graphs import SHOP, events_of, keys, score


def run(data=SHOP, shares=PAPER_SHARES, source=None, callback=None, **settings):
    return train(
        data,
        Config.of(**QUICK | {"class_epochs": 0} | settings),
        shares and Shares(*shares),
        source=source,
        callback=callback,
    )


def weights(predictor):
    return torch.cat([part.flatten().double() for part in predictor.state_dict().values() if part.is_floating_point()])


@functools.cache
def baseline():
    return run()


def test_it_learns_links_and_classes():
    report = run(dataset(shop(4000)), width=32, pretrain_epochs=3, class_epochs=3).report
    assert report["link"]["auc"] > 0.85
    assert report["link"]["rules"]["repeat"]["auc"] > 0.8 > report["link"]["rules"]["popularity"]["auc"]
    assert report["classify"]["auc"] > 0.95


def test_one_seed_twice_gives_equal_weights():
    assert torch.equal(weights(run().predictor), weights(baseline().predictor))


CHANGES = {
    "backbone": ["jodie", "dyrep"], "message": ["mlp"], "aggregator": ["last", "mean"], "cell": ["rnn", "lstm"],
    "eie": ["attn", "mean", "none"], "readout": ["min", "max", "weighted"], "tau": [0.2], "beta": [0.9], "eta": [2],
    "epsilon": [2], "hops": [1], "checkpoints": [5], "margin": [0.0], "checkpoint_schedule": ["epoch"], "heads": [1],
    "temporal_contrast": [False], "structural_contrast": [False], "pretrain_epochs": [0], "neighbours": [2],
    "traces": [False], "vectors": [0], "vector_dropout": [0.9], "negatives": [3], "finetune_share": [0.3], "seed": [1],
    "newest_events": [600], "newest_days": [0.5], "weight_decay": [1.0], "protocol": ["dyglib"],
}  # fmt: skip


@pytest.mark.parametrize(("name", "value"), [(name, value) for name, values in CHANGES.items() for value in values])
def test_each_setting_changes_the_result(name, value):
    assert run(**{name: value}).report["losses"] != baseline().report["losses"]


def test_nothing_leaks_on_random_destinations_with_many_ties():
    random, count = np.random.default_rng(0), 12_000
    src, dst = keys(*random.integers(50, size=count)), keys(*random.integers(50, 90, size=count))
    events = Events(src, dst, np.arange(count) // 40 * SECOND)
    assert run(Dataset(events), (0.4, 0.2, 0.1, 0.3), pretrain_epochs=2).report["link"]["auc"] == pytest.approx(
        0.5, abs=0.025
    )


def test_what_comes_after_validation_does_not_change_the_weights():
    events, cut = SHOP.events, 1100
    shuffled = np.concatenate([events.dst[:cut], events.dst[cut:][::-1]])
    changed = Events(events.src, shuffled, events.time, events.numbers, events.texts)
    assert torch.equal(weights(run(Dataset(changed)).predictor), weights(baseline().predictor))


def test_rows_out_of_order_and_times_in_milliseconds_give_the_same_model():
    rows = [{**event, "time": 1_700_000_000 + at} for at, event in enumerate(shop(600))]
    other = [{**event, "time": event["time"] * 1000} for event in rows[::-1]]
    assert torch.equal(*(weights(run(dataset(each), class_epochs=1).predictor) for each in (rows, other)))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([(n, n + 1, 1) for n in range(20)], "at least 100 events .* there are 20 at 20"),
        ([(n, n + 1, 0) for n in range(500)], "there are 500 at 1: add more"),
        ([(n, "only", 1) for n in range(500)], "same destination"),
    ],
)
def test_too_little_to_learn_from_is_refused(rows, message):
    with pytest.raises(TrainingError, match=message):
        run(Dataset(events_of(rows)))


@pytest.mark.parametrize("shares", [PAPER_SHARES, None])
def test_two_destinations_and_four_times_are_enough(shares):
    trained = run(Dataset(events_of([(n % 9, "ab"[n % 2], n % 100 == 0) for n in range(400)])), shares)
    assert np.isfinite(trained.report["link"]["ap"])


def test_a_model_of_unusual_sizes_loads_from_its_own_bytes():
    trained = run(width=12, heads=3, neighbours=4, cell="lstm", aggregator="mean", class_epochs=1)
    loaded = load_model(dump_model(trained.predictor))
    time = SHOP.events.time[-1] // SECOND + 1
    assert loaded.description.task() == trained.predictor.description.task()
    assert score(loaded, trained.state._table, "u1", "i7", time) == score(
        trained.predictor, trained.state._table, "u1", "i7", time
    )


def test_the_paper_preset_learns_both_tasks_from_memory_alone():
    """Each user keeps to one class and returns to the items that are in fashion. Only memory can show either."""
    rows = [{**event, "label": int(event["src"][1:]) % 2} for event in shop(6000)]
    for at, row in enumerate(rows):
        row |= {"features": {"hint": row["label"]}, "dst": f"i{at // 200 * 3 + at % 3}"}
    settings = {"width": 32, "pretrain_epochs": 4, "finetune_epochs": 3, "class_epochs": 4, "class_encoder": True}
    trained = run(dataset(rows), **PRESETS["paper"], **settings)
    assert not any("standardise" in name for name in trained.predictor.links.state_dict())
    assert trained.report["classify"]["auc"] > 0.8
    assert trained.report["link"]["auc"] > 0.9


@pytest.mark.parametrize("time", [0, 2027, SHOP.events.time[0] / SECOND - 4 * 365 * 86400, 1_760_000_000])
@pytest.mark.slow
def test_one_stray_time_does_not_change_the_model(time):
    settings = {"shares": None, "class_epochs": 1, "churn": True, "label_horizon": 3600, "newest_days": 0.7}
    clean = run(**settings)
    stray = run(dataset([*shop(1200), {"src": "u1", "dst": "i1", "time": time, "label": "big"}]), **settings)
    assert torch.equal(weights(stray.predictor), weights(clean.predictor))
    assert stray.report["events"]["strays"] == 1
    assert (
        sum(node.events for node in stray.state.activity(stray.state.keys()))
        == sum(node.events for node in clean.state.activity(clean.state.keys())) + 2
    )


@pytest.mark.parametrize("patience", [1, 3])
def test_patience_counts_from_the_first_epoch(patience, monkeypatch):
    monkeypatch.setattr("model.evaluation.top_k.ListFigures.quality", 0.5)
    assert len(run(finetune_epochs=20, patience=patience).report["losses"]["finetune"]) == 1 + patience


def test_fine_tuning_applies_a_changed_interval():
    pretrained = run(aggregator="mean", interval=100).pretrained
    clock = run(source=pretrained, aggregator="mean", interval=900).predictor.description.clock
    assert (clock.interval, clock.unit) == (900 * SECOND, pretrained.description.clock.unit)


def test_one_destination_gives_a_churn_model_and_no_links():
    rows = [{**e, "dst": "shop"} for at, e in enumerate(shop(3000)) if at < 300 + 60 * int(e["src"][1:])]
    report = run(dataset(rows), None, class_epochs=2, churn=True, label_horizon=4 * 3600).report
    assert "link" not in report
    assert "same destination" in report["no_links"]
    assert report["classify"]["auc"] > 0.8


def test_the_time_left_leaves_out_the_setting_up(monkeypatch):
    clock, reports, predictor = SimpleNamespace(now=0), [], copy.deepcopy(baseline().predictor)
    monkeypatch.setattr(trainer, "time", SimpleNamespace(perf_counter=lambda: clock.now))

    class OneSecondSteps(trainer.Objective):
        stage, size = "pretrain", 100

        def steps(self, random):
            clock.now += 3600
            for _ in range(self.size):
                clock.now += 1
                yield trainer.Step(None, 1)

        def loss(self, batch):
            return weight.square()

    weight, callback = torch.nn.Parameter(torch.ones(())), TrainingCallback()
    callback.on_progress = reports.append
    trainer.Trainer(predictor, OneSecondSteps(), [weight], 1, 0.1, callback).fit()
    assert next(each.seconds_left for each in reports if each.done == 0.5) == pytest.approx(50, abs=1)


def test_a_loss_that_is_not_a_number_stops_training(monkeypatch):
    monkeypatch.setattr("model.training.links.Pretraining.link_loss", lambda _, logits: logits.sum() * float("nan"))
    with pytest.raises(TrainingError, match="loss became nan in pre-training: lower learning_rate"):
        run()


class Interrupted(TrainingCallback):
    def __init__(self):
        self.epochs, self.trained = {}, []

    def save_epoch(self, stage, epoch):
        self.epochs[stage] = epoch()
        self.trained.append(stage)
        raise KeyboardInterrupt

    def load_epoch(self, stage):
        return self.epochs.get(stage)


def test_training_interrupted_after_every_epoch_ends_with_the_same_weights():
    settings = {"pretrain_epochs": 2, "finetune_epochs": 2, "class_epochs": 2, "checkpoint_schedule": "epoch"}
    callback, trained = Interrupted(), None
    while trained is None:
        try:
            trained = run(callback=callback, **settings)
        except KeyboardInterrupt:
            continue
    assert callback.trained == ["pre-training"] * 2 + ["fine-tuning"] * 2 + ["classes"] * 2
    assert torch.equal(weights(trained.predictor), weights(run(**settings).predictor))


def with_fields(prefixes):
    """Two fields, taking turns. Each gives its nodes a prefix."""
    fields = list(prefixes)
    rows = [(event, fields[at % 2]) for at, event in enumerate(shop(1600))]
    return dataset(
        [
            {**e, "src": prefixes[field] + e["src"], "dst": prefixes[field] + e["dst"], "field": field}
            for e, field in rows
        ]
    )


@pytest.mark.parametrize(
    ("transfer", "prefixes", "uses_later_events"),
    [
        ("field", {"a": "", "b": ""}, False),
        ("field", {"a": "x", "b": "y"}, True),
        ("time+field", {"a": "x", "b": "y"}, False),
    ],
)
def test_pre_training_passes_the_first_query_only_when_no_node_is_shared(transfer, prefixes, uses_later_events):
    data = with_fields(prefixes)
    trained = run(data, transfer=transfer, pretrain_field="a", finetune_field="b")
    first_query = np.quantile(data.events.time[1::2], 0.6) + 300 * SECOND
    assert (trained.pretrained.description.trained_through > first_query) == uses_later_events
    assert trained.report["events"]["test"] == pytest.approx(80, abs=2)


def test_an_unknown_field_is_named():
    with pytest.raises(TrainingError, match="no event has the field 'c'; the fields are: a, b"):
        run(with_fields({"a": "", "b": ""}), transfer="field", finetune_field="c")


def test_a_second_log_that_shares_nodes_is_cut_at_the_first_query():
    trained = run(source=dataset(shop(3000, seed=5)).events)
    assert trained.pretrained.description.trained_through <= SHOP.events.time[725]


def test_a_pre_trained_model_moves_to_a_log_with_other_nodes_and_features():
    other = dataset(
        [
            {
                "src": f"x{e['src']}",
                "dst": f"x{e['dst']}",
                "time": e["time"] * 3 - 4e9,
                "features": [1.0, e["time"] % 5],
            }
            for e in shop(900, seed=3)
        ]
    )
    trained = run(other, source=baseline().pretrained, finetune_rate=1e-6)
    assert trained.report["losses"]["pretrain"] == []
    assert trained.predictor.description.features.names == {"0", "1"}
    assert trained.report["events"]["finetune"] == pytest.approx(720, abs=3)
    theirs, ours = (model.memory.timing.weight for model in (baseline().pretrained, trained.predictor))
    torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=0)


def test_fine_tuning_starts_after_what_the_encoder_has_seen():
    assert (
        run(shares=(0.1, 0.7, 0.1, 0.1), source=baseline().pretrained).report["events"] == baseline().report["events"]
    )
    with pytest.raises(TrainingError, match="has seen all the fine-tuning events"):
        run(shares=(0.1, 0.2, 0.3, 0.4), source=baseline().pretrained)
