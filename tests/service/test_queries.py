import asyncio
import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from app import limits
from app.errors import OverloadedError
from app.serving.coalescer import Coalescer
from benchmarks.streams import shop
from model.ids import node_keys
from model.times import parse_time
from tests.deployments import END, HISTORY, PAIRS


def items(response):
    return [item["dst"] for item in response.raise_for_status().json()["items"]]


def test_unknown_ids_get_finite_scores_and_are_flagged(client):
    answer = client.get("/score?src=who&dst=what").json()
    assert (math.isfinite(answer["score"]), answer["cold"], answer["model"]) == (True, ["who", "what"], "v1")
    assert client.post("/score", json={"pairs": [["u1", "x"], ["x", "i1"]]}).json()["cold"] == ["x"]
    verdict = client.get("/classify?node=who").json()
    assert sum(verdict["probabilities"].values()) == pytest.approx(1)
    assert verdict["cold"] == ["who"]
    assert "just after its newest event" in verdict["question"]
    assert len(client.get("/embedding?node=u1").json()["embedding"]) == 32


def test_concurrent_single_queries_equal_one_batch(client):
    with ThreadPoolExecutor(16) as pool:
        singly = list(
            pool.map(lambda pair: client.get("/score", params={"src": pair[0], "dst": pair[1]}).json()["score"], PAIRS)
        )
    assert singly == pytest.approx(client.post("/score", json={"pairs": PAIRS}).json()["scores"], abs=1e-5)
    assert singly[:4] == pytest.approx(client.post("/score", json={"pairs": PAIRS[:4]}).json()["scores"], abs=1e-5)


def test_the_rules_for_a_querys_time(one_client):
    def used(time=None):
        return one_client.get("/score", params={"src": "u1", "dst": "i1"} | ({"time": time} if time else {}))

    newest = END * 10**6
    assert 0 < parse_time(used().json()["time"]) - newest <= 200 * 10**6
    assert parse_time(used(END - 60).json()["time"]) == newest + 1
    assert parse_time(used(END + 3600).json()["time"]) == newest + 3600 * 10**6
    assert (
        one_client.get("/score?src=u1&dst=i1&time=2026-01-01T02:00:00+02:00").json()["time"] == "2026-01-01T00:00:00Z"
    )
    for time, message in ((END - 601, "ten minutes before the newest"), ("soon", "time: 'soon'")):
        assert used(time).status_code == 422
        assert message in used(time).json()["detail"]


def test_limits_count_rows(one_client):
    assert (
        len(one_client.post("/score", json={"pairs": [[n, "i1"] for n in range(limits.ROWS_A_QUERY)]}).json()["scores"])
        == limits.ROWS_A_QUERY
    )
    refused = one_client.post("/score", json={"pairs": [["u1", "i1"]] * (limits.ROWS_A_QUERY + 1)})
    assert refused.status_code == 422
    assert "pairs: List should have at most 10000" in refused.json()["detail"]
    assert (
        one_client.post(
            "/events", content=b" " * (limits.BODY_BYTES + 1), headers={"Content-Type": "application/json"}
        ).status_code
        == 413
    )
    assert one_client.get("/score?src=u1").json()["detail"] == "dst: Field required"


def test_waiting_work_is_batched_by_rows_and_refused_past_a_bound():
    async def scenario():
        batches = []

        async def handle(some):
            batches.append(some)
            return some

        coalescer = Coalescer(handle, batch_rows=5, waiting_rows=10)
        waiting = [coalescer.submit(name, rows) for name, rows in (("a", 1), ("b", 4), ("c", 5))]
        with pytest.raises(OverloadedError):
            coalescer.submit("d", 1)
        return await asyncio.gather(*waiting), batches, await coalescer.submit("e", 10)

    assert asyncio.run(scenario()) == (["a", "b", "c"], [["a", "b"], ["c"], ["e"]], "e")


def test_a_model_without_labels_says_what_is_missing(deploy):
    deployment = deploy()
    deployment.append([{**event, "label": None} for event in HISTORY])
    deployment.train()
    with deployment.serve() as client:
        assert client.get("/score?src=u1&dst=i1").status_code == 200
        assert "POST /labels" in client.get("/classify?node=u1").json()["detail"]


def test_silence_changes_a_churn_answer(deploy):
    deployment = deploy()
    deployment.append([event for at, event in enumerate(shop(3000)) if at < 300 + 60 * int(event["src"][1:])])
    deployment.train(churn=True, label_horizon="4h")
    with deployment.serve() as client:
        newest = deployment.head().newest / 1e6
        client.post("/events", json={"src": "u59", "dst": "i1", "time": newest})
        soon, later = (
            client.get("/classify", params={"node": "u59", "time": newest + wait}).json() for wait in (60, 50_000)
        )
    assert later["probabilities"]["quiet"] > soon["probabilities"]["quiet"] + 0.1
    assert "no event in the next 4 hours" in soon["question"]


def test_recommendations_are_personal_ranked_and_only_destinations(client):
    assert items(client.get("/recommend?src=u1&k=5")) != items(client.get("/recommend?src=u2&k=5"))
    everything = client.get("/recommend?src=u1&k=1000").json()["items"]
    assert sorted(item["dst"] for item in everything) == sorted({e["dst"] for e in HISTORY if e["dst"] != e["src"]})
    scores = client.post("/score", json={"pairs": [["u1", item["dst"]] for item in everything]}).json()["scores"]
    assert [item["score"] for item in everything] == pytest.approx(sorted(scores, reverse=True), abs=1e-5)
    cold = client.get("/recommend?src=stranger&k=3").json()
    assert (cold["trending"], cold["cold"], len(cold["items"])) == (True, ["stranger"], 3)


def test_filters_apply_before_the_top_k_are_cut(client):
    client.post("/events", json=[{"src": "u1", "dst": f"n{n}", "time": END + n} for n in range(400)])
    seen = {event["dst"] for event in HISTORY if event["src"] == "u1"} | {f"n{n}" for n in range(400)}
    unseen = items(client.get("/recommend?src=u1&k=8&exclude_seen=true"))
    assert len(unseen) == 8
    assert not seen.intersection(unseen)
    assert (
        items(client.post("/recommend", json={"src": "u1", "k": 5, "exclude_seen": True, "deny": unseen[:3]}))
        == unseen[3:]
    )
    assert sorted(
        items(
            client.post("/recommend", json={"src": "u1", "allow": ["i1", "i2", "i2", "n3", "nothing"], "deny": ["i2"]})
        )
    ) == ["i1", "n3"]
    assert items(client.post("/recommend", json={"src": "u1", "allow": []})) == []


def test_an_explanation_gives_what_the_log_holds(client):
    rows = [("a", "b"), ("a", "b"), ("b", "a"), ("a", "c"), ("c", "b")]
    client.post("/events", json=[{"src": src, "dst": dst, "time": END + at} for at, (src, dst) in enumerate(rows)])
    answer = client.get("/score?src=a&dst=b&explain=true").json()
    evidence = answer["explanation"]
    assert answer["score"] == pytest.approx(client.get("/score?src=a&dst=b").json()["score"])
    assert (evidence["meetings"]["sent"], evidence["meetings"]["received"], evidence["shared_partners"]) == (
        2,
        1,
        ["c"],
    )
    assert (evidence["src"]["events"], evidence["dst"]["as_destination"]) == (4, 3)
    assert {each["node"] for each in evidence["src"]["attended"]} == {"b", "c"}
    assert sum(each["weight"] for each in evidence["src"]["attended"]) == pytest.approx(1, abs=1e-4)


def test_metrics_and_live_accuracy(one_client, monkeypatch):
    monkeypatch.setattr("app.memory.accuracy.PAUSE_SECONDS", 0)
    random, scores, newest = np.random.default_rng(0), [], END
    pool = one_client.deployment.predictor("v1").destinations.numpy()
    names = {key: name for name in {event["dst"] for event in HISTORY} for key in node_keys([name])}
    for event in shop(120, seed=8, start=END):
        if event["time"] > newest and (false := names[random.choice(pool)]) != event["dst"]:
            pairs = [[event["src"], event["dst"]], [event["src"], false]]
            scores.append(one_client.post("/score", json={"pairs": pairs, "time": event["time"]}).json()["scores"])
        newest = event["time"]
        one_client.post("/events", json=event | {"features": {"novel": 1}})
    one_client.get("/score?src=u1&dst=nobody")
    accuracy = one_client.get("/status").json()["accuracy"]
    assert accuracy["live_events"] == len(scores) > 50
    assert accuracy["live_auc"] == pytest.approx(roc_auc_score([1, 0] * len(scores), np.ravel(scores)), abs=1e-3)
    readings = dict(
        line.rsplit(" ", 1) for line in one_client.get("/metrics").text.splitlines() if not line.startswith("#")
    )
    assert float(readings["cpdg_updater_lag"]) == 0
    assert float(readings['cpdg_jobs{state="succeeded"}']) == 1
    for name in (
        "cpdg_unknown_feature_events_total",
        "cpdg_cold_nodes_total",
        'cpdg_request_seconds_count{route="/score",status="200"}',
    ):
        assert float(readings[name]) > 0


@pytest.mark.parametrize("limit", ["REQUESTS_AT_ONCE", "BYTES_BEING_READ"])
def test_overload_is_refused_with_advice_and_the_probes_still_answer(one_client, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 0)
    refused = one_client.post("/events", json=shop(3000))
    assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
    assert one_client.get("/health/ready").status_code == 200
    assert one_client.deployment.head().events == len(HISTORY)


def test_get_takes_allow_and_deny_and_lists_the_ids_that_it_cannot_offer(one_client):
    usual = items(one_client.get("/recommend?src=u1&k=5"))
    one_client.post("/events", json=[{"src": "lurker", "dst": "a,b", "time": END}])
    for deny in (f"deny={usual[0]}&deny={usual[1]}", f"deny={usual[0]},{usual[1]}"):
        assert not set(usual[:2]) & set(items(one_client.get(f"/recommend?src=u1&k=50&{deny}")))
    answer = one_client.get("/recommend?src=u1&allow=i1&allow=a,b&allow=nothing&allow=lurker&deny=typo").json()
    assert sorted(item["dst"] for item in answer["items"]) == ["a,b", "i1"]
    assert (answer["cold"], answer["never_destinations"], answer["trending"]) == (
        ["nothing", "typo"],
        ["lurker"],
        False,
    )


def test_a_source_that_has_met_nearly_everything_gets_all_that_is_left(one_client):
    deployment, count = one_client.deployment, 25_000
    unmet = {f"left{n}" for n in range(992)}
    deployment.append([{"src": "other", "dst": name, "time": END} for name in unmet])
    deployment.append([{"src": "hub", "dst": name, "time": END} for name in {event["dst"] for event in HISTORY}])
    deployment.append([{"src": "hub", "dst": f"n{n}", "time": END + 1} for n in range(count)])
    deployment.await_version(one_client)
    assert set(items(one_client.get("/recommend?src=hub&exclude_seen=true&k=1000"))) == unmet


def test_counts_are_true_or_shown_as_lower_bounds(one_client):
    def explained(src, dst):
        return one_client.get("/score", params={"src": src, "dst": dst, "explain": True}).json()["explanation"]

    one_client.post("/events", json=[{"src": "a", "dst": "b", "time": END}] * 3)
    assert "at_least" not in explained("a", "b")["meetings"]

    table = one_client.app.state.service.state.build.graph._table
    for name, role in (("a", 1), ("b", 0)):  # As if 17 million events had passed.
        record = table.histories[table.index.find(node_keys([name]))[0]]
        record["count"], record["count_as"][role], record["partner_count"][0, role] = 17_000_000, 2**24, 65_535
    one_client.post("/events", json={"src": "a", "dst": "b", "time": END})
    evidence = explained("a", "b")
    assert (evidence["meetings"]["sent"], evidence["meetings"]["at_least"]) == (65_535, True)
    assert (evidence["src"]["as_source"], evidence["dst"]["as_destination"]) == (17_000_001, 17_000_001)

    forgotten = ["first", *range(40), "first"]
    one_client.post("/events", json=[{"src": "c", "dst": dst, "time": END + at} for at, dst in enumerate(forgotten)])
    assert one_client.get("/neighbourhood?node=c").json()["partners"][0]["at_least"]
    assert explained("c", "first")["meetings"]["sent"] == 2
