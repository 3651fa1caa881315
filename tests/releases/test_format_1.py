"""What the first release stored opens whole, and gives the answers that it gave. `make.py` wrote the archive."""

import csv
import json
import shutil
import sqlite3
from pathlib import Path

import pytest
import redis

from app.housekeeping import open_database
from benchmarks.servers import until
from tests.deployments import PAIRS, Deployment, assert_parity, refusal
from tests.releases.make import RARE_TEXT

HERE = Path(__file__).parent


@pytest.fixture
def old(tmp_path, monkeypatch):
    shutil.unpack_archive(HERE / "format_1.tar.xz", tmp_path / "old", filter="data")
    monkeypatch.chdir(tmp_path / "old")
    return json.loads(Path("saved.json").read_text())


def assert_same(now, then):
    """An answer may have gained keys."""
    if isinstance(then, dict | list):
        assert isinstance(then, dict) or len(now) == len(then)
        for key in then if isinstance(then, dict) else range(len(then)):
            assert_same(now[key], then[key])
    else:
        assert now == (pytest.approx(then, abs=1e-4) if isinstance(then, float) else then)


def assert_whole(deployment, old):
    with deployment.serve() as client:
        for path, body, answer in old["answers"]:
            assert_same(client.post(path, json=body).raise_for_status().json(), answer)
        status = client.get("/status").json()
        assert all(status[name] == old["status"][name] for name in ("events", "labels", "offset", "newest_event"))
        assert client.post("/events", json=old["posted"]).json()["duplicates"] == len(old["posted"])
    deployment.command("export", "events", "again.csv")
    now, then = (list(csv.reader(Path(name).read_text().splitlines(True))) for name in ("again.csv", "events.csv"))
    assert [row[:-1] for row in now] == then  # The new last column says when each label became known.
    assert sum(bool(row[-1]) for row in now) > 1


def test_its_data_folder(old):
    assert_whole(Deployment(Path("home")), old)


def test_its_backup_which_stays_as_it_was(old, empty):
    before = {file: file.read_bytes() for file in Path("backup").rglob("*") if file.is_file()}
    assert_whole(empty.restore(Path("backup")), old)
    assert before == {file: file.read_bytes() for file in Path("backup").rglob("*") if file.is_file()}


def test_its_records_in_redis(old, redis_server):
    with redis.Redis.from_url(redis_server.url) as client:
        for name, fields in old["redis"].items():
            client.hset(name, mapping={bytes.fromhex(key): bytes.fromhex(value) for key, value in fields.items()})
    deployment = Deployment(Path("home"), redis_url=redis_server.url)
    assert_whole(deployment, old)
    with redis.Redis.from_url(redis_server.url) as client:
        until(lambda: not client.exists(*old["redis"]))  # They have another layout, and so were made again.


def test_what_it_stored_keeps_matching_as_written(old):
    deployment = Deployment(Path("home"))
    options = ["--id", "payment", "--features", "amount,channel", "--labels", "reports.csv", "--json"]
    assert deployment.command("import", "payments.csv", *options)["accepted"] == 0
    with deployment.serve() as client:
        before = [
            client.get("/neighbourhood", params={"node": name}).json()["events"] for name in (" padded ", "501.0")
        ]
        time = old["posted"][-1]["time"]
        events = [{"src": name, "dst": "shop-1", "time": time, "label": "True"} for name in (" padded ", "501.0")]
        client.post("/events", json=events).raise_for_status()
        for name, count in zip((" padded ", "501.0"), before, strict=True):
            assert client.get("/neighbourhood", params={"node": name}).json()["events"] == count + 1 > 1
        assert client.post("/labels", json={"event": " odd ", "label": "fraud"}).json()["accepted"] == 1
        assert client.get("/labels").json()["classes"]["True"] == 2
        assert "'amount'" in refusal(client.post("/events", json=events[0] | {"features": {"Amount": 1}}))
    assert deployment.train(mode="finetune", width=8).state == "succeeded"


def test_an_erased_id_stays_out_though_it_is_now_read_another_way(old):
    deployment = Deployment(Path("home"))
    gone = deployment.command("erase", "501.0", "--json")["events"]
    summary = deployment.command("import", "payments.csv", "--id", "payment", "--json")["files"][0]
    assert summary["accepted"] == 0 < summary["erased"] <= gone


def test_its_model_files_lose_their_text_values(old):
    files = list(Path("home/models/v1").glob("*.safetensors"))
    assert [RARE_TEXT.encode() in file.read_bytes() for file in files] == [True, True]
    Deployment(Path("home")).command("erase", "lone-payer")
    for text in (RARE_TEXT, "lone-payer"):
        assert not any(text.encode() in file.read_bytes() for file in Path("home").rglob("*") if file.is_file())


def test_events_that_it_took_late_are_put_in_order(old):
    with sqlite3.connect("home/cpdg.sqlite") as connection:
        connection.execute('UPDATE events SET time = time - 86400e6 WHERE "offset" BETWEEN 560 AND 570')
    connection.close()
    deployment = Deployment(Path("home"))
    open_database(deployment.settings).close()
    assert deployment.head().late == 570
    with deployment.serve() as client:
        deployment.await_order(client)
        assert_parity(client, [[f"payer-{n}", "shop-1"] for n in range(24)])


def test_an_older_backup_of_it(empty, tmp_path):
    shutil.unpack_archive(HERE / "format_1_backup.tar.xz", tmp_path, filter="data")
    expected = [float(line) for line in (tmp_path / "scores.txt").read_text().split()]
    with empty.restore(tmp_path / "backup").serve() as client:
        assert client.post("/score", json={"pairs": PAIRS}).json()["scores"] == pytest.approx(expected, abs=1e-4)
        assert [client.get("/status").json()[name] for name in ("events", "labels")] == [320, 1]
        assert_parity(client)
