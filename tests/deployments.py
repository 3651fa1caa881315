"""A deployment that a test drives in its own process."""

import contextlib
import json
import os
import subprocess
import sys
import threading

import httpx2
import numpy as np
import torch
import uvicorn
from starlette.testclient import TestClient
from typer.testing import CliRunner

from app import backup
from app.admin import Retrain, request_training
from app.api.factory import create_app
from app.events.schema import EVENT
from app.events.times import parse_time
from app.settings import Settings
from app.sql import jobs
from app.sql.append import Batch, append_events
from app.sql.database import Database
from app.sql.head import read_head
from app.sql.log import read_dataset
from app.storage import Storage
from benchmarks.servers import free_port, until
from benchmarks.streams import shop
from cpdg.cli import cli
from model.events import UNSTATED, node_keys
from model.labels.known import known_at, reports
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
        backup.back_up(deployment.settings, deployment.database, folder / "backup", lambda *_: None)
        return folder / "backup"

    def restore(self, folder):
        backup.restore(self.settings, self.database, folder, lambda *_: None)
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

    @contextlib.contextmanager
    def listen(self, port=None):
        """Serves on a real socket, from a thread of this process. Yields the port and a client."""
        port = port or free_port()
        server = uvicorn.Server(uvicorn.Config(create_app(self.settings), port=port, log_level="warning", ws="none"))
        (thread := threading.Thread(target=server.run)).start()
        try:
            until(lambda: server.started)
            with httpx2.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=30) as client:
                yield port, client
        finally:
            server.should_exit = True
            thread.join()

    def await_version(self, client):
        head = self.head()

        def caught_up():
            status, build = client.get("/status", headers=ADMIN).json(), client.app.state.service.active.build
            return status["model"] == head.version and status["lag"] == 0 and build.name.erasures == head.erasures

        until(caught_up)

    def await_order(self, client):
        """Until memory has all of the log, in time order."""
        until(lambda: self.await_version(client) or client.get("/status", headers=ADMIN).json()["in_order"])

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
def offline(deployment, pairs, time, ordered):
    """Scores, and the sources' class probabilities, by one replay from nothing with no snapshot or store.

    Events up to the offset `ordered` are applied in time order, and the rest in the log's. As in the evaluator, a label
    that does not say when it became known counts once its delay is over.
    """
    head = deployment.head()
    predictor, _ = deployment.storage.load_model(head.version)
    earlier, whole = (read_dataset(deployment.database, end) for end in (ordered, head.offset))
    question, labels, asked = predictor.question, whole.labels, parse_time(time)
    if question and question.labels_wait:
        moment = head.newest if question.at_event else asked
        labels = labels[(labels.known != UNSTATED) | (known_at(labels, predictor.config) < moment)]
    table = predictor.table()
    apply(predictor, table, predictor.stream(table, earlier.in_time_order().events))
    rest = predictor.stream(table, whole.events[len(earlier.events) :])
    apply(predictor, table, rest._replace(reports=reports(predictor, table, labels)))

    rows = table.admit(node_keys(name for pair in pairs for name in pair).reshape(-1, 2))
    times = np.full(len(rows), asked)
    scores = predictor.link(look(predictor, table, rows, times)).sigmoid()[:, 0].numpy()
    if not question:
        return scores, None
    if question.at_event:
        times = np.where(table.traces["count"][rows[:, 0]], table.traces["last"][rows[:, 0]], times)
    return scores, predictor.classify(look(predictor, table, rows[:, :1].copy(), times)).softmax(1).numpy()


PAIRS = [[f"u{user}", f"i{item}"] for user in range(0, 70, 3) for item in (0, 7, 21, 33)] + [["u1", "u1"], ["i3", "u5"]]


def assert_parity(client, pairs=PAIRS, deployment=None):
    """It holds whether or not late events have been put in order yet, so it asks again if that happens meanwhile."""
    deployment = deployment or client.deployment
    has_classes = deployment.storage.load_model(deployment.head().version)[0].question
    senders = [at for at, (src, _) in enumerate(pairs) if not src.startswith("i")]

    def ordered():
        return client.get("/status", headers=ADMIN).json()["ordered_offset"]

    def ask():
        before = ordered()
        live = client.post("/score", json={"pairs": pairs}, headers=ADMIN).raise_for_status().json()
        body = {"nodes": [pairs[at][0] for at in senders], "time": live["time"]}
        classes = has_classes and client.post("/classify", json=body, headers=ADMIN).raise_for_status().json()
        return before is not None and before == ordered() and (live, classes, before)

    live, classes, offset = until(ask)
    scores, probabilities = offline(deployment, pairs, live["time"], offset)
    np.testing.assert_allclose(live["scores"], scores, atol=1e-4)
    assert np.std(scores) > 1e-3
    if has_classes:
        answered = [list(each["probabilities"].values()) for each in classes["results"]]
        np.testing.assert_allclose(answered, probabilities[senders], atol=1e-4)
    return live["scores"]


def awkward(count, seed=1):
    """Events to follow HISTORY, with ties, self-loops, new nodes and late arrivals."""
    events = shop(count, seed=seed, users=70, items=35, start=END)
    for event in events[5::17]:
        event["time"] -= 5000
    return events


def refusal(response, status=422):
    assert response.status_code == status, response.text
    return response.json()["detail"]
