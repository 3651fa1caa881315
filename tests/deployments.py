"""A deployment that a test drives in its own process."""

import contextlib
import json
import os
import subprocess
import sys
import threading
from unittest import mock

import httpx2
import numpy as np
import torch
import uvicorn
from starlette.testclient import TestClient
from typer.testing import CliRunner

from app import backup
from app.api.factory import create_app
from app.events.schema import EVENT
from app.settings import Settings
from app.sql import jobs
from app.sql.append import Batch, append_events
from app.sql.database import Database
from app.sql.head import read_head
from app.sql.log import read_dataset
from app.storage import Storage
from app.training_requests import Retrain, request_training
from benchmarks.servers import free_port, until
from benchmarks.streams import shop
from cpdg.cli import cli
from model.events import UNSTATED
from model.files import load_model
from model.ids import node_keys
from model.state.advance import look
from model.state.replay import apply
from model.state.stream import EMPTY_STREAM
from model.tasks.classes.counting import label_changes
from model.tasks.classes.labels import known_at
from model.times import parse_time
from workers.job import attempt

QUICK = {
    "width": 16,
    "pretrain_epochs": 1,
    "finetune_epochs": 1,
    "class_epochs": 1,
    "checkpoints": 3,
    "batch_size": 100,
    "ranker": False,
    "meeting_rates": False,
}
ADMIN = {"Authorization": "Bearer admin-secret"}
HISTORY = shop(1500)
END = HISTORY[-1]["time"]


def trusted_ranker(place=2):
    """On a log this small, chance decides whether validation keeps the ranker."""
    return mock.patch("model.training.trust._best", lambda *_: place)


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
        # Trees would hide a fault in any input that they do not split on, and in memory.
        with trusted_ranker():
            deployment.train(label_inputs=True, pretrain_epochs=3, ranker=True, meeting_rates=True, trees=False)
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

    def predictor(self, version=None):
        return self.storage.load_model(version or self.head().version, load_model)

    def train(self, mode="full", activate="always", task=None, version=None, **changes):
        with self.database.write() as connection:
            job = request_training(
                connection,
                Retrain(
                    mode=mode, task=task, version=version, set=changes if task else QUICK | changes, activate=activate
                ),
            )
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
            status, build = client.get("/status", headers=ADMIN).json(), client.app.state.service.state.build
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
    """Scores, and by task the sources' class probabilities, by one replay from nothing with no snapshot or store.

    Events up to the offset `ordered` are applied in time order, and the rest in the log's. As in the evaluator, a label
    that does not say when it became known counts once its delay is over.
    """
    head, predictor, asked = deployment.head(), deployment.predictor(), parse_time(time)
    earlier, whole = (read_dataset(deployment.database, end) for end in (ordered, head.offset))
    table = predictor.table()
    apply(table, table.stream(earlier.in_time_order().events))
    apply(table, table.stream(whole.events[len(earlier.events) :]))
    rows = table.admit(node_keys(name for pair in pairs for name in pair).reshape(-1, 2))
    times, probabilities = np.full(len(rows), asked), {}
    for name, task in predictor.description.tasks.items():
        labels, moment = whole.labels, head.newest if task.at_event else asked
        if task.labels_wait:
            labels = labels[(labels.known != UNSTATED) | (known_at(labels, task.label_delay) < moment)]
        apply(table, EMPTY_STREAM._replace(label_changes=label_changes(task, table, labels)))
        sources = table.histories[rows[:, 0]]
        at = np.where(sources["count"], sources["last"], times) if task.at_event else times
        probabilities[name] = predictor.classifier(name)(look(table, rows[:, :1].copy(), at)).softmax(1).numpy()
    return predictor.link(look(table, rows, times)).sigmoid()[:, 0].numpy(), probabilities


PAIRS = [[f"u{user}", f"i{item}"] for user in range(0, 70, 3) for item in (0, 7, 21, 33)] + [["u1", "u1"], ["i3", "u5"]]


def assert_parity(client, pairs=PAIRS, deployment=None):
    """It holds whether or not late events have been put in order yet, so it asks again if that happens meanwhile."""
    deployment = deployment or client.deployment
    tasks = deployment.predictor().description.tasks
    senders = [at for at, (src, _) in enumerate(pairs) if not src.startswith("i")]

    def ordered():
        return client.get("/status", headers=ADMIN).json()["ordered_offset"]

    def ask():
        before = ordered()
        live = client.post("/score", json={"pairs": pairs}, headers=ADMIN).raise_for_status().json()
        body = {"nodes": [pairs[at][0] for at in senders], "time": live["time"]}
        classes = {
            task: client.post("/classify", json=body | {"task": task}, headers=ADMIN).raise_for_status().json()
            for task in tasks
        }
        return before is not None and before == ordered() and (live, classes, before)

    live, classes, offset = until(ask)
    scores, probabilities = offline(deployment, pairs, live["time"], offset)
    np.testing.assert_allclose(live["scores"], scores, atol=1e-4)
    assert np.std(scores) > 1e-3
    for task in tasks:
        answered = [list(each["probabilities"].values()) for each in classes[task]["results"]]
        np.testing.assert_allclose(answered, probabilities[task][senders], atol=1e-4)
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
