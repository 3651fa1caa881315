"""The client against a real server."""

import asyncio
import os
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

from benchmarks.processes import ADMIN_KEY, Api
from cpdg_client import ApiError, AsyncClient, Client, TrainingError
from tests.deployments import QUICK
from tests.service.shop import END

CLIENT = Path(__file__).parents[2] / "client"
NOON = datetime(2024, 5, 1, 12, tzinfo=UTC)


@pytest.fixture
def served(deploy, shop_backup):
    """A client of the trained shop, and the deployment."""
    deployment = deploy(api_key="api-secret").restore(shop_backup)
    keys = {"api_key": "api-secret", "admin_key": "admin-secret"}
    with deployment.listen() as (port, _), Client(f"http://127.0.0.1:{port}", **keys) as cpdg:
        cpdg.url = f"http://127.0.0.1:{port}"
        yield cpdg, deployment


def test_each_query_reads_the_servers_answer(served, monkeypatch):
    cpdg, _ = served
    best = cpdg.recommend(7, k=3, where={"price": {"lte": 20}}, attributes=True, explain=True).items
    assert [item.attributes["price"] <= 20 and bool(item.reasons) for item in best] == [True] * 3
    one = cpdg.score(np.int64(7), best[0].dst, within=timedelta(days=7), explain=True)
    assert (one.model, one.score) == ("v1", pytest.approx(best[0].score, abs=1e-5))
    assert one.probability == cpdg.score(7.0, best[0].dst, within="7d").probability
    assert len(cpdg.similar("item:3", k=4).items) == len(cpdg.audience(3, k=4).items) == 4
    assert cpdg.recommend(events=[{"dst": 3}]).items
    assert cpdg.classify(11, explain=True).label == cpdg.what_if({"src": 11, "dst": 5}).label == "risky"
    assert cpdg.embedding(7).embedding and cpdg.neighbourhood(7).partners and cpdg.node(7).attributes["plan"] == "paid"
    assert set(cpdg.label_counts().classes) == {"ok", "risky"}
    assert cpdg.is_live() and cpdg.is_ready() and "cpdg_" in cpdg.metrics()

    def many():
        users = [*range(8), "nobody", "nobody"]
        scores, verdicts = cpdg.scores((user, 3) for user in users), cpdg.classify_many(users)
        assert scores.cold == verdicts.cold == ["nobody"]
        risks = [each.probabilities["risky"] for each in verdicts.results]
        return scores.scores + risks + [len(cpdg.what_ifs({"src": user, "dst": 3} for user in users).results)]

    at_once = many()
    monkeypatch.setattr("cpdg_client.queries.ROWS_A_QUERY", 3)
    monkeypatch.setattr("cpdg_client.queries.COSTLY_ROWS_A_QUERY", 3)
    assert many() == pytest.approx(at_once, abs=1e-5)

    async def awaited():
        async with AsyncClient(cpdg.url, api_key="api-secret") as other:
            await other.send({"src": "new", "dst": 3, "time": END})
            return await asyncio.gather(other.score(7, 3), other.neighbourhood("new"))

    score, newcomer = asyncio.run(awaited())
    assert (score, newcomer.events) == (cpdg.score(7, 3), 1)


def test_admin_calls_and_the_servers_own_refusals(served):
    cpdg, deployment = served
    with pytest.raises(ApiError, match="admin key") as refused:
        Client(cpdg.url, api_key="api-secret").models()
    assert refused.value.status in (401, 403)
    with pytest.raises(ApiError, match="no earlier version has served"):
        cpdg.rollback(dry_run=True)
    with pytest.raises(ApiError, match="pretrain_epoch: is not a known key"):
        cpdg.retrain({"pretrain_epoch": 1})

    assert cpdg.retrain(dry_run=True).record.state == "queued" and len(cpdg.jobs()) == 1
    job = cpdg.retrain(QUICK)
    with pytest.raises(TimeoutError, match="is queued"):
        job.wait(timeout=0)
    assert cpdg.cancel(job.id).state == "cancelled"
    with pytest.raises(TrainingError, match="cancelled"):
        cpdg.job(job.id).wait()

    job = cpdg.retrain(preset="base", activate="always")
    deployment.run_job(job.id)
    assert job.wait().version == cpdg.score(7, 3).model == "base1"
    assert cpdg.rollback().version == cpdg.activate("v1").version == "v1"
    assert [each.version for each in cpdg.models()] == ["base1", "v1"]

    newest = cpdg.events(7, limit=1)[0]
    assert cpdg.delete_event(offset=newest.offset).events == 1
    assert cpdg.erase(7, dry_run=True) == cpdg.erase(7) and not cpdg.events(7)
    assert cpdg.imports() == []
    with pytest.raises(ApiError, match="import 1"):
        cpdg.undo_import(1)


ORDERS = {
    "CustomerID": [7.0, 8.0],  # as pandas reads ids beside an empty cell
    "product_id": [7, 7],
    "Timestamp": [NOON, NOON + timedelta(microseconds=1500)],
    "price": [Decimal("1.50"), None],
    "weight": [float("nan"), 2.5],
    "gift": [True, False],
    "note": ["never sent", "never sent"],
}


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame(ORDERS, index=[5, 5]),
        pd.DataFrame(ORDERS).convert_dtypes().assign(Timestamp=lambda rows: rows.Timestamp.dt.tz_convert("Asia/Tokyo")),
        pd.DataFrame(ORDERS).set_index("Timestamp"),
        pl.DataFrame(ORDERS).with_columns(pl.col("Timestamp").dt.replace_time_zone(None)).lazy(),
    ],
    ids=["pandas", "nullable, in another zone", "indexed by time", "lazy Polars, with no zone"],
)
def test_any_frame_gives_the_same_events(new, frame, capsys):
    assert new.send(frame, features=["price", "weight", "gift"]).accepted == 2
    assert "2/2" in capsys.readouterr().err
    events = new.events(oldest=True)
    assert [(each.src, each.dst, each.time) for each in events] == [
        (f"user:{user}", "item:7", time) for user, time in zip((7, 8), ORDERS["Timestamp"], strict=True)
    ]
    sent = [{name: value for name, value in each.features.items() if value is not None} for each in events]
    assert sent == [{"price": 1.5, "gift": 1}, {"weight": 2.5, "gift": 0}]
    assert len({each.id for each in events} - {None}) == 2


def test_a_frame_that_could_be_misread_is_refused_whole(new):
    for columns, complaint in [
        ({"who": [1], "dst": [2]}, "is plainly the src: name one with src="),
        ({"user": [1], "customer": [1], "dst": [2]}, "src could be any of the columns"),
        ({"src": [1, None], "dst": [2, 3]}, "'src' is empty in 1 rows, such as row 1"),
        ({"src": [1], "dst": [2], "ordered": ["2020-01-01"]}, "is plainly the time"),
        ({"src": [1, 1], "dst": [2, 3], "time": [NOON, None]}, "'time' is empty"),
        ({"sender": [1, 2], "receiver": [2, 3]}, "say bipartite=True"),
    ]:
        for library in (pd, pl):
            with pytest.raises(ValueError, match=complaint):
                new.send(library.DataFrame(columns))
    assert new.status().events == 0


@pytest.mark.parametrize("library", [pd, pl])
def test_both_libraries_send_the_same_values(new, library):
    frame = library.DataFrame({"user": [b"abc"], "item": [1], "stay": [timedelta(days=1)]})
    new.send(frame, features=frame.columns[2:], bipartite=False)
    new.send(frame, features="stay")
    assert [(each.src, each.features) for each in new.events()] == [("abc", {"stay": 86400})] * 2
    assert [each.dst for each in new.recommend("abc", allow=frame["item"]).items] == ["1"]


def test_it_does_not_wait_for_a_classifier_that_needs_training(new, monkeypatch):
    monkeypatch.setattr("cpdg_client.clients.time", None)
    with pytest.raises(ApiError, match="it is the base model"):
        new.classify("alice")


def test_labels_and_attributes_come_from_frames_too(new):
    new.send(pd.DataFrame({"user_id": [1], "item_id": [1], "time": [NOON], "id": ["e1"]}))
    assert new.send_labels(pl.DataFrame({"payment": ["e1"], "label": ["fraud"]}), event="payment", task="f").accepted
    new.send_nodes(pd.DataFrame({"item_id": [1], "title": ["Mug"], "tags": [np.array(["a", "b"])], "size": [None]}))
    assert new.label_counts().tasks == {"f": {"fraud": 1}}
    assert (new.node("item:1").attributes, new.node("user:1").attributes) == ({"title": "Mug", "tags": ["a", "b"]}, {})


def test_a_bad_row_stops_its_batch_or_is_left_out(new, monkeypatch):
    monkeypatch.setattr("cpdg_client.sending.BATCH_ROWS", 2)
    rows = [{"src": "a", "dst": "b", "id": number, "time": "soon" if number == 3 else NOON} for number in range(5)]
    with pytest.raises(ApiError, match="time") as refused:
        new.send(iter(rows))
    assert refused.value.stored_rows == new.status().events == 2
    stored = new.send(rows, skip_bad_rows=True)
    assert (stored.accepted, stored.duplicates, [each.line for each in stored.rejected]) == (2, 2, [4])


@pytest.mark.slow
def test_the_example_goes_from_a_frame_to_recommendations_and_churn_scores(tmp_path):
    """Odd users leave along the way, and each user keeps to five items."""
    random, rows = np.random.default_rng(0), []
    for user in range(60):
        days = 120 if user % 2 == 0 else int(random.integers(20, 90))
        for day in random.uniform(0, days, days // 4):
            rows.append((user, user % 6 * 5 + random.integers(5), NOON + timedelta(days=day), random.uniform(1, 50)))
    orders = pd.DataFrame(rows, columns=["user_id", "item_id", "time", "amount"]).sort_values("time")
    orders.to_csv(tmp_path / "orders.csv", index=False)

    environment = {"CPDG_HOME": str(tmp_path / "data"), "CPDG_ADMIN_KEY": ADMIN_KEY}
    with Api(environment) as api:
        command = [sys.executable, CLIENT / "examples" / "shop.py", "orders.csv", api.wait_for("live").url]
        variables = os.environ | environment | {"PYTHONPATH": str(CLIENT)}
        done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    base, trained, _ = done.stdout.splitlines()
    assert base.startswith("base") and trained.startswith("v1 recommends to 0:")
    own = {f"item:{number}" for number in range(5)}
    assert set(trained.split()[-5:]) == own
    assert len(own.intersection(base.split())) >= 3, "Which fit answers, just after the frame, is a matter of timing."
    churn = pd.read_csv(tmp_path / "churn.csv")
    assert len(churn) == 60 and (churn.user_id[:30] % 2).mean() > 0.9
