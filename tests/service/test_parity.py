"""The central promise: the model that serves is the model that was measured."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch

from app.events.times import iso
from benchmarks.streams import dataset, shop
from model.ids import node_keys
from model.inference import GraphState
from model.state.replay import replay
from model.state.stream import Queries
from model.tasks.classes.counting import label_changes
from model.times import parse_time
from tests.deployments import END, HISTORY, PAIRS, assert_parity, awkward


def post(client, events, size):
    for start in range(0, len(events), size):
        assert client.post("/events", json=events[start : start + size]).json()["applied"]


@pytest.mark.parametrize(("size", "count"), [(1, 60), (7, 300), (1000, 2500)])
def test_live_answers_equal_offline_ones_before_and_after_a_restart(trained, size, count):
    events = awkward(count)
    with trained.serve() as client:
        before = assert_parity(client)
        post(client, events, size)
        client.post("/labels", json=[{"node": "u3", "label": "big"}, {"node": "i7", "label": "big"}])
        live = assert_parity(client)
        assert live != before
    with trained.serve() as client:
        np.testing.assert_allclose(assert_parity(client), live, atol=1e-5)
    trained.append(awkward(50, seed=2))
    with trained.serve() as client:
        assert_parity(client)


def test_a_live_score_is_the_evaluators_score(client):
    events = shop(200, seed=4, start=END + 1)
    predictor = client.deployment.predictor("v1")
    whole = dataset(HISTORY + events).events
    expected = torch.from_numpy(GraphState(predictor).backtest(whole, whole.ends[-200:], whole.time[-200:])).sigmoid()
    sent = 0
    for at in range(20, 200, 9):
        if events[at]["time"] > events[at - 1]["time"]:
            post(client, events[sent:at], 1000)
            sent, asked = at, {"src": events[at]["src"], "dst": events[at]["dst"], "time": events[at]["time"]}
            live = client.get("/score", params=asked).json()
            assert (live["score"], live["time"]) == (
                pytest.approx(expected[at].item(), abs=1e-4),
                iso(int(whole.time[at - 200])),
            )
    assert sent > 100


@pytest.mark.slow
def test_500_events_at_one_time_give_the_same_scores_however_they_are_sent(deploy, trained_backup):
    events, scores = [{**event, "time": END + 9} for event in awkward(500)], []
    for size in (1, 7, 500):
        with deploy().restore(trained_backup).serve() as client:
            post(client, events, size)
            scores.append(client.post("/score", json={"pairs": PAIRS}).json()["scores"])
    np.testing.assert_allclose(scores[1:], [scores[0]] * 2, atol=1e-5)


@pytest.mark.parametrize(
    "settings",
    [
        {"backbone": "jodie", "eie": "mean"},
        {"backbone": "dyrep", "eie": "attn", "class_encoder": True},
        {"message": "mlp", "cell": "lstm", "aggregator": "mean", "eie": "none"},
        {
            "aggregator": "last",
            "cell": "rnn",
            "traces": False,
            "vectors": 0,
            "checkpoint_schedule": "epoch",
            "label_state": "before",
            "pretrain_epochs": 6,
        },
        {
            "transfer": "time+field",
            "finetune_field": "even",
            "churn": True,
            "label_horizon": "1h",
            "newest_events": 1200,
        },
        {"mode": "finetune"},
    ],
    ids=str,
)
@pytest.mark.slow
def test_every_variant_is_served_under_the_same_promise(empty, settings):
    history = [{**event, "field": ["even", "odd"][at % 2]} for at, event in enumerate(HISTORY)]
    empty.append(history[700:] + history[:700])
    if "mode" in settings:
        empty.train()
        empty.append(awkward(300, seed=3))
    assert "classify" in empty.train(**settings).metrics
    with empty.serve() as client:
        events = awkward(200)
        post(client, events[:50], 7)
        post(client, events[50:], 1000)
        assert_parity(client)


@pytest.mark.parametrize("cached_nodes", [5, 40])
def test_a_tiny_cache_gives_the_same_answers(deploy, trained_backup, cached_nodes):
    with deploy("production", cached_nodes=cached_nodes).restore(trained_backup).serve() as client:
        post(client, awkward(100), 7)
        assert_parity(client)


def test_queries_change_nothing(client):
    build = client.app.state.service.state.build
    first = client.post("/score", json={"pairs": PAIRS}).json()
    keys = node_keys(["u3", "i7"])
    records = build.graph.records(keys).tobytes()
    client.post("/score", json={"pairs": [["u3", f"i{n}"] for n in range(100)]})
    client.post("/classify", json={"event": {"src": "u3", "dst": "i7", "time": END + 5}})
    client.get("/recommend?src=u3")
    assert client.post("/score", json={"pairs": PAIRS}).json() == first
    assert build.graph.records(keys).tobytes() == records
    assert client.get("/status").json()["events"] == len(HISTORY)


@pytest.mark.parametrize(
    "event",
    [
        {"src": "u3", "dst": "i7", "time": END + 50, "features": {"amount": 900, "kind": "buy"}},
        {"src": "new", "dst": "newer", "time": END + 50},
        {"src": "u5", "dst": "u5", "time": END - 90, "label": "big"},
    ],
)
def test_what_if_equals_posting_and_then_classifying(client, event):
    supposed = client.post("/classify", json={"event": event}).json()
    client.post("/events", json=event)
    real = client.get("/classify", params={"node": event["src"]}).json()
    assert supposed["probabilities"] == pytest.approx(real["probabilities"], abs=1e-5)
    assert supposed["time"] == real["time"]


QUESTIONS = {
    "after an event": {},
    "after an event, with no delay": {"label_delay": 0},
    "with a default class": {"default_label": "small"},
    "before an event": {"label_state": "before"},
    "within a horizon": {"label_horizon": "20m"},
    "churn": {"label_horizon": "1h", "churn": True},
}


@pytest.mark.parametrize("name", QUESTIONS)
def test_a_live_class_is_the_evaluators_class(deploy, name):
    """Labels come with their events, and so are known only once the delay is over."""
    deployment = deploy("production" if len(name) % 2 else "embedded")
    deployment.append(HISTORY)
    deployment.train(**{"label_inputs": True, "label_delay": "30m"} | QUESTIONS[name])
    predictor = deployment.predictor("v1")
    events = [
        e | {"label": "big" if at % 3 else "small"} for at, e in enumerate(shop(90, seed=4, users=6, start=END + 1))
    ]
    whole, at_event = dataset(HISTORY + events), predictor.description.task().at_event

    def evaluator(sent, time):
        known = dataset(HISTORY + events[:sent]).labels
        table = predictor.table()
        stream = table.stream(whole.events[: len(HISTORY) + sent])
        stream = stream._replace(label_changes=label_changes(predictor.description.task(), table, known))
        queries = Queries(stream.ends[-1:, :1].copy(), np.array([time * 10**6]), np.array([len(stream.time)]))
        with torch.no_grad():
            return predictor.classifier("default")(next(replay(table, stream, queries))).softmax(1)[0].tolist()

    def assert_equal(answer, sent):
        time = events[sent - 1]["time"] if at_event else parse_time(answer["time"]) // 10**6
        assert list(answer["probabilities"].values()) == pytest.approx(evaluator(sent, time), abs=1e-4)

    for first in (0, 45):  # The second server starts from the snapshot and the log.
        with (
            deployment.serve() as client,
            deployment.serve() if deployment.settings.redis_url else nullcontext(client) as other,
        ):
            for start in range(first, first + 45, 9):
                post(client, events[start : start + 8], 3)
                event, sent = events[start + 8], start + 9
                assert_equal(other.post("/classify", json={"event": event}).json(), sent)
                post(client, [event], 1)
                for later in (1500, 1):
                    asked = {"node": event["src"], "time": event["time"] + later}
                    assert_equal(other.get("/classify", params=asked).json(), sent)
            assert_parity(other)
