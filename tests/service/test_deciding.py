"""Alerts, reasons, batches of what-ifs, backtests' predictions, and watching a task in production."""

import csv
import math

import numpy as np
import pytest
from sqlalchemy import func, select

from app import backup
from app.sql.tables import watched_cases
from app.watching import watcher
from benchmarks.servers import until
from benchmarks.streams import payments
from tests.deployments import ADMIN, QUICK, Deployment
from workers.trainer import is_due

PAYMENTS = payments(4000, payers=40, payees=30, days=40)
FRAUDS = {payment["id"] for payment in PAYMENTS if payment.pop("why")}
PAST, LATER = PAYMENTS[:3000], PAYMENTS[3000:]
DAY = 86400
TASKS = {
    "fraud": {"default_label": "ok", "label_delay": "2d", "label_inputs": True, "alert_budget": 0.1, "class_epochs": 1},
    "churn": {"churn": True, "label_horizon": "12h", "class_epochs": 1},
    "victim": {"labels_from": "fraud", "default_label": "ok", "label_horizon": "1d", "class_epochs": 1},
}


def reports(events):
    frauds = [event for event in events if event["id"] in FRAUDS]
    return [{"event": each["id"], "label": "fraud", "known": each["time"] + DAY} for each in frauds]


def write_files(folder, events):
    rows = [[each["id"], each["src"], each["dst"], each["time"], *each["features"].values()] for each in events]
    with (folder / "payments.csv").open("w") as file:
        csv.writer(file).writerows([["payment_id", "payer", "PayeeID", "time", "amount", "device"], *rows])
    with (folder / "reports.csv").open("w") as file:
        csv.writer(file).writerows([["event_id", "label", "reported_at"], *(each.values() for each in reports(events))])
    return (
        folder / "payments.csv",
        "--id",
        "payment_id",
        "--features",
        "amount,device",
        "--labels",
        folder / "reports.csv",
    )


def read_rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


@pytest.fixture(scope="session")
def fraud_backup(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fraud")
    deployment = Deployment(folder / "home")
    deployment.command("import", *write_files(folder, PAST), "--task", "fraud")
    deployment.train(tasks=TASKS)
    backup.back_up(deployment.settings, deployment.database, folder / "backup", lambda *_: None)
    return folder / "backup"


def test_a_batch_of_what_ifs_gives_each_ones_own_answer_with_its_alert_and_reasons(deploy, fraud_backup):
    with deploy().restore(fraud_backup).serve() as client:
        events = [*LATER[:30], LATER[0] | {"src": "stranger", "features": {"amount": 5, "colour": "red"}}]
        batch = client.post("/classify?explain=true", json={"events": events, "task": "fraud"}).json()
        assert (batch["cold"], batch["results"][-1]["unknown_features"]) == (["stranger"], ["colour"])
        for event, result in zip(events, batch["results"], strict=True):
            alone = client.post("/classify", json={"event": event, "task": "fraud"}).json()
            ok, fraud = result["probabilities"].values()
            assert (result["id"], fraud) == (event["id"], pytest.approx(alone["probabilities"]["fraud"], abs=1e-5))
            assert result["alert"] is alone["alert"] is (fraud >= alone["threshold"])
            total = result["baseline"] + sum(reason["effect"] for reason in result["reasons"]) + result["rest"]
            assert total == pytest.approx(math.log(fraud / ok), abs=1e-6)
            assert "reasons" not in alone
        assert {result["alert"] for result in batch["results"]} == {True, False}
        texts = " ".join(reason["text"] for result in batch["results"] for reason in result["reasons"])
        assert "times this payer's usual" in texts
        assert "this payee's" in texts
        assert client.get("/classify?node=u1&task=churn&explain=true").json()["explains"] == "quiet"

        wrong = client.post(
            "/classify?task=fraud", json={"events": [LATER[0], LATER[1] | {"features": {"amount": "x"}}]}
        )
        assert (wrong.status_code, "events[1].features.amount" in wrong.text) == (422, True)
        no_id = client.post("/classify?task=fraud", json={"events": [LATER[0], LATER[1] | {"src": "NULL"}]})
        assert (no_id.status_code, "events[1].src" in no_id.text) == (422, True)
        assert client.post("/classify?task=fraud", json={"events": LATER[:1] * 1001}).status_code == 422
        assert client.get("/status").json()["events"] == len(PAST)


def watched(client, task):
    return client.get("/status").json()["watch"][task]


@pytest.mark.slow
def test_stored_events_are_watched_until_their_labels_mature(empty, fraud_backup):
    deployment, risks = empty.restore(fraud_backup), []
    with deployment.serve() as client:
        until(lambda: watched(client, "churn")["scored"] == watched(client, "victim")["scored"] == 40)
        for event in LATER[:120]:
            risks.append(client.post("/classify?task=fraud", json={"event": event}).json()["probabilities"]["fraud"])
            client.post("/events", json=event)
        until(lambda: watched(client, "fraud")["scored"] == 2 * 120)
        assert watched(client, "fraud")["matured"] == 0

        client.post("/labels", json=reports(LATER[:120]))
        client.post("/events", json={"src": "u1", "dst": "shop1", "time": LATER[119]["time"] + 2 * DAY})
        is_fraud = np.array([event["id"] in FRAUDS for event in LATER[:120]])
        until(lambda: watched(client, "fraud")["observed_rate"] == pytest.approx(is_fraud.mean()))
        figures = watched(client, "fraud")
        is_alert = np.array(risks) >= figures["threshold"]
        assert (figures["matured"], figures["predicted_rate"]) == (120, pytest.approx(np.mean(risks), abs=1e-5))
        assert figures["precision"] == pytest.approx(is_fraud[is_alert].mean())
        assert figures["recall"] == pytest.approx(is_alert[is_fraud].mean())
        assert figures["alert_rate"] == pytest.approx(is_alert.mean(), abs=0.01)
        assert sum(figures["scores"].values()) == pytest.approx(1)
        assert sum(period["matured"] for period in figures["history"]) == 120
        assert f'cpdg_task_recall{{task="fraud"}} {figures["recall"]}' in client.get("/metrics").text

        until(lambda: watched(client, "churn")["history"][0]["matured"] == 40)
        returning = {event["src"] for event in LATER[:120] if event["time"] < PAST[-1]["time"] + DAY / 2 + 864}
        assert watched(client, "churn")["history"][0]["observed_rate"] == pytest.approx(
            1 - len(returning) / 40, abs=0.03
        )
        spared = {f"u{payer}" for payer in range(40)} - {event["src"] for event in PAST if event["id"] in FRAUDS}
        assert watched(client, "victim")["history"][0]["matured"] == len(spared)

        client.post("/labels", json=[report | {"label": "ok", "known": None} for report in reports(LATER[:120])])
        until(lambda: watched(client, "fraud")["observed_rate"] == 0)
        client.delete("/admin/nodes", params={"node": LATER[0]["src"]}, headers=ADMIN).raise_for_status()
        left = sum(event["src"] != LATER[0]["src"] for event in LATER[:120])
        until(lambda: watched(client, "fraud")["matured"] == left)


@pytest.mark.slow
def test_a_busy_log_is_sampled_and_drift_triggers_one_retraining(deploy, fraud_backup, monkeypatch):
    monkeypatch.setattr(watcher, "EVERY_EVENT_UP_TO", 30)
    deployment = deploy(retrain_on_drift=2).restore(fraud_backup)

    def due():
        with deployment.database.read() as connection:
            return is_due(connection, deployment.settings)

    with deployment.serve() as client:
        for start in range(0, len(LATER), 100):
            client.post("/events", json=LATER[start : start + 100])
            client.post("/labels", json=reports(LATER[start : start + 100]))
        until(lambda: sum(period["matured"] for period in watched(client, "fraud")["history"]) > 600)
        until(lambda: watched(client, "fraud")["recall"])
        assert sum(period["scored"] for period in watched(client, "fraud")["history"]) == pytest.approx(1000, rel=0.15)
        until(lambda: not due())  # The outcomes may have been read before the last reports came.
        client.post("/labels", json=[{"event": event["id"], "label": "fraud"} for event in LATER[::2]])
        until(due)
    with deployment.database.read() as connection:
        assert connection.scalar(select(func.count()).where(watched_cases.c.task == "fraud")) < 800
    deployment.train(activate="never")
    deployment.append([{"src": "u1", "dst": "shop1", "time": LATER[-1]["time"] + 60}])
    assert not due()

    deployment.command("export", "classes", deployment.settings.home / "new.csv", "--task", "churn", "--version", "v2")
    deployment.command("export", "classes", deployment.settings.home / "old.csv", "--task", "churn")
    new, old = (read_rows(deployment.settings.home / f"{name}.csv") for name in ("new", "old"))
    assert (len(new), list(new[0]), deployment.head().version) == (
        40,
        ["node", "label", "p_active", "p_quiet", "alert"],
        "v1",
    )
    assert new != old


@pytest.mark.slow
def test_a_backtest_writes_its_predictions_and_an_export_keeps_when_labels_became_known(deploy, tmp_path):
    settings = [part for name, value in (QUICK | TASKS["fraud"]).items() for part in ("--set", f"{name}={value}")]
    first, second, files = deploy(), deploy(), write_files(tmp_path, PAST)
    report = first.command("evaluate", *files, *settings, "--predictions", tmp_path / "direct.csv", "--json")
    rows = read_rows(tmp_path / "direct.csv")
    assert len(rows) == report["predictions"] == report["classify"]["examples"]
    paid = {event["id"]: (event["src"], event["dst"], "fraud" if event["id"] in FRAUDS else "ok") for event in PAST}
    assert all((row["node"], row["dst"], row["label"]) == paid[row["id"]] for row in rows)
    assert np.mean([float(row["p_fraud"]) for row in rows]) == pytest.approx(
        report["classify"]["predicted_rate"], abs=1e-5
    )
    assert np.mean([row["alert"] == "true" for row in rows]) == report["classify"]["at_threshold"]["alert_rate"]

    first.command("import", *files)
    first.command("export", "events", tmp_path / "first.csv")
    assert sum(bool(row["known"]) for row in read_rows(tmp_path / "first.csv")) == len(reports(PAST))
    for _ in range(2):
        second.command("import", tmp_path / "first.csv")
    assert first.command("import", tmp_path / "first.csv", "--json")["accepted"] == 0
    second.command("export", "events", tmp_path / "second.csv")
    assert (tmp_path / "first.csv").read_text() == (tmp_path / "second.csv").read_text()
    assert first.head().labels == second.head().labels == len(reports(PAST))
    second.command("evaluate", tmp_path / "second.csv", *settings, "--predictions", tmp_path / "exported.csv")
    assert (tmp_path / "exported.csv").read_text() == (tmp_path / "direct.csv").read_text()
