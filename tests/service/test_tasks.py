"""One version serves links and several named classifiers over one memory."""

import csv
import json

import numpy as np
import pytest

from app import backup
from app.errors import ConflictError, InvalidError
from app.training_requests import Retrain, request_training
from app.training_settings import make_config
from benchmarks.streams import shop
from model.errors import TrainingError
from tests.deployments import ADMIN, END, HISTORY, Deployment, assert_parity, awkward, refusal

EVENTS = [event | {"id": f"e{at}", "task": "size"} for at, event in enumerate(HISTORY)]
PARITY = [
    {
        "event": f"e{at}",
        "label": "big" if int(e["src"][1:]) % 4 == 0 else "fine",
        "task": "items",
        "known": e["time"] + 60,
    }
    for at, e in enumerate(HISTORY)
]
TASKS = {
    "size": {"class_epochs": 1, "label_inputs": True, "label_delay": "30m"},
    "items": {"class_epochs": 1, "label_inputs": True, "label_state": "before"},  # also a method of a ModuleDict
    "soon": {
        "class_epochs": 1,
        "label_inputs": True,
        "label_delay": "5m",
        "label_horizon": "20m",
        "labels_from": "size",
    },
    "churn": {"class_epochs": 1, "churn": True, "label_horizon": "1h"},
}
USERS = [f"u{n}" for n in range(20)]


@pytest.fixture(scope="module")
def tasks_backup(tmp_path_factory):
    deployment = Deployment((folder := tmp_path_factory.mktemp("tasks")) / "home")
    deployment.append(EVENTS)
    with deployment.serve() as client:
        assert client.post("/labels", json=PARITY).json()["accepted"] == len(PARITY)
    assert list(deployment.train(tasks=TASKS, pretrain_epochs=3).metrics["tasks"]) == list(TASKS)
    backup.back_up(deployment.settings, deployment.database, folder / "backup", lambda *_: None)
    return folder / "backup"


@pytest.fixture
def client(empty, tasks_backup):
    with empty.restore(tasks_backup).serve() as client:
        yield client


@pytest.fixture
def one_client(deploy, tasks_backup):
    with deploy().restore(tasks_backup).serve() as client:
        yield client


def risks(client, tasks=TASKS):
    found = {task: client.post("/classify", json={"nodes": USERS, "task": task}).json()["results"] for task in tasks}
    return {task: np.array([list(each["probabilities"].values()) for each in rows]) for task, rows in found.items()}


def changed(before, after):
    return {task for task in before if not np.allclose(before[task], after[task], atol=1e-6)}


def test_every_task_keeps_parity_and_reads_only_its_own_labels(client):
    assert client.get("/status").json()["tasks"] == list(TASKS)
    for start in range(0, 120, 30):
        events = [event | {"task": "size"} for event in awkward(120)[start : start + 30]]
        assert client.post("/events", json=events).json()["applied"]
        assert_parity(client)
    client.deployment.await_order(client)
    before = risks(client)
    client.post("/labels", json=[{"node": user, "label": "big", "task": "items"} for user in USERS]).raise_for_status()
    assert changed(before, risks(client)) == {"items"}
    assert_parity(client)

    event = {"src": "u4", "dst": "i7", "time": END + 9000, "label": "big"}
    supposed = client.post("/classify", json={"event": event, "task": "soon"}).json()
    client.post("/events", json=event | {"task": "soon"}).raise_for_status()
    real = client.get("/classify?node=u4&task=soon").json()
    assert (real["task"], real["probabilities"]) == ("soon", pytest.approx(supposed["probabilities"], abs=1e-5))


def test_a_label_corrects_only_its_own_task_and_survives_its_event_being_removed(client, tmp_path):
    def standing():
        return client.get("/labels").json()["tasks"]

    at = next(at for at, event in enumerate(EVENTS) if event.get("label") == "big" and PARITY[at]["label"] == "big")
    before = standing()
    client.post("/labels", json={"event": f"e{at}", "label": "fine", "task": "items"}).raise_for_status()
    corrected = before | {"items": {"fine": before["items"]["fine"] + 1, "big": before["items"]["big"] - 1}}
    assert standing() == corrected
    assert client.get("/labels?task=soon").json()["classes"] == before["size"]
    for task, label in (("size", "big"), ("items", "fine")):
        client.deployment.command("export", "events", tmp_path / "out.csv", "--task", task)
        assert list(csv.DictReader((tmp_path / "out.csv").open()))[at]["label"] == label
    assert client.deployment.command("export", "events", tmp_path / "out.csv", "--json")["other_tasks"] == [
        "items",
        "size",
    ]
    listed = client.get("/admin/events?limit=1", headers=ADMIN).json()[0]
    assert (listed["task"], listed["label"]) == ("items", PARITY[-1]["label"])

    answers = risks(client)
    assert client.delete(f"/admin/events?id=e{at}", headers=ADMIN).json()["labels_held"] == 2
    assert client.post("/events", json=EVENTS[at]).json()["accepted"] == 1
    client.deployment.await_order(client)
    assert standing() == corrected
    np.testing.assert_allclose(risks(client)["items"], answers["items"], atol=0.02)
    assert_parity(client)


def test_a_task_that_is_missing_unknown_or_mistyped_is_named(one_client, file, tmp_path):
    post, label = one_client.post, {"event": "e1", "label": "big"}
    assert "name one of size, items, soon, churn" in refusal(one_client.get("/classify?node=u1"))
    assert "no task 'fraud'" in refusal(one_client.get("/classify?node=u1&task=fraud"))
    assert "given twice" in refusal(post("/classify?task=size", json={"nodes": ["u1"], "task": "churn"}))
    assert "name one of items, size" in post("/labels", json=label).json()["rejected"][0]["error"]
    assert "name one of items, size" in refusal(post("/events", json=HISTORY[-1] | {"label": "big"}))
    assert "the known 'size'" in post("/labels", json=label | {"task": "Size"}).json()["rejected"][0]["error"]
    assert "letters, digits" in refusal(post("/labels", json=label | {"task": "a.b"}))
    assert post("/labels", json=label | {"task": "spam"}).json()["unknown_tasks"] == ["spam"]

    command, reports = one_client.deployment.command, file([("e2", "odd")], "event,label")
    with pytest.raises(InvalidError, match="name one of items, size, with --task"):
        command("import", "--labels", reports)
    assert command("import", "--labels", reports, "--task", "items", "--json")["accepted"] == 1
    assert command("import", "--labels", file([("e2", "odd", "size")], "event,label,task"), "--json")["accepted"] == 1
    assert [counts.get("odd") for counts in command("labels", "--json")["tasks"].values()] == [1, 1, None]
    rows = file([[EVENTS[2][key] for key in ("src", "dst", "time", "id")] + ["fine"]], "src,dst,time,id,label")
    with pytest.raises(ConflictError, match="can carry only one"):
        command("import", rows, "--id", "id", "--task", "items", "--replace", "--dry-run")

    command("export", "classes", tmp_path / "risk.csv", "--task", "churn")
    exported = {row["node"]: float(row["p_quiet"]) for row in csv.DictReader((tmp_path / "risk.csv").open())}
    assert [exported[user] for user in USERS] == pytest.approx(risks(one_client)["churn"][:, 1], abs=1e-4)


def test_retraining_one_task_keeps_the_links_and_the_others(client):
    deployment, before = client.deployment, risks(client)
    scores, first = assert_parity(client), deployment.predictor().config
    job = deployment.train(task="size", activate="auto", label_inputs=False, seed=3)
    deployment.await_version(client)
    assert (job.activated, job.metrics["retrained_task"], list(job.metrics["tasks"])) == (True, "size", list(TASKS))
    assert changed(before, risks(client)) == {"size"}
    np.testing.assert_allclose(assert_parity(client), scores, atol=1e-6)
    assert deployment.predictor().config.tasks["items"] == first.tasks["items"]
    assert "label_counts:size" not in deployment.predictor().description.blocks

    # Both are queued on one version, and the second builds on what the first makes.
    for task, horizon in (("day", "2h"), ("churn", "3h")):
        body = {"task": task, "set": {"churn": True, "label_horizon": horizon, "class_epochs": 1}, "activate": "always"}
        assert client.post("/admin/retrain", json=body, headers=ADMIN).json()["task"] == task
    assert [deployment.run_job(number).state for number in (3, 4)] == ["succeeded"] * 2
    deployment.await_version(client)
    questions = [client.get(f"/classify?node=u1&task={task}").json()["question"] for task in ("day", "churn")]
    assert ("2 hours" in questions[0], "3 hours" in questions[1]) == (True, True)
    assert [version["pretrained"] for version in client.get("/admin/models", headers=ADMIN).json()] == [True] * 4


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"task": "fraud"}, "has no task 'fraud'"),
        ({"task": "size", "set": {"width": 8, "tasks.churn.label_horizon": "2h"}}, "cannot change width, tasks.churn"),
        ({"task": "size", "set": {"class_encoder": True}}, "memory that the other tasks share"),
        ({"task": "size", "preset": "paper"}, "takes no preset"),
        ({"set": {"tasks.size.width": 8}}, "tasks.size.width: is not a known key"),
        ({"set": {"tasks.size.label_delay": 7}}, "needs a unit"),
        ({"set": {"tasks.Size.class_epochs": 1}}, "differs only in case"),
        ({"set": {"tasks": {"a b": {}}}}, "letters, digits"),
        ({"set": {"tasks": ["fraud"]}}, "tasks.NAME.SETTING"),
        ({"set": {"tasks.size": 3}}, "tasks.size.SETTING"),
        ({"set": {"tasks.soon.labels_from": "sise"}}, "there is no task 'sise'"),
        ({"set": {"tasks.size.labels_from": "soon"}}, "from each other"),
        ({"set": {"tasks.fraud": None}}, "no such task to remove"),
    ],
)
def test_settings_that_make_no_sense_are_refused(deploy, tasks_backup, body, message):
    with deploy().restore(tasks_backup).database.write() as connection, pytest.raises(InvalidError, match=message):
        request_training(connection, Retrain(**body))


@pytest.mark.slow
def test_a_task_is_lost_only_on_purpose(deploy, tasks_backup):
    deployment, rest = (
        deploy().restore(tasks_backup),
        dict.fromkeys(("tasks.soon", "tasks.items", "tasks.size"), "none"),
    )
    with pytest.raises(TrainingError, match="no labels of the task 'spam'"):
        deployment.train(task="spam", class_epochs=1)
    job = deployment.train(activate="auto", pretrain_epochs=3, **rest, **{"tasks.churn.label_horizon": "30d"})
    assert job.note.partition(": ")[2].startswith("it has no classifier for 'churn', as a horizon of 30 days")
    assert deployment.train(activate="auto", pretrain_epochs=3, **rest).activated
    assert list(deployment.predictor().description.tasks) == ["churn"]


@pytest.mark.slow
def test_labels_that_name_no_task_go_to_the_only_one_that_takes_labels(deploy):
    deployment = deploy()
    deployment.append(HISTORY)
    job = deployment.train(tasks={name: TASKS[name] for name in ("size", "churn")})
    assert (list(job.metrics["tasks"]), job.metrics["untrained_tasks"]) == (["size", "churn"], {})
    assert deployment.predictor().config.tasks["size"].labels_from == "default"
    with deployment.serve() as client:
        before = client.get("/labels").json()["tasks"]["default"]["big"]
        client.post("/events", json=HISTORY[-1] | {"id": "new", "label": "big"}).raise_for_status()
        client.post("/labels", json={"event": "new", "label": "small", "task": "size"}).raise_for_status()
        assert client.get("/labels").json()["tasks"]["default"]["big"] == before
        assert_parity(client)


@pytest.mark.slow
def test_a_named_task_beside_the_default_one_leaves_old_calls_as_they_were(deploy, trained_backup):
    deployment = deploy().restore(trained_backup)
    with deployment.serve() as client:
        before = client.get("/classify?node=u1").json()
        deployment.train(task="churn", **TASKS["churn"])
        deployment.await_version(client)
        assert client.get("/classify?node=u1").json()["probabilities"] == pytest.approx(before["probabilities"])
        assert "labels_from=default" in deployment.train(**{"tasks.spam": {}}).metrics["untrained_tasks"]["spam"]
        deployment.await_version(client)
        assert "no classifier for 'spam'" in refusal(client.get("/classify?node=u1&task=spam"), 503)


@pytest.mark.slow
def test_a_config_file_says_the_same_as_set(deploy, file, tmp_path):
    toml = '\ufeffwidth = 8\npretrain_epochs = 0\n[tasks.size]\nlabel_delay = "10m"\n'
    toml += '[tasks.churn]\nchurn = true\nlabel_horizon = "1h"\n'
    (config := tmp_path / "tasks.toml").write_text(toml)
    rows = file([[e["src"], e["dst"], e["time"], e.get("label", "")] for e in shop(800)], "src,dst,time,label")
    brief = ["--set", "tasks.size.class_epochs=1", "--set", "tasks.churn.class_epochs=1", "--set", "width=12"]
    result = (command := deploy().command)("evaluate", rows, "--config", config, *brief, "--json")
    assert list(result["tasks"]) == ["size", "churn"]
    changes = {"width": 12, "pretrain_epochs": 0, "tasks.size.label_delay": "10m", "tasks.size.labels_from": "default"}
    changes |= {"tasks": {"churn": TASKS["churn"], "size": {"class_epochs": 1}}}
    assert result["config"] == make_config({}, changes).settings()
    config.write_text("[tasks.size\n")
    with pytest.raises(InvalidError, match=r"cannot be read as TOML.*line 1"):
        command("train", "--config", config)


@pytest.mark.slow
def test_stray_labels_do_not_change_which_task_answers(deploy):
    deployment = deploy()
    deployment.append([{key: event[key] for key in ("src", "dst", "time")} for event in HISTORY])
    deployment.train(tasks={"churn": TASKS["churn"]})
    deployment.append(shop(300, seed=2, start=END))
    assert deployment.train().metrics["untrained_tasks"] == {}
    assert deployment.predictor().description.main_task == "churn"
    assert "no longer by 'churn'" in deployment.train(task="default", activate="auto", class_epochs=1).note


@pytest.mark.slow
def test_a_job_does_not_undo_a_task_that_was_trained_meanwhile(deploy, trained_backup):
    deployment = deploy().restore(trained_backup)
    with deployment.database.write() as connection:
        full = request_training(connection, Retrain())
    assert deployment.train(task="soon", newest_days=0.5, **TASKS["soon"] | {"labels_from": "default"}).activated
    assert "v2 has changed the settings of soon" in deployment.run_job(full.id).note
    older = deployment.train(task="churn", version="v1", activate="auto", **TASKS["churn"])
    assert "the other tasks of v1, and not those of v2" in older.note

    assert list(deployment.train().metrics["tasks"]) == ["default", "soon"]
    assert deployment.predictor().config.data.newest_days == 0
    removal = {"tasks.default": "none", "tasks.later": TASKS["soon"] | {"labels_from": "soon"}}
    job = deployment.train(activate="auto", pretrain_epochs=3, **removal)
    assert (list(job.metrics["tasks"]), job.note) == (["soon", "later"], None)


def test_a_file_may_name_a_task_whose_labels_are_kept_under_another(one_client, file):
    rows = [
        {key: event[key] for key in ("src", "dst", "time", "id", "label")} | {"task": "soon"}
        for event in EVENTS[:9]
        if "label" in event
    ]
    (path := file([], name="again.jsonl")).write_text("\n".join(map(json.dumps, rows)))
    for options in ([], ["--task", "soon"]):
        assert one_client.deployment.command("import", path, *options, "--json")["duplicates"] == len(rows)
