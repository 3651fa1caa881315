"""A deployment that a test drives in its own process."""

import contextlib
import json
import os
import subprocess
import sys

import numpy as np
import torch
from starlette.testclient import TestClient
from typer.testing import CliRunner

from app import backup
from app.admin import Retrain, request_training
from app.api.factory import create_app
from app.events.schema import EVENT
from app.events.times import parse_time
from app.settings import Settings
from app.sql import jobs, versions
from app.sql.append import Batch, append_events
from app.sql.database import Database
from app.sql.head import read_head
from app.sql.log import read_dataset
from app.storage import Storage
from benchmarks.servers import until
from benchmarks.streams import shop
from cpdg.cli import cli
from model.events import node_keys
from model.labels.known import reports
from model.state.replay import apply, look
from workers.job import attempt

QUICK = {
    "width": 16,
    "pretrain_epochs": 1,
    "finetune_epochs": 1,
    "class_epochs": 1,
    "checkpoints": 3,
    "batch_size": 100,
}
ADMIN = {"Authorization": "Bearer admin-secret"}
HISTORY = shop(1500)
END = HISTORY[-1]["time"]


class Deployment:
    def __init__(self, home, **settings):
        self.settings = Settings(home=home, _env_file=None, **{"admin_key": "admin-secret"} | settings)
        self.database, self.storage = Database.of(self.settings), Storage.of(self.settings)

    def close(self):
        self.database.close()

    @classmethod
    def trained_backup(cls, folder):
        deployment = cls(folder / "home")
        deployment.append(HISTORY)
        deployment.train(label_inputs=True, pretrain_epochs=3)
        backup.back_up(deployment.database, deployment.storage, folder / "backup", lambda *_: None)
        return folder / "backup"

    def restore(self, folder):
        backup.restore(self.database, self.storage, folder, lambda *_: None)
        return self

    def append(self, events):
        with self.database.write() as connection:
            return append_events(
                connection, [Batch([EVENT.validate_python(event) for event in events])], self.settings.bipartite
            )[0]

    def head(self):
        with self.database.read() as connection:
            return read_head(connection)

    def train(self, mode="full", activate="always", **changes):
        with self.database.write() as connection:
            job = request_training(connection, Retrain(mode=mode, set=QUICK | changes, activate=activate))
        return self.run_job(job.id)

    def run_job(self, number):
        with self.database.write() as connection:
            lease = jobs.claim(connection, number, 600)
        attempt(self.settings, self.database, number, lease, leads=True)
        with self.database.read() as connection:
            return jobs.get(connection, number)

    @contextlib.contextmanager
    def serve(self, *, wait=True):
        with TestClient(create_app(self.settings), base_url="http://localhost") as client:
            client.deployment = self
            if wait and self.head().version:
                self.await_version(client)
            yield client

    def await_version(self, client):
        head = self.head()

        def caught_up():
            status, build = client.get("/status", headers=ADMIN).json(), client.app.state.service.active.build
            return status["model"] == head.version and status["lag"] == 0 and build.name.erasures == head.erasures

        until(caught_up)

    def command(self, *arguments):
        """Runs `cpdg` in this process. A user's mistake is raised."""
        result = CliRunner().invoke(
            cli, list(map(str, arguments)), env=self.settings.environment(), catch_exceptions=False
        )
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout) if "--json" in arguments else result.stdout

    def process(self, *arguments, **options):
        command = [sys.executable, "-m", "cpdg", *map(str, arguments)]
        return subprocess.Popen(command, env=os.environ | self.settings.environment(), text=True, **options)


@torch.no_grad()
def offline(deployment, pairs, time):
    """Scores, and the sources' class probabilities, by one replay from nothing with no snapshot or store.

    What the version was trained on is applied in time order, and the rest in the log's.
    """
    head = deployment.head()
    with deployment.database.read() as connection:
        trained_on = versions.get(connection, head.version).offset
    predictor, _ = deployment.storage.load_model(head.version)
    earlier, whole = (read_dataset(deployment.database, end) for end in (trained_on, head.offset))
    table = predictor.table()
    apply(predictor, table, predictor.stream(table, earlier.in_time_order().events))
    rest = predictor.stream(table, whole.events[len(earlier.events) :])
    apply(predictor, table, rest._replace(reports=reports(predictor, table, whole.labels)))

    rows = table.admit(node_keys(name for pair in pairs for name in pair).reshape(-1, 2))
    times = np.full(len(rows), parse_time(time))
    scores = predictor.link(look(predictor, table, rows, times)).sigmoid()[:, 0].numpy()
    if not predictor.question:
        return scores, None
    if predictor.question.at_event:
        times = np.where(table.traces["count"][rows[:, 0]], table.traces["last"][rows[:, 0]], times)
    return scores, predictor.classify(look(predictor, table, rows[:, :1].copy(), times)).softmax(1).numpy()


PAIRS = [[f"u{user}", f"i{item}"] for user in range(0, 70, 3) for item in (0, 7, 21, 33)] + [["u1", "u1"], ["i3", "u5"]]


def assert_parity(client, pairs=PAIRS, deployment=None):
    live = client.post("/score", json={"pairs": pairs}, headers=ADMIN).raise_for_status().json()
    scores, probabilities = offline(deployment or client.deployment, pairs, live["time"])
    np.testing.assert_allclose(live["scores"], scores, atol=1e-4)
    assert np.std(scores) > 1e-3
    if probabilities is not None:
        body = {"nodes": [src for src, _ in pairs], "time": live["time"]}
        classes = client.post("/classify", json=body, headers=ADMIN).raise_for_status().json()
        np.testing.assert_allclose(
            [list(each["probabilities"].values()) for each in classes["results"]], probabilities, atol=1e-4
        )
    return live["scores"]


def awkward(count, seed=1):
    """Events to follow HISTORY, with ties, self-loops, new nodes and late arrivals."""
    events = shop(count, seed=seed, users=70, items=35, start=END)
    for event in events[5::17]:
        event["time"] -= 5000
    return events
