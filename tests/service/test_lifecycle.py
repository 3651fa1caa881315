import asyncio
import contextlib
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from app.memory.state import ServingState
from app.sql import jobs, versions
from app.sql.leases import LeaseLostError
from app.storage import Snapshot
from app.training_requests import Retrain, request_training
from benchmarks.servers import until
from benchmarks.streams import shop
from model.training.callbacks import Progress
from tests.deployments import ADMIN, END, HISTORY, PAIRS, QUICK, assert_parity, awkward, trusted_ranker
from workers.job import explain
from workers.progress import JobCallback
from workers.trainer import is_due


def test_versions_switch_under_traffic_with_no_failure_and_no_loss(client):
    deployment, stop, answered = client.deployment, threading.Event(), []

    def write():
        events = awkward(5000)
        for sent, event in enumerate(events):
            if stop.is_set():
                return sent
            assert client.post("/events", json=event).json()["applied"]
        return len(events)

    def read():
        while not stop.wait(0.005):
            answered.append(client.post("/score", json={"pairs": PAIRS[:5]}).raise_for_status().json()["model"])

    def heard_from(version):
        until(lambda: reading.done() or answered[-1:] == [version])

    with ThreadPoolExecutor() as pool:
        writing, reading = pool.submit(write), pool.submit(read)
        try:
            heard_from("v1")
            deployment.train(width=8)
            heard_from("v2")
            assert client.post("/admin/models/rollback", headers=ADMIN).json() == {"version": "v1", "serving": True}
            heard_from("v1")
            assert client.post("/admin/models/v2/activate", headers=ADMIN).json()["serving"]
            heard_from("v2")
        finally:
            stop.set()
    reading.result()
    assert [version for version, _ in itertools.groupby(answered)] == ["v1", "v2", "v1", "v2"]
    assert client.get("/status").json()["events"] == len(HISTORY) + writing.result()
    assert_parity(client)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"learning_rate": 1e-6, "finetune_rate": 1e-6}, "link AP is"),
        ({"class_epochs": 0}, "it has no classifier"),
        ({"churn": True, "label_horizon": "1h"}, "lacks the classes ['big', 'small']"),
    ],
)
def test_a_worse_version_is_kept_but_not_activated(deploy, trained_backup, settings, reason):
    deployment = deploy().restore(trained_backup)
    job = deployment.train(activate="auto", **settings)
    assert (job.state, job.activated, deployment.head().version) == ("succeeded", False, "v1")
    assert reason in job.note
    deployment.command("activate", "v2")
    assert [each["active"] for each in deployment.command("models", "--json")["models"]] == [True, False]
    assert deployment.command("rollback", "--json") == {"version": "v1"}


@pytest.mark.slow
def test_an_equal_version_is_activated_and_keeps_the_settings(deploy, trained_backup):
    with trusted_ranker():
        job = deploy().restore(trained_backup).train(activate="auto", pretrain_epochs=3, ranker=True)
    assert job.activated
    assert job.request["config"]["label_inputs"]
    assert job.metrics["comparison"]["link"]["new"] == pytest.approx(job.metrics["comparison"]["link"]["serving"])


@pytest.mark.slow
def test_ten_retrains_leave_only_the_versions_kept(deploy, redis_server):
    deployment = deploy("production", keep_versions=3)
    deployment.append(HISTORY[:300])
    with deployment.serve() as client:
        for _ in range(10):
            deployment.train(pretrain_epochs=0, class_epochs=0)
            deployment.await_version(client)  # a version that still answers is never pruned
        kept = [each["version"] for each in client.get("/admin/models", headers=ADMIN).json()]
        assert [name for name in kept if name != "base1"] == ["v10", "v9", "v8"]
        assert {folder.name for folder in deployment.storage.root.iterdir()} - {"jobs"} == set(kept)
        until(lambda: len(redis_server.client.keys(f"cpdg:{deployment.head().deployment}:*")) == 1)


def test_repeated_requests_merge_and_a_job_can_be_cancelled(empty):
    with empty.serve() as client:
        first, again, other = (
            client.post("/admin/retrain", json=body, headers=ADMIN) for body in (None, {}, {"set": QUICK})
        )
        assert (first.status_code, first.json()["state"]) == (202, "queued")
        assert first.json()["id"] == again.json()["id"] != other.json()["id"]
        assert client.post("/admin/jobs/1/cancel", headers=ADMIN).json()["state"] == "cancelled"
        assert [job["state"] for job in client.get("/admin/jobs", headers=ADMIN).json()] == ["queued", "cancelled"]
        assert client.get("/admin/jobs/9", headers=ADMIN).status_code == 404


def test_a_trainer_that_lost_its_job_can_change_nothing(empty):
    with empty.database.write() as connection:
        job = request_training(connection, Retrain())
        stale = jobs.claim(connection, job.id, 600)
        assert jobs.claim(connection, job.id, 600) is None
        stale.release(connection)
        assert jobs.claim(connection, job.id, 600).epoch == stale.epoch + 1
    with pytest.raises(LeaseLostError):
        JobCallback(empty.database, empty.storage, job, stale).on_progress(Progress("pre-training"))


def test_exhausted_memory_gets_a_remedy():
    with pytest.raises(RuntimeError) as caught:
        torch.empty(2**60, dtype=torch.uint8)
    assert "ran out of memory: lower batch_size" in explain(caught.value)


def test_retraining_falls_due_after_enough_events_or_time(deploy, trained_backup):
    deployment = deploy().restore(trained_backup)

    def due(**settings):
        with deployment.database.read() as connection:
            return is_due(connection, deployment.settings.model_copy(update=settings))

    assert not due(retrain_every=1e-3)
    deployment.append(awkward(10))
    assert [
        due(retrain_after_events=10),
        due(retrain_after_events=11),
        due(retrain_every=1e-3),
        due(retrain_every=1e6),
    ] == [True, False] * 2


def test_a_restart_reads_only_the_log_since_the_last_snapshot(deploy, trained_backup):
    deployment = deploy(snapshot_after_events=100).restore(trained_backup)

    def snapshot():
        with deployment.database.read() as connection:
            return Snapshot.named(versions.get(connection, "v1").snapshot)

    with deployment.serve() as client:
        client.post("/events", json=shop(150, seed=1, start=END))
        until(lambda: snapshot().offset == len(HISTORY) + 150)
        client.post("/events", json={"src": "u3", "dst": "i0", "time": END + 50_000})
        live = assert_parity(client)
    assert len(deployment.storage.children(deployment.storage.snapshots("v1"))) == 1
    with deployment.database.write() as connection:
        connection.exec_driver_sql(f'DELETE FROM events WHERE "offset" <= {snapshot().offset}')
    with deployment.serve() as client:
        assert client.post("/score", json={"pairs": PAIRS}).json()["scores"] == pytest.approx(live, abs=1e-5)


def test_a_request_does_not_join_a_job_that_began_on_an_older_log(deploy):
    deployment = deploy()
    deployment.append(HISTORY[:5])
    with deployment.database.write() as connection:
        jobs.claim(connection, request_training(connection, Retrain()).id, 600)
        assert request_training(connection, Retrain()).id == 1
    deployment.append(HISTORY[5:9])
    with deployment.database.write() as connection:
        assert request_training(connection, Retrain()).id == 2


def test_shutdown_ends_a_step_that_swallowed_its_cancellation(trained, monkeypatch):
    calls = []

    async def swallowing(_):
        calls.append(None)
        if len(calls) > 1:
            raise asyncio.CancelledError
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.Event().wait()

    monkeypatch.setattr(ServingState, "refresh", swallowing)
    with trained.serve(wait=False):
        until(lambda: calls)
    assert len(calls) == 1
