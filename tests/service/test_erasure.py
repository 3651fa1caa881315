"""Undoing and erasing take all that they should, and nothing else."""

import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from app import admin, backup
from app.sql import erasure, jobs
from app.sql.log import read_dataset
from app.training_requests import Retrain, request_training
from benchmarks.servers import until
from model.ids import node_keys
from tests.deployments import ADMIN, END, HISTORY, QUICK, assert_parity, refusal
from workers import job

PERSON, ADDRESS = "private-person", "12 Invented Lane"
PRIVATE = {
    "src": PERSON,
    "dst": "i0",
    "time": HISTORY[0]["time"],
    "features": {"kind": ADDRESS},
    "label": "private-class",
}


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


def holding(text, *folders):
    """Another process reads, since closing a database file here would drop this process's locks on it."""
    return subprocess.run(["grep", "-rlaF", text, *folders], capture_output=True, text=True).stdout.split()


def test_no_file_holds_the_id_or_its_text_even_from_a_job_that_was_running(deploy, temporary, monkeypatch):
    deployment = deploy()
    deployment.append([PRIVATE, *HISTORY])
    deployment.train()
    deployment.train(mode="finetune")
    publish = job.publish

    def erase_first(*arguments):
        deployment.command("erase", PERSON)
        publish(*arguments)

    assert holding(PERSON, deployment.settings.home)
    monkeypatch.setattr(job, "publish", erase_first)
    assert deployment.train().state == "succeeded"
    for text in (PERSON, ADDRESS, PRIVATE["label"]):
        assert holding(text, deployment.settings.home, temporary) == []


def test_no_stale_copy_stays_in_a_page_that_was_split(deploy):
    deployment = deploy()
    for start in range(0, 40_000, 500):
        names = [f"person-{key % 10**12:012}" for key in node_keys(map(str, range(start, start + 500))).tolist()]
        deployment.append([{"src": name, "dst": "shop", "time": 1} for name in names])
    deployment.close()
    copies = Counter(re.findall(rb"person-\d{12}", (deployment.settings.home / "cpdg.sqlite").read_bytes()))
    ((name, count),) = copies.most_common(1)
    assert count > 1
    deployment.command("erase", name.decode())
    assert holding(name.decode(), deployment.settings.home) == []


def test_an_erasure_during_a_backup_stops_no_ingest_and_reaches_the_backup_too(one_client, tmp_path):
    deployment, copying, erased = one_client.deployment, threading.Event(), threading.Event()
    deployment.append([PRIVATE])

    def stalled(doing, done):
        if doing == "copying events" and not copying.is_set():
            copying.set()
            erased.wait(60)

    with ThreadPoolExecutor() as pool:
        backing_up = pool.submit(backup.back_up, deployment.settings, deployment.database, tmp_path / "backup", stalled)
        copying.wait(60)
        erasing = pool.submit(one_client.delete, "/admin/nodes", params={"node": PERSON}, headers=ADMIN)
        until(lambda: deployment.head().erasures)
        for _ in range(5):
            assert one_client.post("/events", json={"src": "u1", "dst": "i1", "time": END}).json()["accepted"]
        assert not erasing.done()
        erased.set()
    assert (erasing.result().status_code, backing_up.result()["events"]) == (200, len(HISTORY) + 5)
    assert holding(PERSON, deployment.settings.home, tmp_path / "backup") == []


def test_an_erasure_that_a_reader_holds_up_is_finished_afterwards(one_client, monkeypatch):
    deployment = one_client.deployment
    monkeypatch.setattr(admin, "SCRUB_SECONDS", 0)
    deployment.append([PRIVATE])
    with deployment.database.frozen() as connection:
        connection.exec_driver_sql("SELECT count(*) FROM events")
        admin.erase(deployment.settings, deployment.database, lambda writing: erasure.erase_node(writing, PERSON))
        assert holding(PERSON, deployment.settings.home)
    until(lambda: not holding(PERSON, deployment.settings.home))


@pytest.mark.slow
def test_what_killed_processes_leave_is_cleared_at_the_next_start(deploy, trained_backup, temporary, tmp_path, file):
    deployment = deploy().restore(trained_backup)
    (temporary / "cpdg-data").mkdir()  # It has a like name, but is the user's own.
    dying = "import os, {0}; {0}.{1} = lambda *_: os.kill(os.getpid(), 9); from cpdg.cli import main; main()"
    for module, function, arguments in [
        ("app.backup", "copy_tables", ["backup", tmp_path / "backup"]),
        ("app.export_files", "to_json", ["export", "events", tmp_path / "events.parquet"]),
        ("app.importer", "append_events", ["import", file([(PERSON, "i1", END)])]),
    ]:
        command = [sys.executable, "-c", dying.format(module, function), *arguments]
        assert subprocess.run(command, env=os.environ | deployment.settings.environment()).returncode == -signal.SIGKILL
        assert list(tmp_path.glob("*.incomplete")) or holding(PERSON, temporary)
    with deployment.database.write() as connection:
        waiting = request_training(connection, Retrain(set=QUICK)).id
        assert jobs.get(connection, 1).state == "succeeded"
    for number in (1, waiting):
        deployment.storage.write(deployment.storage.job_folder(number) / "epoch.safetensors", b"weights")

    with deployment.serve():
        assert [each.name for each in temporary.iterdir()] == ["cpdg-data"]
        assert not list(tmp_path.glob("*.incomplete"))
        assert [deployment.storage.job_folder(number).exists() for number in (1, waiting)] == [False, True]


def test_an_erased_nodes_earlier_events_stay_out_and_later_ones_are_new(empty, file):
    rows = [(PERSON, "b", 10), ("a", PERSON, 20), ("a", "b", 30)]
    empty.command("import", file(rows))
    empty.command("erase", PERSON)
    for again in (rows, [*rows, (PERSON, "c", 40)]):
        summary = empty.command("import", file(again), "--json")["files"][0]
        assert (summary["accepted"], summary["duplicates"], summary["erased"]) == (0, 1, len(again) - 1)
    with empty.serve() as client:
        receipt = client.post(
            "/events", json=[{"src": PERSON, "dst": "b", "time": 10}, {"src": PERSON, "dst": "b"}]
        ).json()
        assert (receipt["accepted"], receipt["erased"]) == (1, 1)
        assert client.post("/labels", json={"node": PERSON, "time": 10, "label": "old"}).json()["erased"] == 1
    with empty.database.read() as connection:
        assert not connection.exec_driver_sql("SELECT * FROM erased").all()


def test_a_bare_id_of_an_item_is_not_taken_for_a_user(deploy):
    deployment = deploy(bipartite=True)
    deployment.append([{"src": 1, "dst": 9}])
    with deployment.serve() as client:
        assert "write 'item:9'" in refusal(client.delete("/admin/nodes?node=9", headers=ADMIN), 404)


def test_posted_labels_survive_an_undo_and_find_their_events_again(empty, file):
    path = file([(f"p{n}", f"a{n}", "b", n, n) for n in range(3)], "payment,src,dst,time,amount")
    empty.command("import", path, "--id", "payment")
    posted = [{"event": "p1", "label": "fraud", "known": 7}, {"event": "p1", "label": "ok", "known": 8}]
    with empty.serve() as client:
        client.post("/labels", json=[*posted, {"node": "a2", "label": "fraud", "time": 5, "known": 9}])
        assert empty.command("undo-import", 1, "--json") == {"events": 3, "labels": 0, "labels_held": 2}
        assert client.get("/status").json()["labels"] == 3
    empty.command("import", path, "--id", "payment", "--features", "amount")
    labels = read_dataset(empty.database, empty.head().offset).labels
    assert list(zip(labels.event, labels.value, labels.replaces, labels.known // 10**6, strict=True)) == [
        (-1, "fraud", None, 9),
        (1, "fraud", None, 7),
        (1, "ok", "fraud", 8),
    ]
    assert (empty.head().labels, empty.head().held) == (3, 0)


def test_erasing_a_node_takes_the_labels_held_for_its_events(deploy, file):
    deployment = deploy()
    deployment.command("import", file([(f"{PERSON}-1", PERSON, "b", 1)], "n,src,dst,time"), "--id", "n")
    deployment.command("import", "--labels", file([(f"{PERSON}-1", "fraud")], "event,label"))
    deployment.command("undo-import", 1)
    assert deployment.command("erase", PERSON, "--json") == {"events": 0, "labels": 1}
    assert holding(PERSON, deployment.settings.home) == []


def test_an_undo_spares_what_also_came_another_way(empty, file):
    for ids in ([1, 2, 3, 4], [3, 5], [3, 6]):
        empty.command("import", file([(n, "a", "b", n) for n in ids], "n,src,dst,time"), "--id", "n")
    empty.command("import", "--labels", file([(2, "fraud"), (3, "fraud")], "event,label"))
    with empty.serve() as client:
        assert client.post("/events", json={"id": 2, "src": "a", "dst": "b", "time": 2}).json()["duplicates"] == 1
        assert client.post("/labels", json={"event": 2, "label": "fraud"}).json()["duplicates"] == 1
    assert empty.command("undo-import", 4, "--json")["labels"] == 1
    for number, left in ((1, "2356"), (3, "235"), (2, "2")):
        empty.command("undo-import", number)
        assert "".join(each["id"] for each in empty.command("events", "--oldest", "--json")["events"]) == left
    assert empty.command("labels", "--json")["classes"] == {"fraud": 1}


def test_a_correction_of_an_undone_label_takes_back_no_other_report(client, file):
    deployment = client.deployment
    client.post("/events", json=[{"id": name, "src": "payer", "dst": "i0", "time": END} for name in "pq"])
    number = deployment.command("import", "--labels", file([("p", "big", END)], "event,label,known"), "--json")
    client.post("/labels", json={"event": "p", "label": "small"})
    deployment.command("undo-import", number["files"][0]["import"])
    client.post("/labels", json={"event": "q", "label": "big"})
    deployment.await_version(client)
    assert_parity(client, [["payer", "i0"], ["u1", "i1"]])
    (record,) = client.app.state.service.state.build.graph.records(node_keys(["payer"]))
    assert record["label_counts:default"]["count"].sum() == 1


def test_a_held_label_does_not_pass_to_another_nodes_event_and_keeps_its_claims(empty, file):
    def events(src):
        return empty.command("import", file([(1, src, "b", 5)], "n,src,dst,time"), "--id", "n", "--json")["files"][0]

    events("alice")
    for rows in ([(1, "fraud")], [(1, "fraud"), (9, "ok")]):
        empty.command("import", "--labels", file(rows, "event,label", "labels.csv"))
    empty.command("undo-import", 1)
    other = events("carol")
    assert empty.command("labels", "--json")["classes"] == {}
    empty.command("undo-import", other["import"])
    events("alice")
    empty.command("undo-import", 2)
    assert empty.command("labels", "--json")["classes"] == {"fraud": 1}


@pytest.mark.parametrize("mistake", ["--no-bipartite", "--no-dst"])
def test_a_log_made_again_in_another_shape_keeps_its_labels_and_its_erasures(deploy, file, mistake):
    deployment, path = deploy(), file([("alice", "x", 5), (PERSON, "y", 6)], "user,item,time")
    deployment.command("import", path, mistake)
    deployment.command("import", "--labels", file([("alice", "vip", 5)], "node,label,time", "labels.csv"))
    deployment.command("erase", PERSON)
    deployment.command("undo-import", 1)
    deployment.command("import", path)
    assert [(e["src"], e["dst"]) for e in deployment.command("events", "--json")["events"]] == [
        ("user:alice", "item:x")
    ]
    assert read_dataset(deployment.database, deployment.head().offset).labels.node == node_keys(["user:alice"])
