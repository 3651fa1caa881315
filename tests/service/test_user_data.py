import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from app.errors import ConflictError, InvalidError
from app.sql.database import Database
from app.sql.tables import metadata
from benchmarks import servers
from model.archive import pack, unpack
from model.errors import FormatError
from model.files import load_model
from model.ids import node_keys
from tests.deployments import ADMIN, END, HISTORY, assert_parity, awkward


@pytest.mark.filterwarnings("ignore:.*expression-based index")
def test_the_migrations_give_the_declared_schema(empty):
    with empty.database.read() as connection:
        differences = compare_metadata(MigrationContext.configure(connection), metadata)
    in_stretches = ["events_by_kind", "events_by_source"] if empty.database.sqlite else []  # Alembic cannot see those.
    assert sorted((change, subject.name) for change, subject in differences) == [
        ("add_index", name) for name in in_stretches
    ]


def test_an_erased_node_goes_at_once_and_nothing_brings_it_back(client):
    deployment, name = client.deployment, "private-person"
    client.post(
        "/events",
        json=[
            {"src": name, "dst": "i0", "time": END, "id": "p"},
            {"src": "u3", "dst": name, "time": END},
            {"src": name, "dst": "lone", "time": END},
        ],
    )
    client.post("/labels", json=[{"event": "p", "label": "big"}, {"node": "lone", "label": "big"}])
    deployment.train(width=8)
    deployment.await_version(client)

    assert client.delete("/admin/nodes", params={"node": name}, headers=ADMIN).json() == {"events": 3, "labels": 1}

    def assert_gone():
        assert client.get("/classify", params={"node": name}).json()["cold"] == [name]
        assert name not in client.get("/recommend?src=u3&k=1000").text + client.get("/neighbourhood?node=u3").text

    assert_gone()
    for version in ("v1", "v2"):
        client.post(f"/admin/models/{version}/activate", headers=ADMIN)
        deployment.await_version(client)
        assert_gone()
        assert_parity(client)
        for folder in deployment.storage.children(deployment.storage.snapshots(version)):
            for file in deployment.storage.children(folder):
                assert node_keys([name]).tobytes() not in file.read_bytes()
    assert client.get("/status").json()["events"] == len(HISTORY)
    assert client.get("/labels").json()["classes"]["big"] == 1 + sum(e.get("label") == "big" for e in HISTORY)
    assert [client.delete("/admin/nodes?node=lone", headers=ADMIN).status_code for _ in range(2)] == [200, 404]
    assert not any(name.encode() in file.read_bytes() for file in deployment.settings.home.rglob("*") if file.is_file())


def test_an_import_is_served_as_it_lands_and_can_be_undone(client, tmp_path):
    deployment, before = client.deployment, assert_parity(client)
    (file := tmp_path / "more.csv").write_text(
        "src,dst,time\n" + "".join(f"{e['src']},{e['dst']},{e['time']}\n" for e in awkward(200))
    )
    assert deployment.command("import", file, "--json")["accepted"] == 200
    deployment.await_version(client)
    assert assert_parity(client) != before
    (listed,) = client.get("/admin/imports", headers=ADMIN).json()
    assert deployment.command("undo-import", listed["id"], "--json")["events"] == 200
    deployment.await_version(client)
    assert assert_parity(client) == pytest.approx(before, abs=1e-5)
    assert deployment.command("import", file, "--json")["accepted"] == 200


def test_a_backup_taken_under_writes_restores_into_the_other_database(client, deploy, tmp_path):
    stop = threading.Event()

    def write():
        while not stop.is_set():
            client.post("/events", json=[{"src": "w", "dst": "i0", "time": END}] * 10).raise_for_status()

    client.post("/labels", json={"node": "u3", "label": "big"})
    with ThreadPoolExecutor() as pool:
        writing = pool.submit(write)
        counts = client.deployment.command("backup", tmp_path / "backup", "--json")
        stop.set()
    writing.result()
    other = deploy("production" if client.deployment.database.sqlite else "embedded")
    assert other.command("restore", tmp_path / "backup", "--json") == counts
    with other.serve() as restored:
        assert restored.get("/neighbourhood?node=w").json()["events"] == counts["events"] - len(HISTORY)
        assert restored.post("/events", json=awkward(5)).json()["applied"]
        assert_parity(restored)
    with pytest.raises(ConflictError, match="never overwrites"):
        other.command("restore", tmp_path / "backup")


def test_a_backup_of_the_wrong_folder_is_refused(empty, tmp_path):
    with pytest.raises(InvalidError, match="check CPDG_HOME"):
        empty.command("backup", tmp_path / "backup")
    assert not (tmp_path / "backup").exists()


def test_newer_formats_are_refused(trained):
    arrays, about = unpack(trained.storage.model_file("v1").read_bytes())
    newer = pack(arrays, about | {"format": 7})
    with pytest.raises(FormatError, match=r"this model has format 7.*upgrade cpdg"):
        load_model(newer)
    with trained.database.write() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '99'")
    with pytest.raises(FormatError, match="the database has format 99"):
        Database.of(trained.settings)


@pytest.mark.slow
def test_models_can_live_in_s3(deploy, trained_backup, monkeypatch):
    with servers.s3_server() as environment:
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        deployment = deploy(keep_versions=2).restore(trained_backup)
        with deployment.serve() as client:
            for _ in range(2):
                deployment.train(mode="finetune")
            deployment.await_version(client)
            assert_parity(client)
        assert {"v2", "v3"} <= {folder.name for folder in deployment.storage.children(deployment.storage.root)}
        assert not (deployment.settings.home / "models").exists()


def test_undoing_the_only_import_leaves_an_empty_log_that_still_serves(empty, tmp_path):
    (file := tmp_path / "all.csv").write_text("src,dst,time\n" + "".join(f"{n % 9},{n % 7},{n}\n" for n in range(300)))
    empty.command("import", file)
    empty.train()
    empty.command("undo-import", 1)
    with empty.serve() as client:
        assert client.get("/score?src=1&dst=2").json()["cold"] == ["1", "2"]
        assert client.get("/recommend?src=1").json()["items"] == []
        assert client.post("/events", json={"src": 1, "dst": 2}).json()["applied"]
