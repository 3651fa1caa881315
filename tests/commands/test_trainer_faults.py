"""The trainer says what holds it up, and what it cannot use."""

import pytest
import torch

from app.errors import UnavailableError
from app.sql import jobs
from app.storage import Storage
from app.training_requests import Retrain, request_training
from benchmarks import servers
from benchmarks.relay import Relay
from model import devices
from model.errors import TrainingError
from tests.deployments import HISTORY, QUICK
from tests.model.graphs import untrained
from workers import supervisor


@pytest.fixture
def old_driver(monkeypatch):
    """torch then counts the cards, but cannot use them."""
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", "13.0")


def test_a_gpu_with_too_old_a_driver_is_named(deploy, old_driver):
    deployment = deploy()
    deployment.append(HISTORY[:300])
    assert "580 or later" in deployment.train().metrics["speed"]["unused_gpu"]
    with pytest.raises(TrainingError, match="update the driver"):
        deployment.train(device="cuda")


def test_more_ranks_than_gpus_are_refused(deploy, monkeypatch):
    monkeypatch.setattr(devices, "usable_gpus", lambda: 1)
    with pytest.raises(TrainingError, match="CPDG_TRAINER_RANKS is 4, but this machine has 1 usable GPU:"):
        deploy(trainer_ranks=4).command("train")
    devices.check_ranks("cpu", 4)


def test_a_copy_of_a_model_packs_its_grus_weights_again(monkeypatch):
    predictor, packed = untrained(), []
    monkeypatch.setattr(torch.nn.GRU, "flatten_parameters", lambda gru: packed.append(gru))
    assert predictor.copy().links.evolution.fusion.gru in packed


def test_a_store_that_is_down_is_a_passing_fault(deploy, monkeypatch):
    with servers.s3_server() as environment, Relay(environment["AWS_ENDPOINT_URL"]) as relay:
        for name, value in (environment | {"AWS_ENDPOINT_URL": relay.url}).items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr("s3fs.S3FileSystem.retries", 1)
        monkeypatch.setattr("s3fs.S3FileSystem.cachable", False)
        storage, port, relay.target = Storage.of(deploy().settings), relay.target, None
        with pytest.raises(UnavailableError, match="CPDG_MODELS_URL"):
            storage.write(storage.root / "file", b"data")
        relay.target = port
        storage.write(storage.root / "file", b"data")
        assert storage.read(storage.root / "file", bytes) == b"data"


def test_every_retry_is_counted_and_waits_until_the_job_is_given_up(empty, monkeypatch):
    monkeypatch.setattr(jobs, "MOST_RETRIES", 2)
    with empty.database.write() as connection:
        request_training(connection, Retrain(set=QUICK))
    with empty.serve() as client:
        for retry in (1, 2, 3):
            with empty.database.write() as connection:
                lease = jobs.claim(connection, 1, 60)
                jobs.change(connection, 1, note="the model files cannot be reached")
                supervisor._record_end(connection, 1, lease, supervisor.RETRY)
                assert jobs.claimable(connection) == []
                lease.release(connection, 60)
            status = client.get("/status").json()
            assert status["job_retries"] == min(retry, 2)
            assert retry == 3 or status["loops"]["trainer"]["error"] == "the model files cannot be reached"
            with empty.database.write() as connection:
                lease.release(connection)
                job = jobs.get(connection, 1)
    assert (job.state, job.error) == (
        "failed",
        "it was tried 2 more times, and then given up: the model files cannot be reached",
    )
